use std::{collections::BTreeMap, fmt, net::Ipv4Addr, num::NonZeroU16};

use serde::{Deserialize, Serialize};

use super::{FieldError, Validate, require};
use crate::{
    checked_string,
    image::ImageRef,
    names::{ContainerName, Namespace},
    secret::Secret,
};

/// Labels that start with this are coold's own.
pub const AGENT_LABEL_PREFIX: &str = "io.coolmesh.agent.";
/// Labels are replicated to every host, so their total size is bounded.
pub const MAX_LABEL_BYTES: usize = 4096;
/// The kernel's limit on one `KEY=value` or argument, less its terminator.
pub const MAX_ENV_BYTES: usize = 128 * 1024 - 1;

/// Makes a container on the host's bridge, without starting it. Repeating it with the same fields
/// finds the first container; the same name with other fields is a conflict.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersCreate {
    pub name: ContainerName,
    pub image: ImageRef,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// At most one, `coolify-<namespace>-mesh`. With none, the container is in no namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortMapping>,
    /// By default, the bridge's gateway.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<Ipv4Addr>,
    /// By default, the namespace's zone and then the host's own list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns_search: Vec<SearchDomain>,
    #[serde(default)]
    pub restart_policy: RestartPolicy,
    /// Every host can read these: no secrets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health_check: Option<HealthCheck>,
    // The rest are read so that they can be refused: ignoring one would run something else than was asked for.
    #[serde(default, skip_serializing)]
    volumes: Vec<String>,
    #[serde(default, skip_serializing)]
    privileged: bool,
    #[serde(default, skip_serializing)]
    capabilities: Vec<String>,
    #[serde(default, skip_serializing)]
    network_mode: String,
}

impl ContainersCreate {
    pub fn new(name: ContainerName, image: ImageRef) -> Self {
        Self {
            name,
            image,
            command: Vec::new(),
            env: Vec::new(),
            networks: Vec::new(),
            ports: Vec::new(),
            dns: Vec::new(),
            dns_search: Vec::new(),
            restart_policy: RestartPolicy::No,
            labels: BTreeMap::new(),
            health_check: None,
            volumes: Vec::new(),
            privileged: false,
            capabilities: Vec::new(),
            network_mode: String::new(),
        }
    }

    pub fn namespace(&self) -> Option<Namespace> {
        Namespace::from_network_name(self.networks.first()?)
    }
}

impl Validate for ContainersCreate {
    fn validate(&self) -> Result<(), FieldError> {
        require(
            self.name != ContainerName::ingress(),
            "name",
            "this name is the ingress's; use ingress.apply",
        )?;
        require(!self.privileged, "privileged", "privileged containers are refused")?;
        require(self.capabilities.is_empty(), "capabilities", "added capabilities are refused")?;
        require(matches!(&*self.network_mode, "" | "bridge"), "network_mode", "only the bridge is allowed")?;
        require(self.volumes.is_empty(), "volumes", "volumes and host paths are refused")?;
        require(
            self.networks.len() == usize::from(self.namespace().is_some()),
            "networks",
            "give at most one network, named coolify-<namespace>-mesh",
        )?;
        require(
            !self.command.iter().any(|word| word.contains('\0')),
            "command",
            "an argument cannot hold NUL",
        )?;
        require(
            !self.labels.keys().any(|key| key.is_empty() || key.starts_with(AGENT_LABEL_PREFIX)),
            "labels",
            &format!("a key cannot be empty or start with {AGENT_LABEL_PREFIX}"),
        )?;
        require(
            self.labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= MAX_LABEL_BYTES,
            "labels",
            &format!("keys and values together may take {MAX_LABEL_BYTES} bytes"),
        )?;
        self.health_check.as_ref().map_or(Ok(()), |check| check.validate_as("health_check"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Created {
    pub id: String,
}

/// `KEY=value`. The value is opaque, and may be a secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Secret", into = "Secret")]
pub struct EnvVar {
    key: String,
    value: Secret,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidEnvVar {
    #[error("a variable is written KEY=value, with a key that has no white space or control character")]
    Key,
    #[error("the value of {0} holds a NUL byte, which no process can be given")]
    Nul(String),
    #[error("a variable may take {MAX_ENV_BYTES} bytes")]
    TooLong,
}

impl EnvVar {
    pub fn new(key: &str, value: &str) -> Result<Self, InvalidEnvVar> {
        if key.len() + 1 + value.len() > MAX_ENV_BYTES {
            Err(InvalidEnvVar::TooLong)
        } else if key.is_empty() || key.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
            Err(InvalidEnvVar::Key)
        } else if value.contains('\0') {
            Err(InvalidEnvVar::Nul(key.into()))
        } else {
            Ok(Self { key: key.into(), value: value.to_owned().into() })
        }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn value(&self) -> &str {
        self.value.expose()
    }
}

impl TryFrom<Secret> for EnvVar {
    type Error = InvalidEnvVar;

    fn try_from(text: Secret) -> Result<Self, InvalidEnvVar> {
        let (key, value) = text.expose().split_once('=').ok_or(InvalidEnvVar::Key)?;
        Self::new(key, value)
    }
}

impl From<EnvVar> for Secret {
    fn from(var: EnvVar) -> Self {
        format!("{}={}", var.key, var.value.expose()).into()
    }
}

impl fmt::Debug for EnvVar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.key, self.value)
    }
}

checked_string!(
    /// An entry of a container's DNS search list.
    SearchDomain,
    "search domain",
    "use 1 to 253 letters, digits, '.', '_' or '-'",
    |text| (1..=253).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
);
checked_string!(
    /// A host's IPv4 address, or empty for all of them.
    HostIp,
    "host address",
    "give an IPv4 address, or nothing for all",
    |text| text.is_empty() || text.parse::<Ipv4Addr>().is_ok()
);
checked_string!(
    /// The path and query of an HTTP probe.
    ProbePath,
    "probe path",
    "start with '/', and use at most 1,024 visible ASCII characters",
    |text| text.starts_with('/') && text.len() <= 1024 && text.bytes().all(|b| b.is_ascii_graphic())
);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortMapping {
    pub host_ip: HostIp,
    pub host_port: NonZeroU16,
    pub container_port: NonZeroU16,
    pub protocol: PortProtocol,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortProtocol {
    #[serde(alias = "")]
    Tcp,
    Udp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RestartPolicy {
    #[default]
    #[serde(alias = "")]
    No,
    OnFailure,
    Always,
    UnlessStopped,
}

/// A probe that coold runs from the host. Until it first passes, it runs as often as it can.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthCheck {
    pub port: NonZeroU16,
    /// With a path, a `GET` must answer 2xx or 3xx. Without one, a TCP connection must open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<ProbePath>,
    #[serde(default = "HealthCheck::default_interval_ms")]
    pub interval_ms: u32,
    #[serde(default = "HealthCheck::default_timeout_ms")]
    pub timeout_ms: u32,
    /// How many failures in a row make a healthy target unhealthy.
    #[serde(default = "HealthCheck::default_retries")]
    pub retries: u32,
}

impl HealthCheck {
    /// A TCP probe with the default timing.
    pub fn tcp(port: NonZeroU16) -> Self {
        Self {
            port,
            path: None,
            interval_ms: Self::default_interval_ms(),
            timeout_ms: Self::default_timeout_ms(),
            retries: Self::default_retries(),
        }
    }

    fn default_interval_ms() -> u32 {
        2000
    }

    fn default_timeout_ms() -> u32 {
        2000
    }

    fn default_retries() -> u32 {
        3
    }

    pub(super) fn validate_as(&self, field: &str) -> Result<(), FieldError> {
        let in_range = |ms| (100..=3_600_000).contains(&ms);
        require(in_range(self.interval_ms), field, "interval_ms must be from 100 to 3,600,000")?;
        require(in_range(self.timeout_ms), field, "timeout_ms must be from 100 to 3,600,000")?;
        require(self.retries > 0, field, "retries must be at least 1")
    }
}

/// Starts a container, unless it is running.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersStart {
    pub id: ContainerName,
}

/// Sends SIGTERM, and SIGKILL after the timeout, unless the container has stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersStop {
    pub id: ContainerName,
    /// 0 is Podman's default, 10 seconds.
    #[serde(default)]
    pub timeout_seconds: u32,
}

/// Removes a container with its endpoints. A running one needs `force`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersDelete {
    pub id: ContainerName,
    #[serde(default)]
    pub force: bool,
}

/// Gives Podman's own description of a container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersInspect {
    pub id: ContainerName,
}

/// Lists the containers that coold made, stopped ones included.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersList {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerSummary {
    pub id: String,
    pub name: ContainerName,
    pub image: String,
    pub state: crate::facts::ContainerState,
    pub networks: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

/// Gives the end of a container's output, at most [`MAX_LOG_BYTES`] of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersLogs {
    pub id: ContainerName,
    /// How many lines; 0 is all.
    #[serde(default)]
    pub tail: u32,
    #[serde(default = "yes")]
    pub stdout: bool,
    #[serde(default)]
    pub stderr: bool,
    #[serde(default)]
    pub timestamps: bool,
}

pub const MAX_LOG_BYTES: usize = 4 << 20;

fn yes() -> bool {
    true
}

impl Validate for ContainersLogs {
    fn validate(&self) -> Result<(), FieldError> {
        require(self.stdout || self.stderr, "stdout", "ask for stdout, stderr or both")
    }
}

impl Validate for ContainersStart {}
impl Validate for ContainersStop {}
impl Validate for ContainersDelete {}
impl Validate for ContainersInspect {}
impl Validate for ContainersList {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersRestart {
    pub id: ContainerName,
    #[serde(default)]
    pub timeout_seconds: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersExec {
    pub id: ContainerName,
    pub command: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executed {
    pub exit_code: i32,
    pub output: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersHealthcheckRun {
    pub id: ContainerName,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checked {
    pub output: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostContainers {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerUsage {
    pub id: String,
    pub name: ContainerName,
}

impl Validate for ContainersRestart {}
impl Validate for ContainersExec {}
impl Validate for ContainersHealthcheckRun {}
impl Validate for HostContainers {}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::primitives::{Command, tests::parse};

    fn create(extra: Value) -> Result<Command, String> {
        let mut command = json!({"type": "containers.create", "name": "web", "image": "nginx"});
        command.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        parse(command)
    }

    #[test]
    fn unknown_fields_are_ignored_but_ways_out_of_the_container_are_refused() {
        assert!(create(json!({"colour": "blue", "privileged": false, "capabilities": []})).is_ok());
        for (field, value) in [
            ("privileged", json!(true)),
            ("capabilities", json!(["SYS_ADMIN"])),
            ("network_mode", json!("host")),
            ("networks", json!(["host"])),
            ("volumes", json!(["/:/host"])),
            ("labels", json!({"io.coolmesh.agent.address": "10.210.0.9"})),
            ("name", json!("coolify-v5-caddy")),
        ] {
            let error = create(json!({field: value})).unwrap_err();
            assert!(error.starts_with(&format!("containers.create: {field}")), "{error}");
        }
    }

    #[test]
    fn a_variable_keeps_its_bytes_and_hides_its_value() {
        let Ok(Command::ContainersCreate(read)) = create(json!({"env": ["KEY=pw$rest=\n日本"]})) else {
            panic!()
        };
        assert_eq!((read.env[0].key(), read.env[0].value()), ("KEY", "pw$rest=\n日本"));
        assert!(!format!("{read:?}").contains("pw$rest"));
        for bad in ["KEY=canary\0", "canary", "=canary"] {
            assert!(!create(json!({"env": [bad]})).unwrap_err().contains("canary"));
        }
    }
}
