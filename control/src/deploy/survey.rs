//! Describes a cluster's hosts to the planner, from the facts and the intent.

use std::collections::{BTreeSet, HashMap, HashSet};

use coolmesh_schema::{
    facts::{self, ContainerState},
    names::HostId,
    network::container_addresses,
};

use crate::{
    api::types::{Kind, MeshState},
    error::Result,
    fleet::{SharedView, View},
    model::{PublishedPort, Spec, Strategy},
    planner::{self, Host, Misfit, Plan, Resources},
    store::{Deployment, Intent, Server, Tx, Volume},
};

const NO_BUILDER: &str = "no server that is connected offers to build it; set `builder = true` in one's config.toml \
                          and restart its coold, or join one with `coold join --builder`";

pub struct Survey {
    pub hosts: Vec<Host>,
    pub plan: Plan,
}

impl Survey {
    /// Plans a deployment as things stand.
    pub async fn make(tx: &mut Tx, view: &SharedView, deployment: &Deployment) -> Result<Self> {
        let (servers, intent) = (tx.joined_servers().await?, tx.intent(&deployment.cluster_uuid).await?);
        let volumes = tx.volumes_of(&deployment.application_uuid).await?;
        let (hosts, builders) = view.read(|view| {
            let builders: BTreeSet<_> = view.builders().map(|(_, architecture)| architecture).collect();
            (survey(view, &servers, &intent, &volumes, deployment), builders)
        });
        let asked = deployment.artifact.architecture.as_ref().or(deployment.spec.architecture.as_ref());
        let plan_for = |architecture: Option<_>| {
            planner::plan(&hosts, &Spec { architecture, ..deployment.spec.clone() })
        };
        if !deployment.needs_build() {
            let plan = plan_for(asked.cloned());
            return Ok(Self { hosts, plan });
        }
        // An image is built for its builder's own processor, so all replicas go to hosts of one such kind.
        let plans =
            builders.into_iter().filter(|it| asked.is_none_or(|asked| asked == it)).map(Some).map(plan_for);
        let unbuilt = || Plan { misfit: Some(Misfit::new(NO_BUILDER)), ..plan_for(asked.cloned()) };
        let plan = plans.min_by_key(|plan| plan.misfit.is_some()).unwrap_or_else(unbuilt);
        Ok(Self { hosts, plan })
    }
}

/// What live deployments have on one host, or are about to.
#[derive(Default)]
struct Tenants {
    containers: usize,
    /// The replicas that the deployment would replace or keep.
    own: usize,
    /// Those of them that the host still has.
    own_present: usize,
    /// The rest are of other applications.
    others: usize,
    memory: u64,
    /// Of `memory`, what the facts cannot show yet.
    memory_to_come: u64,
    cpu: u64,
    published: Vec<PublishedPort>,
}

/// `volumes` are the application's.
fn survey(
    view: &View,
    servers: &[Server],
    intent: &Intent,
    volumes: &[Volume],
    deployment: &Deployment,
) -> Vec<Host> {
    let Deployment { spec, kind, .. } = deployment;
    let serving = intent.deployments.iter().find(|live| Some(&live.uuid) == deployment.serving_uuid.as_ref());
    let mut tenants = tenants(view, intent, deployment);
    let mut oldest_volume = HashMap::new();
    for volume in volumes.iter().filter(|volume| spec.volumes.iter().any(|mount| mount.name == volume.name)) {
        oldest_volume.entry(&volume.server_uuid).or_insert(volume.id);
    }

    let describe = |server: &Server| {
        let (id, here) = (&server.uuid, tenants.remove(&server.uuid).unwrap_or_default());
        let addresses =
            container_addresses(server.subnet?).skip(here.containers).take(spec.scale.replicas() as usize);
        let kept = if *kind == Kind::Scale { here.own_present } else { 0 };
        let data = oldest_volume.get(id).copied();
        // Clients know a published port by its host. A replica with no data has no claim over one with some.
        let stays =
            kept > 0 || here.own > 0 && spec.is_exclusive() && (data.is_some() || oldest_volume.is_empty());
        let facts = view.resources(id);
        Some(Host {
            name: server.name().into(),
            labels: server.labels.clone(),
            absence: if server.is_build_server { Some("it is a build server") } else { absence(view, id) },
            resources: facts
                .map(|facts| resources(facts, &here, deployment, serving.map(|serving| &serving.spec))),
            load: here.others,
            published: here.published,
            kept,
            claim: if stays { Some(0) } else { data },
            has_data: data.is_some(),
            ..Host::new(id.clone(), server.region.clone(), addresses.count())
        })
    };
    servers
        .iter()
        .filter(|server| server.cluster_uuid == deployment.cluster_uuid)
        .filter_map(describe)
        .collect()
}

fn tenants<'a>(view: &View, intent: &'a Intent, deployment: &Deployment) -> HashMap<&'a HostId, Tenants> {
    let (mut tenants, mut seen) = (HashMap::<_, Tenants>::new(), HashSet::new());
    for live in intent.deployments.iter().filter(|live| live.uuid != deployment.uuid) {
        // A replica that a scaling keeps is in two plans.
        for replica in live.plan.iter().filter(|replica| seen.insert(*replica)) {
            let (here, fact) = (tenants.entry(&replica.host).or_default(), view.container(replica));
            here.containers += 1;
            if live.application_uuid != deployment.application_uuid {
                let is_running = fact.is_some_and(|fact| fact.state == ContainerState::Running);
                here.others += 1;
                here.memory += live.spec.limits.memory.0;
                here.memory_to_come += if is_running { 0 } else { live.spec.limits.memory.0 };
                here.cpu += u64::from(live.spec.limits.cpus.0);
                here.published.extend(&live.spec.published);
            } else if live.is_serving() {
                here.own += 1;
                here.own_present += usize::from(fact.is_some());
            }
        }
    }
    tenants
}

fn absence(view: &View, host: &HostId) -> Option<&'static str> {
    if !view.is_connected(host) {
        Some("it is not connected")
    } else if view.mesh_state(host) != MeshState::Alive {
        Some("it is not alive in the mesh")
    } else {
        (!view.runs_containers(host)).then_some("it has no container runtime")
    }
}

/// Memory is free if it is neither promised nor in use. Processor time need only be unpromised, and
/// may be promised twice during a rollout, since a shortage of it slows things but kills nothing.
fn resources(
    facts: &facts::Resources,
    here: &Tenants,
    deployment: &Deployment,
    serving: Option<&Spec>,
) -> Resources {
    let Deployment { spec, kind, .. } = deployment;
    let each = serving.map(|serving| serving.limits).unwrap_or_default();
    let kept = if *kind == Kind::Scale { here.own_present } else { 0 };
    // The old replicas that still run when the last new one starts.
    let beside = match spec.strategy {
        _ if *kind == Kind::Scale => kept,
        Strategy::StopFirst => 0,
        _ if serving.is_some_and(|serving| serving.clashes_with(spec)) => 0,
        strategy => here.own_present.min(strategy.batch_size(spec.scale.replicas() as usize)),
    };
    let [staying, leaving] =
        [beside, here.own_present - beside].map(|replicas| replicas as u64 * each.memory.0);
    let unpromised = facts.memory_bytes.saturating_sub(here.memory + staying);
    let unused = (facts.memory_available_bytes + leaving).saturating_sub(here.memory_to_come);
    let (memory, cpu) = (unpromised.min(unused), u64::from(facts.cpu_millis));
    let free_cpu = cpu.saturating_sub(here.cpu + kept as u64 * u64::from(each.cpus.0));
    let usage = |free: u64, whole: u64| 1000 - (free * 1000).checked_div(whole).unwrap_or(0).min(1000);
    Resources {
        architecture: facts.architecture.clone(),
        free_memory_bytes: memory,
        free_cpu_millis: free_cpu,
        usage: usage(memory, facts.memory_bytes).max(usage(free_cpu.min(facts.cpu_idle_millis.into()), cpu)),
    }
}
