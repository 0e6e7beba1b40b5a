//! A Flux socket with hosts behind it that keep containers, rules and facts as coold does, and fail on cue.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use coolmesh_schema::{
    envelope::{DISPATCH_PATH, Dispatch, REVOKE_PATH, STREAMS_PATH, Stream},
    facts::*,
    failure::FailureKind,
    names::{ContainerName, HostId, RuleId},
    primitives::*,
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{net::UnixListener, sync::watch, time::timeout};
use tokio_util::task::AbortOnDropHandle;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The host does nothing, and says so.
    Refuse(FailureKind),
    /// The host does it, and Flux times out.
    LoseAnswer,
    /// The host does it, and no answer ever comes.
    Hang,
}

pub type Script = Box<dyn FnMut(&HostId, &Command) -> Option<Fault> + Send>;

#[derive(Default)]
pub struct Host {
    pub is_connected: bool,
    pub is_alive: bool,
    pub requests: BTreeMap<ContainerName, ContainersCreate>,
    pub containers: BTreeMap<ContainerName, ContainerFact>,
    pub endpoints: BTreeMap<String, EndpointFact>,
    pub rules: BTreeMap<RuleId, FirewallAllow>,
    pub ingress: String,
}

#[derive(Default)]
pub struct World {
    pub hosts: BTreeMap<HostId, Host>,
    /// Every command that reached a host.
    pub received: Vec<(HostId, Command)>,
    pub script: Option<Script>,
    /// Which digest every tag stands for.
    pub pushes: u8,
    /// The fewest endpoints that DNS has had at any moment since a test set it.
    pub fewest_endpoints: usize,
}

#[derive(Clone)]
pub struct Hosts {
    world: Arc<Mutex<World>>,
    version: watch::Sender<u64>,
}

impl Hosts {
    pub fn new() -> Self {
        Self { world: Arc::default(), version: watch::Sender::new(0) }
    }

    /// Flux is up for as long as the handle is kept.
    pub fn listen(&self, socket: &Path) -> AbortOnDropHandle<()> {
        let _ = std::fs::remove_file(socket);
        let listener = UnixListener::bind(socket).unwrap();
        let router = Router::new().route(STREAMS_PATH, get(streams)).route(DISPATCH_PATH, post(dispatch));
        let router = router.route(REVOKE_PATH, post(revoke)).with_state(self.clone());
        AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, router).await.unwrap() }))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn edit(&self, host: &HostId, edit: impl FnOnce(&mut Host)) {
        edit(self.lock().hosts.entry(host.clone()).or_default());
        self.version.send_modify(|version| *version += 1);
    }

    pub fn power(&self, host: &HostId, is_on: bool) {
        self.edit(host, |host| (host.is_connected, host.is_alive) = (is_on, is_on));
    }

    pub fn script(&self, script: impl FnMut(&HostId, &Command) -> Option<Fault> + Send + 'static) {
        self.lock().script = Some(Box::new(script));
    }

    /// The deployment of each container that exists.
    pub fn owners(&self) -> Vec<String> {
        let world = self.lock();
        let containers = world.hosts.values().flat_map(|host| host.containers.values());
        containers.filter_map(|container| container.labels.get("io.coolmesh.deployment").cloned()).collect()
    }

    /// The release of each endpoint that is in DNS.
    pub fn releases_in_dns(&self) -> Vec<u64> {
        self.lock().in_dns().filter_map(|endpoint| endpoint.release).collect()
    }
}

async fn streams(State(hosts): State<Hosts>) -> Json<Vec<Stream>> {
    let world = hosts.lock();
    let connected = world.hosts.iter().filter(|(_, host)| host.is_connected);
    let caps: Vec<_> = VERBS.iter().map(ToString::to_string).collect();
    Json(connected.map(|(id, _)| Stream { host_id: id.clone(), caps: caps.clone() }).collect())
}

async fn revoke(State(hosts): State<Hosts>, Json(request): Json<Value>) {
    hosts.edit(&request["host_id"].as_str().unwrap().parse().unwrap(), |host| host.is_connected = false);
}

async fn dispatch(State(hosts): State<Hosts>, Json(request): Json<Dispatch>) -> (StatusCode, Json<Value>) {
    let Dispatch { host_id: host, request_id, command, .. } = request;
    let error = |status, message: &str, kind: Option<FailureKind>| {
        (status, Json(json!({"request_id": request_id, "status": "error", "message": message, "kind": kind})))
    };
    let command = Command::parse(command.get().as_bytes()).expect("the control plane sends valid commands");
    if let Command::MeshWatch(MeshWatch { cursor: Some(cursor), wait_ms }) = &command {
        let mut version = hosts.version.subscribe();
        let changed = version.wait_for(|version| version.to_string() != cursor.0);
        drop(timeout(Duration::from_millis(*wait_ms), changed).await);
    }
    let (fault, result) = {
        let mut world = hosts.lock();
        if !world.hosts.get(&host).is_some_and(|host| host.is_connected) {
            return error(StatusCode::NOT_FOUND, "host not connected", None);
        }
        let fault = world.script.as_mut().and_then(|script| script(&host, &command));
        world.received.push((host.clone(), command.clone()));
        if let Some(Fault::Refuse(kind)) = fault {
            return error(StatusCode::OK, &format!("scripted fault in {}", quoted(&command)), Some(kind));
        }
        if !matches!(command, Command::MeshWatch(_)) {
            hosts.version.send_modify(|version| *version += 1);
        }
        let version = *hosts.version.borrow();
        let result = world.run(&host, command, version);
        world.fewest_endpoints = world.fewest_endpoints.min(world.in_dns().count());
        (fault, result)
    };
    match (fault, result) {
        (Some(Fault::Hang), _) => std::future::pending().await,
        (Some(_), _) => error(StatusCode::GATEWAY_TIMEOUT, "dispatch timeout", None),
        (_, Some(data)) => {
            (StatusCode::OK, Json(json!({"request_id": request_id, "status": "ok", "data": data})))
        }
        (_, None) => error(StatusCode::OK, "no such thing", Some(FailureKind::NotFound)),
    }
}

/// As a careless host would quote it, variables and all.
fn quoted(command: &Command) -> String {
    match command {
        Command::ContainersCreate(create) => create.to_command().to_string(),
        other => other.verb().into(),
    }
}

impl World {
    fn in_dns(&self) -> impl Iterator<Item = &EndpointFact> {
        self.hosts.values().flat_map(|host| host.endpoints.values()).filter(|endpoint| endpoint.is_serving())
    }

    /// The hosts that have been sent this verb.
    pub fn asked(&self, verb: &str) -> BTreeSet<HostId> {
        self.received
            .iter()
            .filter(|(_, command)| command.verb() == verb)
            .map(|(host, _)| host.clone())
            .collect()
    }

    /// `None` is "not found". An image's name says how it behaves: `missing`, `deaf` or `crash`.
    fn run(&mut self, id: &HostId, command: Command, version: u64) -> Option<Value> {
        match command {
            Command::MeshWatch(_) => return Some(json!(self.snapshot(id, version))),
            Command::MeshMembers(_) => return Some(json!(self.snapshot(id, version).members)),
            _ => {}
        }
        let host = self.hosts.get_mut(id)?;
        match command {
            Command::ImagesPull(ImagesPull { reference, .. }) => {
                let latest = format!("sha256:{:064x}", self.pushes);
                let pulled = json!({"digest": reference.digest().unwrap_or(&latest), "output": ""});
                return (!reference.repository().ends_with("missing")).then_some(pulled);
            }
            Command::ContainersCreate(create) => {
                let first = host.requests.entry(create.name.clone()).or_insert(create.clone());
                assert_eq!(*first, create, "a repeated create must be the same");
                host.containers.entry(create.name.clone()).or_insert(created(&create));
                return Some(json!({"id": create.name}));
            }
            Command::ContainersStart(ContainersStart { id }) => {
                start(host.containers.get_mut(&id)?, &host.requests[&id])
            }
            Command::ContainersStop(ContainersStop { id, .. }) => {
                host.containers.get_mut(&id)?.state = ContainerState::Exited;
                host.endpoints.entry(id.to_string()).and_modify(|endpoint| endpoint.healthy = false);
            }
            Command::ContainersDelete(ContainersDelete { id, .. }) => {
                host.containers.remove(&id)?;
                host.endpoints.remove(id.as_str());
            }
            Command::ContainersLogs(ContainersLogs { id, .. }) => {
                let env: Vec<_> = host.requests.get(&id)?.env.iter().map(EnvVar::value).collect();
                return Some(json!({"output": format!("booting with {}\nlast words\n", env.join(" "))}));
            }
            Command::ServicesRegister(ServicesRegister { endpoints }) => {
                for endpoint in endpoints {
                    let container = host.containers.get(endpoint.container.as_ref()?)?;
                    host.endpoints.insert(endpoint.id.to_string(), registered(endpoint, container));
                }
            }
            Command::ServicesUnregister(ServicesUnregister { ids, drain }) => {
                assert!(drain, "endpoints are drained before they go");
                host.endpoints
                    .values_mut()
                    .filter(|own| ids.contains(&own.id))
                    .for_each(|own| own.draining = true);
            }
            Command::FirewallList(_) => return Some(json!(Vec::from_iter(host.rules.values()))),
            Command::FirewallAllow(rule) => {
                host.rules.insert(rule.id.clone(), rule.clone());
                return Some(json!({"id": rule.id, "output": ""}));
            }
            Command::FirewallRevoke(FirewallRevoke { id }) => drop(host.rules.remove(&id)?),
            Command::IngressApply(apply) => host.ingress = apply.config,
            Command::MeshWait(_) | Command::MeshEvict(_) => {}
            other => panic!("the control plane has no use for {}", other.verb()),
        }
        let position =
            Position { origin: id.clone(), incarnation: Incarnation { counter: 1, random: 1 }, seq: version };
        Some(json!(Written { output: String::new(), position }))
    }

    /// A host that is not alive to the others hears only itself.
    fn snapshot(&self, via: &HostId, version: u64) -> WatchPage {
        let changes = self.hosts.iter().flat_map(|(id, host)| {
            let containers = host.containers.values().cloned().map(Fact::Container);
            let facts = containers.chain(host.endpoints.values().cloned().map(Fact::Endpoint));
            facts.map(|fact| OwnedChange { owner: id.clone(), change: Change::Put(fact) })
        });
        let members = self.hosts.iter().map(|(id, host)| Member {
            id: id.clone(),
            state: if id == via || host.is_alive && self.hosts[via].is_alive {
                MemberState::Alive
            } else {
                MemberState::Down
            },
            region: None,
            address: None,
            round_trip_us: None,
            lag: 0,
        });
        let (changes, members) = (changes.collect(), members.collect());
        WatchPage { cursor: Cursor(version.to_string()), snapshot: true, gap: false, changes, members }
    }
}

fn created(request: &ContainersCreate) -> ContainerFact {
    ContainerFact {
        id: request.name.to_string(),
        name: request.name.clone(),
        namespace: request.namespace(),
        address: [10, 210, 0, 3].into(),
        image: request.image.to_string(),
        state: ContainerState::Created,
        exit_code: None,
        restarts: 0,
        health: if request.health_check.is_some() { Health::Starting } else { Health::Unchecked },
        health_detail: None,
        labels: request.labels.clone(),
    }
}

fn start(fact: &mut ContainerFact, request: &ContainersCreate) {
    fact.state = ContainerState::Running;
    match request.image.repository().rsplit('/').next() {
        Some("deaf") => fact.health_detail = Some("connection refused".into()),
        Some("crash") => (fact.restarts, fact.exit_code) = (1, Some(3)),
        _ if request.health_check.is_some() => fact.health = Health::Healthy,
        _ => {}
    }
}

fn registered(endpoint: Registration, container: &ContainerFact) -> EndpointFact {
    EndpointFact {
        id: endpoint.id,
        service: endpoint.service,
        namespace: endpoint.namespace,
        address: container.address,
        port: endpoint.port.get(),
        container: endpoint.container,
        healthy: container.is_serving(),
        draining: false,
        release: endpoint.release,
    }
}
