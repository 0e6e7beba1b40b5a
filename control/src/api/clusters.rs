//! Clusters and their facts.

use axum::{
    Json,
    extract::{Path, State},
};
use coolmesh_schema::{names::HostId, pool, primitives::MeshWatch};
use ipnet::Ipv4Net;

use super::{
    Created,
    caller::{Reader, Writer},
    created,
    fields::{Fields, required},
    id,
    types::{Cluster, ClusterFacts, Hosted, TeamId},
};
use crate::{
    error::{Error, Result},
    fleet::{HostFacts, Replica, SNAPSHOT_TIMEOUT, lag},
    serve::Context,
    store::{self, ClusterSettings, Tx},
};

/// With no `uuid`, the team's first.
pub async fn find(tx: &mut Tx, team: TeamId, uuid: Option<String>) -> Result<store::Cluster> {
    tx.cluster(team, uuid.map(|uuid| id(&uuid, "Cluster")).transpose()?.as_ref()).await
}

pub async fn list(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<Cluster>>> {
    Ok(Json(context.store.read().await?.clusters(caller.team).await?.into_iter().map(render).collect()))
}

pub async fn show(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Cluster>> {
    Ok(Json(render(find(&mut context.store.read().await?, caller.team, Some(uuid)).await?)))
}

pub async fn create(
    State(context): State<Context>,
    caller: Writer,
    mut fields: Fields,
) -> Result<Created<Cluster>> {
    let (name, defaults) = (fields.name(), ClusterSettings::default());
    let pool: Ipv4Net = fields.parsed("pool").unwrap_or(defaults.pool);
    let subnet_prefix =
        fields.number("subnet_prefix", 16..=28).map_or(defaults.subnet_prefix, |prefix| prefix as u8);
    if let Err(error) = pool::check(pool, subnet_prefix) {
        fields.refuse(&error.field, error.problem);
    }
    fields.finish()?;
    let name = required("name", name)?;
    let mut tx = context.store.write().await?;
    let cluster = tx.create_cluster(caller.team, &name, ClusterSettings { pool, subnet_prefix }).await?;
    tx.commit().await?;
    created(render(cluster))
}

pub async fn facts(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
    mut fields: Fields,
) -> Result<Json<ClusterFacts>> {
    let mut tx = context.store.read().await?;
    let cluster = find(&mut tx, caller.team, Some(uuid)).await?;
    let via = fields.text("via");
    fields.finish()?;
    let Some(via) = via else {
        return Ok(Json(context.fleet.view(&cluster.uuid).read(|view| {
            let hosts = view.replica.facts.keys();
            let facts =
                hosts.filter_map(|host| Some((host, view.witness(host).is_some(), view.facts(host)?)));
            describe(view.via.clone(), &view.replica, facts)
        })));
    };
    let mut servers = tx.servers(caller.team).await?;
    drop(tx);
    servers.retain(|it| it.cluster_uuid == cluster.uuid && (it.uuid.as_str() == via || it.name() == via));
    let server = match &servers[..] {
        [] => return Err(Error::NotFound("Server")),
        [server] => server,
        _ => return Err(Error::invalid("via", "several servers have this name; give a uuid")),
    };
    let page = context.flux.ask(&server.uuid, &MeshWatch::default(), SNAPSHOT_TIMEOUT).await;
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

fn render(cluster: store::Cluster) -> Cluster {
    Cluster {
        id: cluster.id,
        uuid: cluster.uuid,
        name: cluster.name,
        pool: cluster.pool,
        subnet_prefix: cluster.subnet_prefix,
        ca_fingerprint: cluster.ca_fingerprint.to_string(),
        created_at: cluster.created_at.rfc3339(),
    }
}
