//! What a service of a stack has beyond an application's settings.

use std::num::NonZeroU16;

use coolmesh_schema::{
    names::ServiceName,
    primitives::{
        Capability, ContainerPath, ContainersCreate, Device, InlineFile, MountSource, NamespaceMode,
        RestartPolicy, Tuning, User, VolumeMount,
    },
};
use serde::{Deserialize, Serialize};

use super::MountName;

/// The part that controllers go by. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stacked {
    pub life: Life,
    pub aliases: Vec<Alias>,
    /// Its volumes, and all that must be on one server with them because services share them.
    pub data: Vec<MountName>,
    pub has_health_command: bool,
    pub is_on_host_network: bool,
    /// Whoever can run a command in it has something of its server.
    pub has_host_access: bool,
    pub is_excluded_from_health: bool,
    /// Of the folder that it is built from. It tells whether another upload holds the same.
    pub context_digest: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    #[default]
    Lasting,
    /// It is started again until it exits with 0.
    UntilDone,
    /// It is not started again.
    Once,
    /// Its deployment waits for it to exit with 0, and then has no replica.
    Job,
}

/// A further DNS name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    pub name: ServiceName,
    /// With none, the service's own.
    pub port: Option<NonZeroU16>,
}

/// The part that variables go into, which is stored sealed as they are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    pub entrypoint: Option<Vec<String>>,
    pub command: Vec<String>,
    pub health_command: Vec<String>,
    pub user: Option<User>,
    pub working_dir: Option<ContainerPath>,
    pub files: Vec<InlineFile>,
    /// Of the server's own paths.
    pub binds: Vec<VolumeMount>,
    pub pids: Option<u64>,
    pub privileged: bool,
    pub capabilities: Vec<Capability>,
    pub devices: Vec<Device>,
    pub network_mode: NamespaceMode,
    pub pid_mode: NamespaceMode,
    pub ipc_mode: NamespaceMode,
    pub uts_mode: NamespaceMode,
    pub tuning: Tuning,
}

impl Life {
    pub fn restart_policy(self) -> RestartPolicy {
        match self {
            Self::Lasting => RestartPolicy::UnlessStopped,
            Self::UntilDone => RestartPolicy::OnFailure,
            Self::Once | Self::Job => RestartPolicy::No,
        }
    }

    /// Whether a container that has exited so is to stay down.
    pub fn ends_with(self, exit_code: Option<i32>) -> bool {
        match self {
            Self::Lasting => false,
            Self::UntilDone => exit_code == Some(0),
            Self::Once | Self::Job => true,
        }
    }
}

impl Container {
    /// All but its commands.
    pub fn apply(&self, request: &mut ContainersCreate) {
        let own = self.clone();
        (request.user, request.working_dir, request.files) = (own.user, own.working_dir, own.files);
        (request.privileged, request.capabilities, request.devices) =
            (own.privileged, own.capabilities, own.devices);
        (request.network_mode, request.pid_mode) = (own.network_mode, own.pid_mode);
        (request.ipc_mode, request.uts_mode) = (own.ipc_mode, own.uts_mode);
        (request.limits.pids, request.tuning) = (own.pids, own.tuning);
        request.volumes.extend(own.binds);
        if !own.network_mode.is_own() {
            request.networks.clear();
        }
    }

    /// What is run, or may be read as a script. Only who may set commands may change it.
    pub fn commands(&self) -> impl PartialEq {
        (&self.entrypoint, &self.command, &self.health_command, &self.files)
    }

    /// What it needs of its server, each with the setting of coold that allows it.
    pub fn host_access(&self) -> Vec<(String, &'static str)> {
        let mut needs =
            Vec::from_iter(self.privileged.then(|| ("privileged mode".to_owned(), "allow_privileged")));
        let lifted = self.tuning.unconfined.iter().map(|it| format!("no {it:?} confinement").to_lowercase());
        needs.extend(lifted.map(|what| (what, "allow_privileged")));
        needs.extend(
            self.capabilities.iter().map(|it| (format!("the capability {it}"), "allowed_capabilities")),
        );
        let sysctls = self.tuning.sysctls.keys().filter(|it| it.administers_network());
        needs.extend(sysctls.map(|it| (format!("the sysctl {it}, as NET_ADMIN"), "allowed_capabilities")));
        needs.extend(
            self.devices.iter().map(|it| (format!("the device {}", it.source.display()), "allowed_devices")),
        );
        let modes = [self.network_mode, self.pid_mode, self.ipc_mode, self.uts_mode];
        let shared =
            ["network", "pid", "ipc", "uts"].into_iter().zip(modes).filter(|(_, mode)| !mode.is_own());
        needs.extend(
            shared.map(|(kind, _)| (format!("the server's {kind} namespace"), "allowed_host_namespaces")),
        );
        for bind in &self.binds {
            if let MountSource::Host(path) = &bind.source {
                needs.push((format!("the path {}", path.display()), "allowed_mount_sources"));
            }
        }
        needs
    }
}
