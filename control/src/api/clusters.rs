//! Clusters and their facts.

use axum::{
    Json,
    extract::{Path, State},
};
use coolmesh_schema::{facts::MemberState, names::HostId, pool};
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
    error::Result,
    fleet::View,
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
) -> Result<Json<ClusterFacts>> {
    let cluster = find(&mut context.store.read().await?, caller.team, Some(uuid)).await?;
    Ok(Json(context.fleet.view(&cluster.uuid).read(|view| {
        let facts = || view.facts.iter();
        ClusterFacts {
            via: view.via.clone(),
            members: view.members.values().cloned().collect(),
            hosts: facts().flat_map(|(host, own)| hosted(view, host, &own.host)).collect(),
            containers: facts().flat_map(|(host, own)| hosted(view, host, own.containers.values())).collect(),
            endpoints: facts().flat_map(|(host, own)| hosted(view, host, own.endpoints.values())).collect(),
        }
    })))
}

fn hosted<'a, T: Clone + 'a>(
    view: &View,
    host: &HostId,
    facts: impl IntoIterator<Item = &'a T>,
) -> Vec<Hosted<T>> {
    let host_alive = view.members.get(host).is_some_and(|member| member.state == MemberState::Alive);
    facts.into_iter().map(|fact| Hosted { host_id: host.clone(), host_alive, fact: fact.clone() }).collect()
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
