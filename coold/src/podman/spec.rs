//! The parts of libpod's `SpecGenerator` that coold fills in.

use std::{collections::BTreeMap, net::Ipv4Addr, path::PathBuf};

use coolmesh_schema::{
    names::{ContainerName, VolumeName},
    primitives::{
        Capability, ContainerPath, Hostname, PortProtocol, RestartPolicy, SearchDomain, Sysctl, Tmpfs, User,
    },
    secret::Secret,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize)]
pub struct ContainerSpec {
    pub name: ContainerName,
    pub image: String,
    pub entrypoint: Option<Vec<String>>,
    pub command: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub user: Option<User>,
    pub work_dir: Option<ContainerPath>,
    pub create_working_dir: bool,
    pub labels: BTreeMap<String, String>,
    pub init: bool,
    pub restart_policy: RestartPolicy,
    pub healthconfig: Option<HealthConfig>,
    pub log_configuration: LogConfig,
    pub resource_limits: Resources,
    pub r_limits: Vec<Rlimit>,
    pub mounts: Vec<Mount>,
    pub volumes: Vec<NamedVolume>,
    pub privileged: bool,
    pub cap_add: Vec<Capability>,
    pub devices: Vec<DeviceSpec>,
    pub pidns: Option<NamespaceSpec>,
    pub ipcns: Option<NamespaceSpec>,
    pub utsns: Option<NamespaceSpec>,
    #[serde(flatten)]
    pub network: NetworkSpec,
    #[serde(flatten)]
    pub tuning: TuningSpec,
}

#[derive(Debug, Serialize)]
pub struct TuningSpec {
    pub hostname: Option<Hostname>,
    /// `name:address`.
    pub hostadd: Vec<String>,
    pub groups: Vec<User>,
    pub read_only_filesystem: bool,
    pub shm_size: Option<u64>,
    pub sysctl: BTreeMap<Sysctl, String>,
    pub stop_signal: Option<u8>,
    pub terminal: bool,
    pub stdin: bool,
    pub cap_drop: Vec<Capability>,
    pub no_new_privileges: bool,
    pub seccomp_profile_path: Option<&'static str>,
    pub apparmor_profile: Option<&'static str>,
    pub selinux_opts: Vec<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct NetworkSpec {
    pub netns: NamespaceSpec,
    #[serde(rename = "Networks")]
    pub networks: BTreeMap<&'static str, NetworkAttachment>,
    pub portmappings: Vec<PortSpec>,
    pub dns_server: Vec<Ipv4Addr>,
    pub dns_search: Vec<SearchDomain>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "nsmode", rename_all = "snake_case")]
pub enum NamespaceSpec {
    Bridge,
    Host,
}

#[derive(Debug, Serialize)]
pub struct NetworkAttachment {
    pub static_ips: [Ipv4Addr; 1],
    pub static_mac: String,
}

#[derive(Debug, Serialize)]
pub struct PortSpec {
    pub host_ip: String,
    pub host_port: u16,
    pub container_port: u16,
    pub protocol: PortProtocol,
}

#[derive(Debug, Clone, Serialize)]
pub struct Mount {
    r#type: &'static str,
    source: PathBuf,
    destination: String,
    options: Vec<String>,
}

impl Mount {
    pub fn new(source: PathBuf, destination: &str, options: &[impl AsRef<str>]) -> Self {
        let options = ["rbind"].into_iter().chain(options.iter().map(AsRef::as_ref));
        Self {
            r#type: "bind",
            source,
            destination: destination.into(),
            options: options.map(String::from).collect(),
        }
    }

    pub fn tmpfs(Tmpfs { path, options }: &Tmpfs) -> Self {
        let options = options.iter().map(ToString::to_string).collect();
        Self { r#type: "tmpfs", source: "tmpfs".into(), destination: path.to_string(), options }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct NamedVolume {
    pub name: VolumeName,
    pub dest: ContainerPath,
    pub options: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct DeviceSpec {
    /// `source:target:permissions`.
    pub path: String,
}

/// It has no interval, so Podman sets no timer of its own.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HealthConfig {
    /// `CMD` and the arguments, or `CMD-SHELL` and a script, or `NONE`.
    pub test: Vec<String>,
    /// In nanoseconds.
    pub timeout: u64,
    pub retries: u32,
}

#[derive(Debug, Serialize)]
#[serde(tag = "driver", rename = "k8s-file")]
pub struct LogConfig {
    pub size: u64,
}

#[derive(Debug, Serialize)]
pub struct Resources {
    pub memory: Option<MemoryLimit>,
    pub cpu: Option<CpuLimit>,
    pub pids: Option<PidsLimit>,
}

#[derive(Debug, Serialize)]
pub struct MemoryLimit {
    pub limit: u64,
    /// Of memory and swap together.
    pub swap: u64,
}

/// In microseconds.
#[derive(Debug, Serialize)]
pub struct CpuLimit {
    pub quota: u64,
    pub period: u64,
}

#[derive(Debug, Serialize)]
pub struct PidsLimit {
    pub limit: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Rlimit {
    pub r#type: String,
    pub soft: u64,
    pub hard: u64,
}
