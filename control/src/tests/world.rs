//! Hosts that keep images, containers, rules and facts as coold does.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coolmesh_schema::{
    facts::*,
    names::{ContainerName, HostId, RuleId},
    pki::Fingerprint,
    primitives::*,
};
use serde_json::{Value, json};

use super::hosts::Script;

/// What every database dumps, and every volume holds.
pub const DUMP: &str = "rows of a canary, and more of them than the end of a dump is long";

#[derive(Default)]
pub struct Host {
    pub is_connected: bool,
    pub is_alive: bool,
    pub is_disk_full: bool,
    /// How far its replica is behind each member.
    pub lag: u64,
    /// Added to every call.
    pub distance: Duration,
    pub requests: BTreeMap<ContainerName, ContainersCreate>,
    pub containers: BTreeMap<ContainerName, ContainerFact>,
    pub endpoints: BTreeMap<String, EndpointFact>,
    pub rules: BTreeMap<RuleId, FirewallAllow>,
    pub ingress: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// The name of each built image, by its digest.
    pub images: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct World {
    pub hosts: BTreeMap<HostId, Host>,
    /// Every command that reached a host.
    pub received: Vec<(HostId, Command)>,
    pub script: Option<Script>,
    pub has_panicked: bool,
    /// What a program in a container ends with, in place of a good dump.
    pub executed: Option<Value>,
    /// Which digest every tag stands for.
    pub pushes: u8,
    /// The fewest endpoints that DNS has had at any moment since a test set it.
    pub fewest_endpoints: usize,
    /// The most containers that have run at once, since a test set it.
    pub most_running: usize,
    /// Each streamed call holds a clone, for as long as its caller is there.
    pub streaming: std::sync::Arc<()>,
}

impl Host {
    /// Each as `<domain>[/<path>]/@<action>`.
    pub fn routes(&self) -> Vec<&str> {
        self.files.keys().filter_map(|name| name.strip_prefix("routes/")).collect()
    }

    pub fn domains(&self) -> Vec<&str> {
        self.routes().into_iter().filter_map(|route| route.split('/').next()).collect()
    }

    /// An image's name says how it behaves: `missing`, `deaf` or `crash`. A job ends as its script's last word says.
    fn run_container_command(&mut self, command: Command) -> Option<Value> {
        match command {
            Command::ContainersCreate(create) => {
                let first = self.requests.entry(create.name.clone()).or_insert(create.clone());
                assert_eq!(*first, create, "a repeated create must be the same");
                self.containers.entry(create.name.clone()).or_insert(created(&create));
                return Some(json!({"id": create.name}));
            }
            Command::ContainersStart(ContainersStart { id }) => {
                start(self.containers.get_mut(&id)?, &self.requests[&id])
            }
            Command::ContainersStop(ContainersStop { id, .. }) => {
                self.containers.get_mut(&id)?.state = ContainerState::Exited;
                self.endpoints.entry(id.to_string()).and_modify(|endpoint| endpoint.healthy = false);
            }
            Command::ContainersDelete(ContainersDelete { id, .. }) => {
                self.containers.remove(&id)?;
                self.endpoints.remove(id.as_str());
            }
            Command::ContainersList(_) => {
                let list = self.containers.values().map(|it| {
                    json!({"id": it.id, "name": it.name, "image": it.image, "state": it.state, "networks": [], "labels": {}})
                });
                return Some(list.collect());
            }
            Command::ContainersLogs(ContainersLogs { id, .. }) => {
                let env: Vec<_> = self.requests.get(&id)?.env.iter().map(EnvVar::value).collect();
                return Some(json!({"output": format!("booting with {}\nlast words\n", env.join(" "))}));
            }
            Command::VolumesDelete(_) | Command::VolumesInspect(_) => {}
            other => panic!("the control plane has no use for {}", other.verb()),
        }
        Some(Value::Null)
    }

    fn run_image_command(&mut self, command: Command, pushes: u8) -> Option<Value> {
        Some(match command {
            Command::ImagesPull(ImagesPull { reference, .. }) => {
                let digest = reference.digest().map_or(format!("sha256:{pushes:064x}"), String::from);
                let is_built = reference.repository().contains("coolmesh-build");
                let is_there = if is_built {
                    self.images.contains_key(&digest)
                } else {
                    !reference.repository().ends_with("missing")
                };
                is_there.then_some(json!({"digest": digest, "output": ""}))?
            }
            Command::BuildsRun(build) => {
                let digest =
                    format!("sha256:{}", hex::encode(Fingerprint::of(build.image.to_string().as_bytes()).0));
                self.images.insert(digest.clone(), build.image.to_string());
                // As a careless Dockerfile would, it prints all that it was given.
                let output = build.to_command().to_string();
                json!({"digest": digest, "commit": format!("{:040x}", 0xabc0 + u32::from(pushes)), "known_hosts": "", "output": output})
            }
            Command::ImagesShare(share) => {
                self.images.get(share.reference.digest()?).map(|_| json!({"ticket": "ticket"}))?
            }
            Command::ImagesFetch(fetch) => {
                self.images.insert(fetch.digest, fetch.image.to_string());
                json!({"layers": 2, "copied_layers": 1, "copied_bytes": 1})
            }
            Command::ImagesList(_) => {
                let image = |(digest, name): (&String, &String)| {
                    json!(ImageSummary {
                        id: digest["sha256:".len()..].into(),
                        repo_tags: vec![name.clone()],
                        repo_digests: Vec::new(),
                        size: 1,
                        created: String::new()
                    })
                };
                self.images.iter().map(image).collect()
            }
            Command::ImagesDelete(delete) => {
                self.images.retain(|_, name| json!(delete.reference) != *name);
                json!({"output": ""})
            }
            Command::BuildsPrune(_) => json!({"deleted": [], "output": ""}),
            other => panic!("the control plane has no use for {}", other.verb()),
        })
    }

    /// With 2 cores and 4 GiB.
    fn resources(&self) -> Value {
        json!({
            "architecture": "amd64", "cpu_millis": 2000, "cpu_idle_millis": 2000, "memory_bytes": 4_u64 << 30,
            "memory_available_bytes": 4_u64 << 30, "disk_bytes": 1000, "disk_available_bytes": if self.is_disk_full { 10 } else { 900 },
            "uptime_seconds": 1, "cpu_percent": 0, "load": [0, 0, 0], "swap_bytes": 0, "swap_free_bytes": 0,
        })
    }

    fn fact(&self) -> Fact {
        let fact = json!({
            "name": "host", "region": "eu", "subnet": "10.210.0.0/24", "mesh_address": "192.0.2.1:8787", "version": "0",
            "resources": self.resources(),
        });
        Fact::Host(serde_json::from_value(fact).unwrap())
    }
}

impl World {
    pub fn in_dns(&self) -> impl Iterator<Item = &EndpointFact> {
        self.hosts.values().flat_map(|host| host.endpoints.values()).filter(|endpoint| endpoint.is_serving())
    }

    pub fn running(&self) -> impl Iterator<Item = &ContainersCreate> {
        self.hosts.values().flat_map(|host| {
            host.containers
                .values()
                .filter(|it| it.state == ContainerState::Running)
                .filter_map(|it| host.requests.get(&it.name))
        })
    }

    /// The hosts that have been sent this verb.
    pub fn asked(&self, verb: &str) -> BTreeSet<HostId> {
        self.received
            .iter()
            .filter(|(_, command)| command.verb() == verb)
            .map(|(host, _)| host.clone())
            .collect()
    }

    pub fn builds(&self) -> Vec<BuildsRun> {
        let build = |(_, command): &(_, Command)| {
            if let Command::BuildsRun(build) = command { Some(build.clone()) } else { None }
        };
        self.received.iter().filter_map(build).collect()
    }

    /// `None` is "not found".
    pub fn run(&mut self, id: &HostId, command: Command, version: u64) -> Option<Value> {
        match command {
            Command::MeshWatch(_) => return Some(json!(self.snapshot(id, version))),
            Command::MeshMembers(_) => return Some(json!(self.snapshot(id, version).members)),
            Command::ServicesEndpoints(_) | Command::DnsLookup(_) => {
                return Some(self.discover(id, &command));
            }
            Command::ContainersExec(_) => {
                let output = format!("{DUMP}{}", crate::model::END_OF_DUMP);
                return self
                    .executed
                    .clone()
                    .or(Some(json!({"exit_code": 0, "output": output, "truncated": false})));
            }
            Command::VolumesExport(_) | Command::VolumesImport(_) => {
                let sha256 = hex::encode(Fingerprint::of(DUMP.as_bytes()).0);
                return Some(
                    json!({"output": DUMP, "bytes": DUMP.len(), "sha256": sha256, "changed": false}),
                );
            }
            _ => {}
        }
        let host = self.hosts.get_mut(id)?;
        match command {
            Command::ServicesRegister(ServicesRegister { endpoints, stage }) => {
                for endpoint in endpoints {
                    let container = host.containers.get(endpoint.container.as_ref()?)?;
                    let id = endpoint.id.to_string();
                    let draining = stage && host.endpoints.get(&id).is_none_or(|known| known.draining);
                    host.endpoints.insert(id, EndpointFact { draining, ..registered(endpoint, container) });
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
            Command::IngressFiles(IngressFiles { put, delete, .. }) => {
                host.files.extend(put.into_iter().map(|(name, content)| (name.to_string(), content.0)));
                host.files.retain(|name, _| delete.iter().all(|gone| gone.as_str() != name));
                let files = host.files.iter().map(|(name, content)| (name, Fingerprint::of(content)));
                return Some(json!({"files": BTreeMap::from_iter(files)}));
            }
            Command::HostStats(_) => return Some(host.resources()),
            Command::HostHistory(_) => {
                let samples = || vec![Sample { at: 15, cpu_millis: 100, memory_bytes: 1000, disk_bytes: 0 }];
                let containers = host.containers.keys().map(|name| (name.clone(), samples())).collect();
                return Some(json!(History { step_seconds: 15, host: samples(), containers }));
            }
            Command::HostInfo(_) => {
                let rest = json!({"id": id, "hostname": "", "os": "", "kernel": "", "architecture": "amd64", "cpus": 2,
                    "memory_bytes": 1, "unix_time_ms": 0, "fences": {}});
                return Some(super::harness::merged(json!(host.fact())["body"].take(), &rest));
            }
            Command::MeshWait(_) | Command::MeshEvict(_) | Command::HostRenew(_) => {}
            other if other.verb().starts_with(['i', 'b']) => {
                return host.run_image_command(other, self.pushes);
            }
            other => match host.run_container_command(other)? {
                Value::Null => {}
                reply => return Some(reply),
            },
        }
        let position =
            Position { origin: id.clone(), incarnation: Incarnation { counter: 1, random: 1 }, seq: version };
        Some(json!(Written { output: String::new(), position }))
    }

    /// Of every service alike.
    fn discover(&self, via: &HostId, command: &Command) -> Value {
        let hosted = self.hosts.iter().flat_map(|(id, host)| {
            let host_alive = id == via || host.is_alive && self.hosts[via].is_alive;
            host.endpoints.values().map(move |it| HostedEndpoint {
                host_id: id.clone(),
                host_alive,
                endpoint: it.clone(),
            })
        });
        if matches!(command, Command::ServicesEndpoints(_)) {
            return json!(Vec::from_iter(hosted));
        }
        let given = hosted.filter(|it| it.host_alive && it.endpoint.is_serving());
        json!({"status": "NOERROR", "records": Vec::from_iter(given.map(|it| it.endpoint.address))})
    }

    /// A host that is not alive to the others hears only itself.
    fn snapshot(&self, via: &HostId, version: u64) -> WatchPage {
        let changes = self.hosts.iter().flat_map(|(id, host)| {
            let containers = host.containers.values().cloned().map(Fact::Container);
            let facts =
                containers.chain(host.endpoints.values().cloned().map(Fact::Endpoint)).chain([host.fact()]);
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
            lag: self.hosts[via].lag,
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
        backing_off: false,
        health: if request.health_check.is_some() { Health::Starting } else { Health::Unchecked },
        health_detail: None,
        labels: request.labels.clone(),
    }
}

fn start(fact: &mut ContainerFact, request: &ContainersCreate) {
    fact.state = ContainerState::Running;
    if let Some(script) = request.entrypoint.as_ref().and_then(|words| words.last()) {
        if let Some(code) = script.rsplit(' ').next().and_then(|word| word.parse().ok()) {
            (fact.state, fact.exit_code) = (ContainerState::Exited, Some(code));
        }
        return;
    }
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
