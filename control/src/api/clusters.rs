//! Clusters and their facts.

use axum::Json;
use coolmesh_schema::{names::HostId, pool, primitives::MeshWatch};
use ipnet::Ipv4Net;

use super::{
    fields::{Fields, required},
    gate::{Call, Created, List, Rows},
    types::{Cluster, ClusterFacts, Hosted, TeamId},
};
use crate::{
    error::{Error, Result},
    fleet::{HostFacts, Replica, SNAPSHOT_TIMEOUT, lag},
    model::About,
    store::{self, ClusterSettings},
};

/// One that the team owns. With no `uuid`, its first.
pub async fn own(rows: &mut Rows, uuid: Option<&str>) -> Result<store::Cluster> {
    let team = rows.call().team()?;
    let cluster = match uuid {
        Some(_) => rows.usable_cluster(uuid).await?,
        None => rows.cluster(team, None).await?,
    };
    let shared = || Error::Forbidden("This takes the team that owns the cluster.".into());
    rows.owns(&cluster).then_some(cluster).ok_or_else(shared)
}

pub async fn list(call: Call, fields: Fields) -> Result<List<Cluster>> {
    let (mut rows, mut all) = (call.read().await?, Vec::new());
    for cluster in rows.clusters(call.team()?).await? {
        all.push(render(&mut rows, cluster).await?);
    }
    fields.slice(all)
}

pub async fn show(call: Call, _: Fields) -> Result<Json<Cluster>> {
    let mut rows = call.read().await?;
    let cluster = rows.cluster(call.team()?, Some(&call.id("cluster", "Cluster")?)).await?;
    render(&mut rows, cluster).await.map(Json)
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Cluster>> {
    let (team, name, defaults) = (call.team()?, fields.name(), ClusterSettings::default());
    let pool: Ipv4Net = fields.parsed("pool").unwrap_or(defaults.pool);
    let subnet_prefix =
        fields.number("subnet_prefix", 16..=28).map_or(defaults.subnet_prefix, |prefix| prefix as u8);
    if let Err(error) = pool::check(pool, subnet_prefix) {
        fields.refuse(&error.field, error.problem);
    }
    fields.finish()?;
    let name = required("name", name)?;
    let mut change = call.write().await?;
    let cluster = change.create_cluster(team, &name, ClusterSettings { pool, subnet_prefix }).await?;
    let cluster = render(&mut change, cluster).await?;
    change.commit(About::new("cluster", &cluster.uuid, name).made(&cluster)).await?;
    Ok(Created(cluster))
}

/// The list replaces the last.
pub async fn share(call: Call, mut fields: Fields) -> Result<Json<Cluster>> {
    let mut change = call.write().await?;
    let cluster = own(&mut change, call.param("cluster")).await?;
    let teams: Option<Vec<TeamId>> = fields.list("shared_with");
    fields.finish()?;
    let (teams, before) = (required("shared_with", teams)?, render(&mut change, cluster.clone()).await?);
    for team in before.shared_with.iter().filter(|team| !teams.contains(team)) {
        change.unshare(&cluster, *team).await?;
    }
    for team in teams.into_iter().filter(|team| *team != cluster.team_id) {
        change.share(&cluster, team).await?;
    }
    let after = render(&mut change, cluster).await?;
    change.commit(About::new("cluster", &after.uuid, &after.name).changed(&before, &after)).await?;
    Ok(Json(after))
}

/// They show every container on the servers, so they are the owner's alone.
pub async fn facts(call: Call, mut fields: Fields) -> Result<Json<ClusterFacts>> {
    let mut rows = call.read().await?;
    let cluster = own(&mut rows, call.param("cluster")).await?;
    let via = fields.text("via");
    fields.finish()?;
    let Some(via) = via else {
        return Ok(Json(call.fleet().view(&cluster.uuid).read(|view| {
            let hosts = view.replica.facts.keys();
            let facts =
                hosts.filter_map(|host| Some((host, view.witness(host).is_some(), view.facts(host)?)));
            describe(view.via.clone(), &view.replica, facts)
        })));
    };
    let mut servers = rows.servers(call.team()?).await?;
    drop(rows);
    servers.retain(|it| it.cluster_uuid == cluster.uuid && (it.uuid.as_str() == via || it.name() == via));
    let server = match &servers[..] {
        [] => return Err(Error::NotFound("Server")),
        [server] => server,
        _ => return Err(Error::invalid("via", "several servers have this name; give a uuid")),
    };
    let page = call.flux().ask(&server.uuid, &MeshWatch::default(), SNAPSHOT_TIMEOUT).await;
    let mut replica = Replica::default();
    replica
        .apply(page.map_err(|error| Error::Refused(format!("{} does not answer: {error}", server.name())))?);
    let facts = replica.facts.iter().map(|(host, facts)| (host, replica.hears(host), facts));
    Ok(Json(describe(Some(server.uuid.clone()), &replica, facts)))
}

/// Each host's facts come with whether it is alive.
fn describe<'a>(
    via: Option<HostId>,
    replica: &Replica,
    facts: impl Iterator<Item = (&'a HostId, bool, &'a HostFacts)>,
) -> ClusterFacts {
    fn hosted<T: Clone>(host: &HostId, host_alive: bool) -> impl Fn(&T) -> Hosted<T> {
        move |fact| Hosted { host_id: host.clone(), host_alive, fact: fact.clone() }
    }
    let (mut hosts, mut containers, mut endpoints) = (Vec::new(), Vec::new(), Vec::new());
    for (host, is_alive, own) in facts {
        hosts.extend(own.host.iter().map(hosted(host, is_alive)));
        containers.extend(own.containers.values().map(hosted(host, is_alive)));
        endpoints.extend(own.endpoints.values().map(hosted(host, is_alive)));
    }
    let (members, age_ms) =
        (replica.members.values(), replica.heard_at.map(|at| at.elapsed().as_millis() as u64));
    ClusterFacts {
        via,
        age_ms,
        lag: lag(members.clone()),
        members: members.cloned().collect(),
        hosts,
        containers,
        endpoints,
    }
}

async fn render(rows: &mut Rows, cluster: store::Cluster) -> Result<Cluster> {
    let shared_with =
        if rows.owns(&cluster) { rows.shares(&cluster.uuid).await? } else { vec![rows.call().team()?] };
    Ok(Cluster {
        team_id: cluster.team_id,
        shared_with,
        id: cluster.id,
        uuid: cluster.uuid,
        name: cluster.name,
        pool: cluster.pool,
        subnet_prefix: cluster.subnet_prefix,
        ca_fingerprint: cluster.ca_fingerprint.to_string(),
        created_at: cluster.created_at.rfc3339(),
    })
}
