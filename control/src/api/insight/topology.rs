//! A cluster's servers as its mesh sees them, and what each of them runs.

use std::collections::{BTreeMap, HashMap};

use axum::Json;
use coolmesh_schema::{
    facts::{Member, MemberState},
    names::{HostId, Region},
    primitives::MeshMembers,
};
use futures_util::{StreamExt, stream};

use super::{ASKED_AT_ONCE, ask};
use crate::{
    api::{
        clusters,
        fields::Fields,
        gate::{Call, List},
        servers,
        types::{AppId, MappedServer, RegionLink, ServerContainer, Topology},
    },
    error::Result,
    fleet::{APP_LABEL, View, lag},
};

/// For each region. One that hangs costs a whole timeout.
const OBSERVERS_TRIED: usize = 2;

pub async fn show(call: Call, _: Fields) -> Result<Json<Topology>> {
    let cluster = clusters::own(&mut call.read().await?, call.param("cluster")).await?;
    let nodes = call.roll().nodes;
    Ok(Json(call.fleet().view(&cluster.uuid).read(|view| Topology {
        via: view.via.clone(),
        age_ms: view.replica.heard_at.map(|at| at.elapsed().as_millis() as u64),
        lag: lag(view.replica.members.values()),
        leader: nodes.iter().find(|it| it.is_leader && it.is_alive).map(|it| it.address.clone()),
        control_nodes: nodes.iter().filter(|it| it.is_alive).count(),
        servers: view.servers.keys().map(|host| place(view, host)).collect(),
    })))
}

fn place(view: &View, host: &HostId) -> MappedServer {
    let member = view.replica.members.get(host).filter(|it| it.state == MemberState::Alive);
    let fact = view.facts(host).and_then(|facts| facts.host.as_ref());
    MappedServer {
        uuid: host.clone(),
        side: view.side(host),
        answers: view.answers(host),
        round_trip_us: member.and_then(|it| it.round_trip_us),
        lag: member.map_or(0, |it| it.lag),
        containers: view.facts(host).map_or(0, |facts| facts.containers.len()),
        version: fact.map(|it| it.version.clone()),
        resources: fact.and_then(|it| it.resources.clone()),
    }
}

/// One server of each region is asked what it has measured, and another if that fails.
pub async fn links(call: Call, fields: Fields) -> Result<List<RegionLink>> {
    let cluster = clusters::own(&mut call.read().await?, call.param("cluster")).await?;
    let view = call.fleet().view(&cluster.uuid);
    let mut observers = BTreeMap::<Region, Vec<HostId>>::new();
    view.read(|view| {
        for server in view.servers.values().filter(|it| view.answers(&it.uuid)) {
            observers.entry(server.region.clone()).or_default().push(server.uuid.clone());
        }
    });
    let measure = async |(from, mut hosts): (Region, Vec<HostId>)| {
        hosts.truncate(OBSERVERS_TRIED);
        for host in hosts {
            if let Ok(members) = ask(&call, &view, &host, &MeshMembers {}).await {
                let link = |(to, round_trip_us)| RegionLink { from: from.clone(), to, round_trip_us };
                return Vec::from_iter(
                    view.read(|view| medians(view, &host, &members)).into_iter().map(link),
                );
            }
        }
        Vec::new()
    };
    let asked = Vec::from_iter(observers.into_iter().map(measure));
    fields.slice(stream::iter(asked).buffered(ASKED_AT_ONCE).concat().await)
}

/// For each region in which it hears another server.
fn medians(view: &View, observer: &HostId, members: &[Member]) -> Vec<(Region, Option<u64>)> {
    let mut regions = BTreeMap::<_, Vec<u64>>::new();
    for member in members.iter().filter(|it| it.state == MemberState::Alive && it.id != *observer) {
        if let Some(server) = view.servers.get(&member.id) {
            regions.entry(server.region.clone()).or_default().extend(member.round_trip_us);
        }
    }
    let median = |mut all: Vec<u64>| {
        all.sort_unstable();
        all.get(all.len() / 2).copied()
    };
    regions.into_iter().map(|(region, all)| (region, median(all))).collect()
}

pub async fn containers(call: Call, fields: Fields) -> Result<List<ServerContainer>> {
    let mut rows = call.read().await?;
    let server = servers::find(&mut rows).await?;
    let names: HashMap<_, _> = rows.application_names(call.team()?).await?.into_iter().collect();
    let all = call.fleet().view(&server.cluster_uuid).read(|view| {
        let facts = view.facts(&server.uuid).into_iter().flat_map(|facts| facts.containers.values());
        Vec::from_iter(facts.map(|fact| {
            let app =
                fact.labels.get(APP_LABEL).and_then(|uuid| names.get_key_value(&uuid.parse::<AppId>().ok()?));
            ServerContainer {
                name: fact.name.clone(),
                application_uuid: app.map(|(uuid, _)| uuid.clone()),
                application_name: app.map(|(_, name)| name.clone()),
                image: fact.image.clone(),
                state: fact.state,
                health: fact.health,
                address: fact.address,
                restarts: fact.restarts,
            }
        }))
    });
    fields.slice(all)
}
