//! What a request wants of the host, beyond what every container has.

use std::path::{Path, PathBuf};

use coolmesh_schema::primitives::{Capability, ContainersCreate, MountSource, NamespaceMode, VolumeOptions};
use serde::{Deserialize, Serialize};

/// The words of a volume's `o` that give nothing of the host away.
const HARMLESS_FLAGS: [&str; 9] = ["", "bind", "rbind", "ro", "rw", "noexec", "nosuid", "nodev", "noatime"];
const HARMLESS_KEYS: [&str; 5] = ["uid", "gid", "mode", "size", "nr_inodes"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Privileged,
    Capability(Capability),
    /// Of this kind, such as `network`.
    HostNamespace(String),
    /// Another container's of this kind, or one named by a path.
    ForeignNamespace(String),
    Device(PathBuf),
    Path {
        path: PathBuf,
        writable: bool,
    },
    /// A volume that hands `mount` arguments of its own, which can reach any disk or folder.
    RawMount,
}

impl Claim {
    /// What has to be resolved before this can be judged.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Device(path) | Self::Path { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Those of its named volumes are apart.
    pub fn of_container(request: &ContainersCreate) -> Vec<Self> {
        let modes = [
            ("network", request.network()),
            ("pid", request.pid_mode),
            ("ipc", request.ipc_mode),
            ("uts", request.uts_mode),
        ];
        let namespaces = modes.into_iter().filter_map(|(kind, mode)| match mode {
            NamespaceMode::Own => None,
            NamespaceMode::Host => Some(Self::HostNamespace(kind.into())),
            NamespaceMode::Foreign => Some(Self::ForeignNamespace(kind.into())),
        });
        let paths = request.volumes.iter().filter_map(|mount| match &mount.source {
            MountSource::Host(path) => Some(Self::Path { path: path.clone(), writable: mount.is_writable() }),
            MountSource::Volume(_) => None,
        });
        let is_privileged = request.privileged || !request.tuning.unconfined.is_empty();
        let mut claims = Vec::from_iter(is_privileged.then_some(Self::Privileged));
        if request.tuning.sysctls.keys().any(|sysctl| sysctl.administers_network()) {
            claims.push(Self::Capability("NET_ADMIN".parse().expect("it is a capability")));
        }
        claims.extend(request.capabilities.iter().cloned().map(Self::Capability));
        claims.extend(request.devices.iter().map(|device| Self::Device(device.source.clone())));
        claims.extend(namespaces.chain(paths));
        claims
    }

    pub fn of_volume(options: &VolumeOptions) -> Vec<Self> {
        let is_harmless = |word: &str| match word.split_once('=') {
            Some((key, value)) => {
                HARMLESS_KEYS.contains(&key) && value.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'%')
            }
            None => HARMLESS_FLAGS.contains(&word),
        };
        let is_known = match (&*options.r#type, &*options.device) {
            ("" | "none" | "bind", _) if options.is_bind() => true,
            ("", "") | ("tmpfs", "tmpfs") => !options.is_bind(),
            _ => false,
        };
        let raw = (!is_known || !options.o.split(',').all(is_harmless)).then_some(Self::RawMount);
        let bind = options.is_bind().then(|| Self::Path { path: (&options.device).into(), writable: true });
        raw.into_iter().chain(bind).collect()
    }
}
