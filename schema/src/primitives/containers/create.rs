use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    ops::RangeInclusive,
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{
    Capability, ContainerPath, Device, EnvVar, FieldError, HealthCheck, InlineFile, NamespaceMode,
    PortMapping, Tuning, Validate, VolumeMount, require, validate_arguments,
};
use crate::{
    checked_string,
    envelope::MAX_DISPATCH_BYTES,
    image::ImageRef,
    names::{ContainerName, Namespace, is_word},
};

/// Labels that start with this are coold's own.
pub const AGENT_LABEL_PREFIX: &str = "io.coolmesh.agent.";
/// Labels are replicated to every host, so their total size is bounded.
pub const MAX_LABEL_BYTES: usize = 4096;
/// Of all of a container's inline files together.
pub const MAX_FILE_BYTES: usize = 1 << 20;
/// It leaves room for the envelope.
const MAX_JSON_BYTES: usize = MAX_DISPATCH_BYTES - (16 << 10);
/// Of ports, of mounts, of files, of devices and of capabilities.
const MAX_ENTRIES: usize = 256;
const LOG_FILE_BYTES: RangeInclusive<u64> = 64 << 10..=16 << 30;

/// Makes a container on the host's bridge, without starting it. Repeating it with the same fields
/// finds the first container; the same name with other fields is a conflict.
///
/// The host compares a hash of this type's JSON, so a new field must be left out at its default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersCreate {
    pub name: ContainerName,
    pub image: ImageRef,
    /// Replaces the image's, and an empty one removes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entrypoint: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Vec<EnvVar>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<User>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub working_dir: Option<ContainerPath>,
    /// At most one, `coolify-<namespace>-mesh`. With none, the container is in no namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub networks: Vec<String>,
    /// They make no DNS records: a service does that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network_aliases: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortMapping>,
    /// By default, the bridge's gateway.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns: Vec<Ipv4Addr>,
    /// By default, the namespace's zone and then the host's own list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns_search: Vec<SearchDomain>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: Vec<VolumeMount>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<InlineFile>,
    #[serde(default)]
    pub restart_policy: RestartPolicy,
    /// Every host can read these: no secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_check: Option<HealthCheck>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// When the log reaches this size, it starts again. By default, 32 MiB.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_log_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub privileged: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: Vec<Capability>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<Device>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub network_mode: NamespaceMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid_mode: NamespaceMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ipc_mode: NamespaceMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uts_mode: NamespaceMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tuning: Tuning,
}

pub(in crate::primitives) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl ContainersCreate {
    pub fn new(name: ContainerName, image: ImageRef) -> Self {
        serde_json::from_value(serde_json::json!({"name": name, "image": image}))
            .expect("every other field has a default")
    }

    pub fn namespace(&self) -> Option<Namespace> {
        Namespace::from_network_name(self.networks.first()?)
    }

    /// What Flux or a host would find wrong with it, apart from what the host denies.
    pub fn check(&self) -> Result<(), FieldError> {
        self.validate()?;
        let fits = serde_json::to_vec(self).is_ok_and(|json| json.len() <= MAX_JSON_BYTES);
        require(
            fits,
            "env",
            &format!("with the files and the rest it may take {MAX_JSON_BYTES} bytes as JSON"),
        )
    }

    /// The network `host` is another way to write that mode.
    pub fn network(&self) -> NamespaceMode {
        let names_host = self.networks.iter().any(|name| name == "host");
        if names_host && self.network_mode.is_own() { NamespaceMode::Host } else { self.network_mode }
    }

    fn validate_sizes(&self) -> Result<(), FieldError> {
        let counts = [
            ("ports", self.ports.len()),
            ("volumes", self.volumes.len()),
            ("files", self.files.len()),
            ("devices", self.devices.len()),
            ("capabilities", self.capabilities.len()),
        ];
        for (field, count) in counts {
            require(count <= MAX_ENTRIES, field, &format!("give at most {MAX_ENTRIES}"))?;
        }
        let fit = self.files.iter().map(|file| file.content.0.len()).sum::<usize>() <= MAX_FILE_BYTES;
        require(fit, "files", &format!("together they may take {MAX_FILE_BYTES} bytes"))?;
        require_within(self.max_log_bytes, LOG_FILE_BYTES, "max_log_bytes")
    }

    fn validate_network(&self) -> Result<(), FieldError> {
        // Any other network is for the host to allow or deny first.
        require(
            !self.network().is_own() || self.networks.len() == usize::from(self.namespace().is_some()),
            "networks",
            "give at most one network, named coolify-<namespace>-mesh",
        )?;
        self.ports.iter().enumerate().try_for_each(|(index, port)| {
            let is_free = !self.ports[..index].iter().any(|earlier| earlier.collides_with(port));
            require(is_free, &format!("ports[{index}]"), "this port of the host is given twice")
        })
    }

    fn validate_targets(&self) -> Result<(), FieldError> {
        let volumes = self.volumes.iter().map(|mount| ("volumes", &mount.target));
        let volumes = volumes.chain(self.tuning.tmpfs.iter().map(|it| ("tuning.tmpfs", &it.path)));
        let mut taken = BTreeSet::from([Path::new("/")]);
        volumes.chain(self.files.iter().map(|file| ("files", &file.path))).try_for_each(|(field, target)| {
            let is_free = taken.insert(Path::new(target.as_str()));
            require(is_free, field, &format!("something else is mounted at {target}"))
        })
    }
}

impl Validate for ContainersCreate {
    fn validate(&self) -> Result<(), FieldError> {
        let is_ingress = self.name == ContainerName::ingress();
        require(!is_ingress, "name", "this name is the ingress's; use ingress.apply")?;
        self.validate_sizes()?;
        self.validate_network()?;
        self.validate_targets()?;
        validate_arguments(self.entrypoint.as_deref().unwrap_or_default(), "entrypoint")?;
        validate_arguments(&self.command, "command")?;
        validate_labels(&self.labels)?;
        self.limits.validate()?;
        self.tuning.validate()?;
        let mut modes = self
            .tuning
            .sysctls
            .keys()
            .map(|it| if it.is_of_network() { self.network() } else { self.ipc_mode });
        require(
            modes.all(|mode| mode.is_own()),
            "tuning.sysctls",
            "in the host's namespace they would be the host's",
        )?;
        self.health_check.as_ref().map_or(Ok(()), |check| check.validate_as("health_check"))
    }
}

pub(in crate::primitives) fn validate_labels(labels: &BTreeMap<String, String>) -> Result<(), FieldError> {
    require(
        !labels.keys().any(|key| key.is_empty() || key.starts_with(AGENT_LABEL_PREFIX)),
        "labels",
        &format!("a key cannot be empty or start with {AGENT_LABEL_PREFIX}"),
    )?;
    require(
        labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= MAX_LABEL_BYTES,
        "labels",
        &format!("keys and values together may take {MAX_LABEL_BYTES} bytes"),
    )
}

fn require_within(value: Option<u64>, range: RangeInclusive<u64>, field: &str) -> Result<(), FieldError> {
    let problem = format!("give from {} to {}", range.start(), range.end());
    require(value.is_none_or(|value| range.contains(&value)), field, &problem)
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Created {
    pub id: String,
}

/// A misspelt limit is refused, as the container would otherwise run with none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Swap included.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_bytes: Option<u64>,
    /// Thousandths of a core.
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_millis: Option<u64>,
    /// Processes and threads.
    #[serde(skip_serializing_if = "is_default")]
    pub pids: Option<u64>,
}

impl Validate for Limits {
    fn validate(&self) -> Result<(), FieldError> {
        require_within(self.memory_bytes, 6 << 20..=1 << 50, "limits.memory_bytes")?;
        require_within(self.cpu_millis, 10..=4_096_000, "limits.cpu_millis")?;
        require_within(self.pids, 2..=1 << 22, "limits.pids")
    }
}

checked_string!(
    /// An entry of a container's DNS search list.
    SearchDomain,
    "search domain",
    "use 1 to 253 letters, digits, '.', '_' or '-'",
    |text| text.len() <= 253 && is_word(text)
);
checked_string!(
    /// Who a process runs as.
    User,
    "user",
    "write user[:group], each a name or a number",
    |text| text.len() <= 128 && text.splitn(2, ':').all(is_word)
);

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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::primitives::{Command, tests::parse};

    fn create(mut fields: Value) -> Result<ContainersCreate, String> {
        for (key, value) in [("type", "containers.create"), ("name", "web"), ("image", "nginx")] {
            fields.as_object_mut().unwrap().entry(key).or_insert(value.into());
        }
        let Command::ContainersCreate(read) = parse(fields)? else { panic!() };
        Ok(read)
    }

    #[test]
    fn the_contracts_empty_values_are_the_defaults() {
        let spelt_out = json!({"command": [], "env": [], "networks": [], "volumes": [], "ports": [], "dns": [],
            "dns_search": [], "network_aliases": [], "restart_policy": "", "privileged": false,
            "network_mode": "", "capabilities": [], "colour": "blue"});
        let bare = ContainersCreate::new("web".parse().unwrap(), "nginx".parse().unwrap());
        assert_eq!(create(spelt_out).unwrap(), bare);
        assert_eq!(
            serde_json::to_string(&bare).unwrap(),
            r#"{"name":"web","image":"docker.io/library/nginx:latest","restart_policy":"no"}"#
        );
    }

    #[test]
    fn every_field_reads_back_as_it_was_written() {
        let read = create(json!({"entrypoint": [], "user": "70:www", "working_dir": "/a b",
            "volumes": ["data:/data", "/srv/../x:/x:Z,ro"], "devices": ["/dev/fuse"], "pid_mode": "host",
            "ipc_mode": "container:db", "files": [{"path": "/k", "content": {"base64": "/w=="}, "mode": "400"}],
            "limits": {"pids": 9}, "health_check": {"command": ["mysql", "-e", "SELECT 1"]},
            "ports": [{"host_port": 1, "container_port": 2}, {"host_port": 1, "container_port": 2, "protocol": "udp"}]}))
        .unwrap();
        assert_eq!(create(serde_json::to_value(&read).unwrap()).unwrap(), read);
        assert_eq!((read.files[0].mode.bits(), read.volumes[1].is_writable()), (0o400, false));
        assert!(read.ports[0].host_ip.address().is_loopback());
    }

    #[test]
    fn one_that_flux_would_not_take_fails_its_check() {
        let with = |count| {
            create(json!({"env": Vec::from_iter((0..count).map(|n| format!("K{n}={}", "x".repeat(60_000))))}))
        };
        assert!(with(30).unwrap().check().is_ok());
        assert!(with(40).unwrap().check().unwrap_err().to_string().contains("bytes as JSON"));
    }

    #[test]
    fn a_bad_field_is_named() {
        let port = |ip| json!({"host_ip": ip, "host_port": 80, "container_port": 80});
        let file = |path, mode| json!([{"path": path, "content": "", "mode": mode}]);
        for (field, value) in [
            ("name", json!("coolify-v5-caddy")),
            ("name", json!("a b")),
            ("networks", json!(["podman"])),
            ("network_mode", json!("pasta")),
            ("labels", json!({"io.coolmesh.agent.address": "10.210.0.9"})),
            ("user", json!("root:")),
            ("entrypoint", json!(["a\0"])),
            ("ports", json!([port("127.0.0.1"), port("")])),
            ("volumes", json!(["/data"])),
            ("volumes", json!(["../etc:/x"])),
            ("volumes", json!(["a:x"])),
            ("volumes", json!(["a:/"])),
            ("volumes", json!(["a:/x", "b://x/"])),
            ("volumes", json!(["a:/x:ro,rw"])),
            ("volumes", json!(["a:/x:O,upperdir=/etc"])),
            ("volumes", json!(["/srv:/x:rshared"])),
            ("devices", json!(["fuse"])),
            ("files", file("/a/../b", "644")),
            ("files", file("/a", "4755")),
            ("files", json!([{"path": "/a", "content": "x".repeat(MAX_FILE_BYTES + 1)}])),
            ("limits", json!({"memory_bytes": 512})),
            ("limits", json!({"memory": "1g"})),
            ("max_log_bytes", json!(0)),
            ("tuning", json!({"sysctls": {"vm.max_map_count": "1"}})),
            ("tuning", json!({"tmpfs": [{"path": "/a", "options": ["bind"]}]})),
            ("tuning", json!({"extra_hosts": ["a:1.2.3.4\n5.6.7.8 b"]})),
            ("tuning", json!({"ulimits": {"nofile": {"hard": 1}}})),
            ("health_check", json!({})),
            ("health_check", json!({"port": 80, "command": ["true"]})),
            ("health_check", json!({"command": ["CMD-SHELL", "true"]})),
        ] {
            let error = create(json!({field: value})).unwrap_err();
            assert!(error.starts_with(&format!("containers.create: {field}")), "{error}");
        }
    }

    #[test]
    fn variables_and_files_keep_their_bytes_and_hide_them() {
        let files = json!([{"path": "/key", "content": "pw$rest"}]);
        let read = create(json!({"env": ["KEY=pw$rest=\n日本"], "files": files})).unwrap();
        assert_eq!((read.env[0].key(), read.env[0].value()), ("KEY", "pw$rest=\n日本"));
        assert!(!format!("{read:?}").contains("pw$rest"));
        for bad in ["KEY=canary\0", "canary", "=canary"] {
            assert!(!create(json!({"env": [bad]})).unwrap_err().contains("canary"));
        }
    }
}
