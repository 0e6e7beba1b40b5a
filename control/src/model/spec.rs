//! What an application is asked to run. A release freezes a copy.

use std::{collections::BTreeMap, num::NonZeroU16, str::FromStr, time::Duration};

use coolmesh_schema::{
    checked_string,
    names::{ContainerName, EndpointId, HostId},
    primitives::{ContainersCreate, HealthCheck, ProbePath},
};
use serde::{Deserialize, Serialize};

use super::{
    Architecture, Build, Life, Limits, Mount, MountName, PublishedPort, ReleaseEnv, Routing, Scale, Script,
    Source, Stacked,
};

/// Stored as JSON, so a new field needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub source: Source,
    pub command: Vec<String>,
    /// The first is the service's.
    pub ports: Vec<NonZeroU16>,
    pub published: Vec<PublishedPort>,
    pub routing: Routing,
    pub volumes: Vec<Mount>,
    pub limits: Limits,
    pub scale: Scale,
    pub strategy: Strategy,
    /// The one server that may run it.
    pub server: Option<HostId>,
    /// A server must have them all.
    pub server_labels: Labels,
    pub architecture: Option<Architecture>,
    pub probe: Probe,
    pub health_deadline_secs: u32,
    pub stop_grace_secs: u32,
    pub pre_deployment: Option<Script>,
    pub post_deployment: Option<Script>,
    /// For each of those two.
    pub command_timeout_secs: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stacked: Option<Stacked>,
}

/// When in a deployment a user's command runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Pre,
    Post,
}

impl Hook {
    pub fn name(self) -> &'static str {
        if self == Self::Pre { "pre" } else { "post" }
    }
}

/// How a release takes the place of the one that serves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// A quarter of the replicas at a time.
    Rolling,
    /// Every new replica is healthy before any takes traffic.
    BlueGreen,
    /// Every old replica stops before any new one starts.
    StopFirst,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rolling => "rolling",
            Self::BlueGreen => "blue_green",
            Self::StopFirst => "stop_first",
        }
    }

    /// How many of so many replicas are swapped at once.
    pub fn batch_size(self, replicas: usize) -> usize {
        if self == Self::Rolling { replicas.div_ceil(4) } else { replicas }
    }
}

impl FromStr for Strategy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.to_ascii_lowercase().replace('-', "_");
        let found =
            [Self::Rolling, Self::BlueGreen, Self::StopFirst].into_iter().find(|it| it.name() == name);
        found.ok_or("give rolling, blue_green or stop_first")
    }
}

pub type Labels = BTreeMap<Label, Label>;

checked_string!(
    /// The key or the value of a server's label.
    Label,
    "label",
    "use 1 to 63 letters, digits, '.', '_', '/' or '-'",
    |text| (1..=63).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._/-".contains(&b))
);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub enabled: bool,
    pub path: Option<ProbePath>,
    pub port: Option<NonZeroU16>,
    /// Run in the container, instead of probing a port.
    pub command: Option<Script>,
    pub interval_secs: u32,
    pub timeout_secs: u32,
    pub retries: u32,
}

/// What a [`Probe`] comes to.
#[derive(Clone, Copy)]
pub enum Check<'a> {
    Tcp(NonZeroU16),
    Http(NonZeroU16, &'a ProbePath),
    /// A stack's service has it among its sealed settings.
    Command(Option<&'a Script>),
}

impl Spec {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            command: Vec::new(),
            ports: Vec::new(),
            published: Vec::new(),
            routing: Routing::default(),
            volumes: Vec::new(),
            limits: Limits::default(),
            scale: Scale::Anywhere(1),
            strategy: Strategy::Rolling,
            server: None,
            server_labels: Labels::new(),
            architecture: None,
            probe: Probe {
                enabled: true,
                path: None,
                port: None,
                command: None,
                interval_secs: 2,
                timeout_secs: 2,
                retries: 3,
            },
            health_deadline_secs: 60,
            stop_grace_secs: 10,
            pre_deployment: None,
            post_deployment: None,
            command_timeout_secs: 600,
            stacked: None,
        }
    }

    /// The name of the field at fault, and why.
    pub fn validate(&self) -> Result<(), (&'static str, String)> {
        fn any_two<T>(items: &[T], clash: impl Fn(&T, &T) -> bool) -> bool {
            items.iter().enumerate().any(|(index, a)| items[..index].iter().any(|b| clash(a, b)))
        }
        let (name, problem) = if self.ports.is_empty() && !self.routing.routes.is_empty() {
            ("ports_exposes", "an application with a domain needs a port")
        } else if self.probe.enabled && self.probe.path.is_some() && self.check().is_none() {
            ("health_check_path", "a probe needs a port, in ports_exposes or health_check_port")
        } else if any_two(&self.published, PublishedPort::clashes_with) {
            ("ports_mappings", "a server's port is given twice")
        } else if any_two(&self.volumes, |a, b| {
            a.name == b.name && self.stacked.is_none() || a.path == b.path
        }) {
            ("volumes", "a name or a path is given twice")
        } else if self.is_exclusive() && self.strategy == Strategy::BlueGreen {
            ("strategy", "blue_green runs two releases at once, which a volume or a published port forbids")
        } else {
            return self.routing.check();
        };
        Err((name, problem.into()))
    }

    /// Every text of the user's that is run as a command. Only who may deploy may change one.
    pub fn commands(&self) -> Vec<Option<&str>> {
        let build = self.source.build();
        let of_build = build.map_or([&None; 3], Build::commands);
        let scripts =
            [&self.pre_deployment, &self.post_deployment, &self.probe.command].into_iter().chain(of_build);
        let scripts = scripts.map(|script| script.as_ref().map(Script::as_str));
        scripts
            .chain([build.and_then(|it| it.dockerfile.as_deref())])
            .chain(self.command.iter().map(|word| Some(&**word)))
            .collect()
    }

    pub fn port(&self) -> Option<NonZeroU16> {
        self.ports.first().copied()
    }

    pub fn check(&self) -> Option<Check<'_>> {
        let probe = Some(&self.probe).filter(|probe| probe.enabled)?;
        if probe.command.is_some() || self.stacked.as_ref().is_some_and(|it| it.has_health_command) {
            return Some(Check::Command(probe.command.as_ref()));
        }
        let port = probe.port.or(self.port())?;
        Some(probe.path.as_ref().map_or(Check::Tcp(port), |path| Check::Http(port, path)))
    }

    /// Gives a container what a replica has and a one-off command has not.
    pub fn equip(&self, env: &ReleaseEnv, request: &mut ContainersCreate) {
        let sealed = env.container.as_deref();
        request.entrypoint = sealed.and_then(|it| it.entrypoint.clone());
        request.command = sealed.map_or(&self.command, |it| &it.command).clone();
        request.restart_policy = self.life().restart_policy();
        request.health_check = self.health_check(sealed.map_or(&[], |it| &it.health_command));
        request.ports = self.published.iter().map(PublishedPort::mapping).collect();
    }

    pub fn life(&self) -> Life {
        self.stacked.as_ref().map_or(Life::Lasting, |it| it.life)
    }

    /// The port that its endpoints carry. A stack's service has a name even if it names no port.
    pub fn endpoint_port(&self) -> Option<NonZeroU16> {
        const DISCARD: u16 = 9;
        match &self.stacked {
            Some(it) if it.is_on_host_network || it.life == Life::Job => None,
            Some(_) => self.port().or(NonZeroU16::new(DISCARD)),
            None => self.port(),
        }
    }

    /// The volumes that its server must have, whether or not it mounts them. One may come twice.
    pub fn data(&self) -> impl Iterator<Item = &MountName> {
        self.volumes.iter().map(|mount| &mount.name).chain(self.stacked.iter().flat_map(|it| &it.data))
    }

    pub fn has_data(&self) -> bool {
        self.data().next().is_some()
    }

    /// As in Compose, a service's replicas share its volumes, where an application's each have their own.
    pub fn shares_data(&self) -> bool {
        self.stacked.is_some() && self.has_data()
    }

    /// Whether a host has room for only one of its replicas.
    pub fn is_solitary(&self) -> bool {
        !self.published.is_empty() || self.is_on_host_network() || self.has_data() && !self.shares_data()
    }

    fn is_on_host_network(&self) -> bool {
        self.stacked.as_ref().is_some_and(|it| it.is_on_host_network)
    }

    fn health_check(&self, sealed: &[String]) -> Option<HealthCheck> {
        let probe = &self.probe;
        let (port, path, command) = match self.check()? {
            Check::Tcp(port) => (Some(port), None, Vec::new()),
            Check::Http(port, path) => (Some(port), Some(path.clone()), Vec::new()),
            Check::Command(script) => (None, None, script.map_or_else(|| sealed.into(), Script::arguments)),
        };
        Some(HealthCheck {
            port,
            path,
            command,
            interval_ms: probe.interval_secs * 1000,
            timeout_ms: probe.timeout_secs * 1000,
            retries: probe.retries,
        })
    }

    pub fn health_deadline(&self) -> Duration {
        Duration::from_secs(self.health_deadline_secs.into())
    }

    pub fn stop_grace(&self) -> Duration {
        Duration::from_secs(self.stop_grace_secs.into())
    }

    /// Whether its replicas hold a volume or a port on their hosts, which two releases cannot have at once.
    pub fn is_exclusive(&self) -> bool {
        self.clashes_with(self)
    }

    /// Whether a replica of each, of one application, cannot run on one host together.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.data().any(|own| other.data().any(|theirs| own == theirs))
            || self.is_on_host_network() && other.is_on_host_network()
            || self.published.iter().any(|own| other.published.iter().any(|theirs| own.clashes_with(theirs)))
    }

    pub fn with_scale(&self, scale: &Scale) -> Self {
        Self { scale: scale.clone(), ..self.clone() }
    }

    /// Coolify's `ports_exposes`.
    pub fn ports_text(&self) -> String {
        self.ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    pub fn hook(&self, hook: Hook) -> Option<&Script> {
        if hook == Hook::Pre { &self.pre_deployment } else { &self.post_deployment }.as_ref()
    }

    pub fn command_timeout(&self) -> Duration {
        Duration::from_secs(self.command_timeout_secs.into())
    }
}

/// One replica of a deployment.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placement {
    pub host: HostId,
    pub container: ContainerName,
}

impl Placement {
    pub fn endpoint(&self) -> EndpointId {
        self.container.as_str().parse().expect("every container name is an endpoint id")
    }
}
