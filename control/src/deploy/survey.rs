//! Describes a cluster's hosts to the planner, from the facts and the intent.

use std::collections::{BTreeSet, HashMap, HashSet};

use coolmesh_schema::{
    facts::{self, ContainerState},
    names::HostId,
    network::container_addresses,
};

use crate::{
    error::Result,
    fleet::{Presence, SharedView, View},
    ids::DeploymentId,
    model::{PublishedPort, Spec, Strategy},
    planner::{self, Host, Misfit, Plan, Resources},
    store::{Deployment, Intent, Server, Tx, Volume},
    types::{Duty, Kind, MeshState},
};

const NO_BUILDER: &str = "no server that is connected offers to build it; set `builder = true` in one's config.toml \
                          and restart its coold, or join one with `coold join --builder`";

pub struct Survey {
    pub hosts: Vec<Host>,
    pub plan: Plan,
    /// In a healing: why the replicas that should leave their servers are planned to stay.
    pub obstacle: Option<String>,
}

/// What a survey is made from, besides the facts.
struct Stock<'a> {
    servers: Vec<Server>,
    intent: Intent,
    /// The application's.
    volumes: Vec<Volume>,
    deployment: &'a Deployment,
}

impl Survey {
    /// Plans a deployment as things stand.
    pub async fn make(tx: &mut Tx, view: &SharedView, deployment: &Deployment) -> Result<Self> {
        let (servers, intent) = (tx.joined_servers().await?, tx.intent(&deployment.cluster_uuid).await?);
        let stock = Stock {
            servers,
            intent,
            volumes: tx.volumes_of(&deployment.application_uuid).await?,
            deployment,
        };
        let has_volumes = deployment.spec.has_data();
        let first = Self::of(view, &stock, !has_volumes);
        Ok(match &first.plan.misfit {
            _ if deployment.kind != Kind::Heal => first,
            _ if has_volumes => Self { obstacle: Some("a replica stays with its volume".into()), ..first },
            // Those that cannot move must not keep one that was removed from coming back.
            Some(misfit) => Self { obstacle: Some(misfit.to_string()), ..Self::of(view, &stock, false) },
            None => first,
        })
    }

    /// Plans the healing of a deployment that serves.
    pub async fn healing(tx: &mut Tx, view: &SharedView, serving: &Deployment) -> Result<Self> {
        let healing = Deployment { uuid: DeploymentId::generate(), kind: Kind::Heal, ..serving.clone() };
        Self::make(tx, view, &healing).await
    }

    /// Whether the plan is usable, and has a replica that is not there yet.
    pub fn adds_replicas(&self) -> bool {
        let mut judged = self.hosts.iter().zip(&self.plan.verdicts);
        self.plan.misfit.is_none() && judged.any(|(host, verdict)| verdict.replicas > host.kept)
    }

    fn of(view: &SharedView, stock: &Stock, may_move: bool) -> Self {
        let deployment = stock.deployment;
        let (hosts, builders) = view.read(|view| {
            let builders: BTreeSet<_> = view.builders().map(|(_, architecture)| architecture).collect();
            (survey(view, stock, may_move), builders)
        });
        let asked = deployment.artifact.architecture.as_ref().or(deployment.spec.architecture.as_ref());
        let plan_for = |architecture: Option<_>| {
            let spec = Spec { architecture, ..deployment.spec.clone() };
            if spec.shares_data() {
                plan_together(&hosts, &stock.volumes, spec)
            } else {
                planner::plan(&hosts, &spec)
            }
        };
        if !deployment.needs_build() {
            let plan = plan_for(asked.cloned());
            return Self { hosts, plan, obstacle: None };
        }
        // An image is built for its builder's own processor, so all replicas go to hosts of one such kind.
        let plans =
            builders.into_iter().filter(|it| asked.is_none_or(|asked| asked == it)).map(Some).map(plan_for);
        let unbuilt = || Plan { misfit: Some(Misfit::new(NO_BUILDER)), ..plan_for(asked.cloned()) };
        let plan = plans.min_by_key(|plan| plan.misfit.is_some()).unwrap_or_else(unbuilt);
        Self { hosts, plan, obstacle: None }
    }
}

/// For replicas that share their volumes with each other, and with other services of their stack.
fn plan_together(hosts: &[Host], volumes: &[Volume], spec: Spec) -> Plan {
    let first = planner::plan(hosts, &spec.with_scale(&planner::Scale::Anywhere(1)));
    let own = Vec::from_iter(volumes.iter().filter(|volume| spec.data().any(|name| *name == volume.name)));
    if let Some(apart) = own.iter().find(|it| it.server_uuid != own[0].server_uuid) {
        let [one, other] = [own[0], apart].map(|it| format!("{} is on {}", it.name, it.server_name));
        let why =
            format!("volumes that are used together must be on one server, but {one} and {other}; move one");
        return Plan { misfit: Some(Misfit::new(&why)), ..first };
    }
    match first.replicas[..] {
        [index] if first.misfit.is_none() => {
            planner::plan(hosts, &Spec { server: Some(hosts[index].id.clone()), ..spec })
        }
        _ => first,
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

fn survey(view: &View, stock: &Stock, may_move: bool) -> Vec<Host> {
    let Stock { servers, intent, volumes, deployment } = stock;
    let Deployment { spec, kind, .. } = deployment;
    let serving = intent.deployments.iter().find(|live| Some(&live.uuid) == deployment.serving_uuid.as_ref());
    let mut tenants = tenants(view, intent, deployment);
    let mut oldest_volume = HashMap::new();
    for volume in volumes.iter().filter(|volume| spec.data().any(|name| *name == volume.name)) {
        oldest_volume.entry(&volume.server_uuid).or_insert(volume.id);
    }

    let describe = |server: &Server| {
        let (id, here) = (&server.uuid, tenants.remove(&server.uuid).unwrap_or_default());
        let addresses =
            container_addresses(server.subnet?).skip(here.containers).take(spec.scale.replicas() as usize);
        let kept = kept(view, server, &here, *kind, may_move);
        let data = oldest_volume.get(id).copied();
        // Clients know a published port by its host. A replica with no data has no claim over one with some.
        let stays =
            kept > 0 || here.own > 0 && spec.is_exclusive() && (data.is_some() || oldest_volume.is_empty());
        let facts = view.resources(id);
        Some(Host {
            name: server.name().into(),
            labels: server.labels.clone(),
            absence: absence(view, server),
            resources: facts
                .map(|facts| resources(facts, &here, kept, deployment, serving.map(|serving| &serving.spec))),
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

/// How many of the application's replicas stay on the server as they are.
fn kept(view: &View, server: &Server, here: &Tenants, kind: Kind, may_move: bool) -> usize {
    let host = &server.uuid;
    let must_leave = server.duty == Duty::Draining || view.standing(host).is_given_up();
    match kind {
        _ if !kind.keeps_containers() || must_leave && may_move => 0,
        _ if view.presence(host) == Presence::Reachable => here.own_present,
        // Nothing is known against those on a server that is only out of reach.
        Kind::Heal => here.own,
        _ => 0,
    }
}

fn absence(view: &View, server: &Server) -> Option<&'static str> {
    let host = &server.uuid;
    if server.is_build_server {
        Some("it is a build server")
    } else if server.duty != Duty::Open {
        Some("it is cordoned")
    } else if !view.is_connected(host) {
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
    kept: usize,
    deployment: &Deployment,
    serving: Option<&Spec>,
) -> Resources {
    let Deployment { spec, kind, .. } = deployment;
    let each = serving.map(|serving| serving.limits).unwrap_or_default();
    // The old replicas that still run when the last new one starts.
    let beside = match spec.strategy {
        _ if kind.keeps_containers() => kept.min(here.own_present),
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
