//! What is known of one cluster's hosts, from the store, from Flux and from one replica of the mesh.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use coolmesh_schema::{
    envelope::Stream,
    facts::{ContainerFact, MemberState, Resources},
    names::HostId,
    primitives::{BuildsRun, ContainersCreate, Primitive},
};

use super::{
    absence::Absences,
    replica::{HostFacts, Replica},
};
use crate::{
    model::{Architecture, Placement},
    store::Server,
    timing::Timing,
    types::{Duty, MeshState, Standing},
};

pub struct View {
    /// Those that have joined. Hosts that are not among them are never commanded.
    pub servers: BTreeMap<HostId, Server>,
    /// The host whose replica the facts come from.
    pub via: Option<HostId>,
    pub replica: Replica,
    /// While the mesh is parted: a replica of each other side that Flux reaches.
    pub(super) far: BTreeMap<HostId, Replica>,
    /// The hosts that are down in the mesh and have a stream, each with how many others it hears. One that
    /// has lost power keeps its stream for a while, and has `None` here, since it does not answer.
    pub(super) probed: BTreeMap<HostId, Option<usize>>,
    pub(super) absences: Absences,
    /// This node leads, and so knows what hosts have been given.
    pub(super) is_led: bool,
    /// The revision of the intent that hosts are being given.
    pub revision: i64,
    pub(super) applied: BTreeMap<(HostId, Part), Applied>,
    streams: BTreeMap<HostId, Stream>,
    /// Since when Flux has answered.
    flux_since: Option<Instant>,
    /// When each host's stream last came or went.
    stream_changed: BTreeMap<HostId, Instant>,
    reconnect: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// Connected to Flux, and alive in the mesh.
    Reachable,
    /// Probably reachable in a moment, so nothing is decided without it. It holds what is lacking.
    Expected(&'static str),
    Away,
}

/// The parts of a host's configuration. Each is applied by itself, as the ingress can be slow to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    Firewall,
    Ingress,
    /// With certificates and challenges.
    Routes,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Firewall, Self::Ingress, Self::Routes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Firewall => "firewall rules",
            Self::Ingress => "ingress configuration",
            Self::Routes => "routes",
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Applied {
    pub revision: i64,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

impl View {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            servers: BTreeMap::new(),
            via: None,
            replica: Replica::default(),
            far: BTreeMap::new(),
            probed: BTreeMap::new(),
            absences: Absences::new(timing.grace),
            is_led: false,
            revision: 0,
            applied: BTreeMap::new(),
            streams: BTreeMap::new(),
            flux_since: None,
            stream_changed: BTreeMap::new(),
            reconnect: timing.reconnect,
        }
    }

    pub fn name<'a>(&'a self, host: &'a HostId) -> &'a str {
        self.servers.get(host).map_or(host.as_str(), Server::name)
    }

    pub fn is_flux_up(&self) -> bool {
        self.flux_since.is_some()
    }

    pub fn connected(&self) -> impl Iterator<Item = &HostId> {
        self.streams.keys()
    }

    pub fn is_connected(&self, host: &HostId) -> bool {
        self.streams.contains_key(host)
    }

    pub fn offers<P: Primitive>(&self, host: &HostId) -> bool {
        self.streams.get(host).is_some_and(|stream| stream.caps.iter().any(|verb| verb == P::VERB))
    }

    pub fn runs_containers(&self, host: &HostId) -> bool {
        self.offers::<ContainersCreate>(host)
    }

    pub fn is_usable(&self, host: &HostId) -> bool {
        self.presence(host) == Presence::Reachable && self.runs_containers(host)
    }

    pub fn mesh_state(&self, host: &HostId) -> MeshState {
        match self.replica.members.get(host).filter(|_| self.via.is_some()).map(|member| member.state) {
            Some(MemberState::Alive) => MeshState::Alive,
            Some(MemberState::Down) => MeshState::Down,
            Some(MemberState::Left) => MeshState::Left,
            None => MeshState::Unknown,
        }
    }

    pub fn presence(&self, host: &HostId) -> Presence {
        let Some(flux_since) = self.flux_since else { return Presence::Expected("Flux does not answer") };
        let is_recent = self.stream_changed.get(host).unwrap_or(&flux_since).elapsed() < self.reconnect;
        match (self.is_connected(host), self.mesh_state(host)) {
            (true, MeshState::Alive) => Presence::Reachable,
            (true, _) if self.via.is_none() => Presence::Expected("no replica of the mesh has answered"),
            (true, MeshState::Unknown) if is_recent => Presence::Expected("it has yet to appear in the mesh"),
            (false, MeshState::Alive | MeshState::Unknown)
                if is_recent && self.servers.contains_key(host) =>
            {
                Presence::Expected("it is not connected")
            }
            _ => Presence::Away,
        }
    }

    /// Whether it has been down in the mesh for a whole grace period.
    pub fn has_waited_for(&self, host: &HostId) -> bool {
        self.mesh_state(host) != MeshState::Alive
            && self.via.is_some()
            && self.absences.is_overdue(host, Instant::now())
    }

    pub fn standing(&self, host: &HostId) -> Standing {
        match self.probed.get(host) {
            _ if self.mesh_state(host) == MeshState::Alive => Standing::Present,
            _ if self.absences.is_paused(host) => Standing::Paused,
            Some(Some(1..)) => Standing::Parted,
            _ if !self.has_waited_for(host) => Standing::Missing,
            Some(Some(0)) => Standing::Degraded,
            None if self.is_connected(host) => Standing::Missing,
            _ => Standing::Lost,
        }
    }

    /// Whether Flux has long had no stream from any host, so that nobody is left to give a verdict.
    pub fn is_deserted(&self) -> bool {
        let last = self.flux_since.map(|since| self.stream_changed.values().fold(since, |a, b| a.max(*b)));
        self.streams.is_empty() && last.is_some_and(|last| last.elapsed() > self.reconnect * 6)
    }

    /// A replica that hears the host, if any that is followed does.
    pub fn witness(&self, host: &HostId) -> Option<&Replica> {
        self.via.iter().map(|_| &self.replica).chain(self.far.values()).find(|replica| replica.hears(host))
    }

    /// Which part of the mesh it is in: 0 with the replica that is followed, and from 1 for the others.
    pub fn side(&self, host: &HostId) -> Option<usize> {
        let near = self.via.as_ref().map(|_| &self.replica);
        near.into_iter().chain(self.far.values()).position(|replica| replica.hears(host))
    }

    /// Whether a request is worth sending. One that has lost power keeps its stream for a while.
    pub fn answers(&self, host: &HostId) -> bool {
        let is_silent =
            self.mesh_state(host) == MeshState::Down && self.probed.get(host).is_none_or(Option::is_none);
        self.is_connected(host) && !is_silent
    }

    /// The freshest that are known of the host.
    pub fn facts(&self, host: &HostId) -> Option<&HostFacts> {
        self.witness(host).unwrap_or(&self.replica).facts.get(host)
    }

    /// Whether it has the present configuration, and why that could not be applied.
    pub fn configuration(&self, server: &Server) -> (bool, Option<String>) {
        let is_connected = self.is_connected(&server.uuid);
        if !self.is_led {
            return (is_connected && server.is_configured, server.configuration_error.clone());
        }
        let applied = Part::ALL.map(|part| self.applied(&server.uuid, part));
        let is_done =
            is_connected && applied.iter().all(|part| part.revision >= self.revision && part.error.is_none());
        (is_done, applied.into_iter().find_map(|part| part.error))
    }

    /// The reachable hosts, or else the one that is still expected.
    pub fn reachable(&self) -> Result<BTreeSet<HostId>, String> {
        if !self.is_flux_up() {
            return Err("Flux does not answer".into());
        }
        let judge = |host: &HostId| match self.presence(host) {
            Presence::Reachable => Some(Ok(host.clone())),
            Presence::Expected(why) => Some(Err(format!("{}: {why}", self.name(host)))),
            Presence::Away => None,
        };
        self.servers.keys().filter_map(judge).collect()
    }

    pub fn container(&self, replica: &Placement) -> Option<&ContainerFact> {
        self.facts(&replica.host)?.containers.get(replica.container.as_str())
    }

    pub fn resources(&self, host: &HostId) -> Option<&Resources> {
        self.facts(host)?.host.as_ref()?.resources.as_ref()
    }

    pub fn architecture(&self, host: &HostId) -> Option<Architecture> {
        self.resources(host)?.architecture.parse().ok()
    }

    /// Those that can build now, each with what it builds for.
    pub fn builders(&self) -> impl Iterator<Item = (&HostId, Architecture)> {
        let open =
            self.servers.values().filter(|server| server.duty == Duty::Open).map(|server| &server.uuid);
        let hosts = open.filter(|host| self.is_usable(host) && self.offers::<BuildsRun>(host));
        hosts.filter_map(|host| Some((host, self.architecture(host)?)))
    }

    /// Fails, with the host that is behind, until every reachable one has these parts as of `revision`.
    pub fn require_applied(&self, revision: i64, parts: &[Part]) -> Result<(), String> {
        for host in self.reachable()?.iter().filter(|host| self.runs_containers(host)) {
            for &part in parts {
                let applied = self.applied(host, part);
                if applied.revision < revision {
                    let why = applied.error.map(|error| format!(": {error}")).unwrap_or_default();
                    return Err(format!("{} has not applied the {}{why}", self.name(host), part.name()));
                }
            }
        }
        Ok(())
    }

    pub fn applied(&self, host: &HostId, part: Part) -> Applied {
        self.applied.get(&(host.clone(), part)).cloned().unwrap_or_default()
    }

    /// `streams` are those of every cluster, or `None` when Flux does not answer. Says if anything changed.
    pub(super) fn set_hosts(
        &mut self,
        servers: &[Server],
        streams: Option<&BTreeMap<HostId, Stream>>,
    ) -> bool {
        let servers: BTreeMap<_, _> =
            servers.iter().map(|server| (server.uuid.clone(), server.clone())).collect();
        let own = servers.keys().filter_map(|host| Some((host.clone(), streams?.get(host)?.clone())));
        let own: BTreeMap<_, _> = own.collect();
        if (&servers, &own, streams.is_some()) == (&self.servers, &self.streams, self.is_flux_up()) {
            return false;
        }
        let now = Instant::now();
        for host in servers.keys() {
            if own.contains_key(host) != self.is_connected(host) || !self.servers.contains_key(host) {
                self.stream_changed.insert(host.clone(), now);
            }
        }
        self.stream_changed.retain(|host, _| streams.is_some() && servers.contains_key(host));
        self.flux_since = streams.and(self.flux_since.or(Some(now)));
        // A host may come back as anything, so what it was given is forgotten with its stream.
        self.applied.retain(|(host, _), _| own.contains_key(host));
        (self.servers, self.streams) = (servers, own);
        true
    }

    /// Takes note of who is down. It is called as time passes, too.
    pub(super) fn note_absences(&mut self) {
        let now = Instant::now();
        if self.via.is_none() {
            return self.absences.observe_nothing(now);
        }
        let is_down = |host| self.presence(host) == Presence::Away && !self.replica.hears(host);
        let hosts: Vec<_> =
            self.servers.iter().map(|(host, server)| (host, &server.region, is_down(host))).collect();
        self.absences.observe(&hosts, now);
    }
}
