//! The kernel's features and switches.

use std::{fs, path::Path};

use nix::unistd::{AccessFlags, access};

use super::read;
use crate::{
    doctor::judge::system::{Cgroups, Feature, Forwarding, Tunnel},
    network, podman, process,
};

pub fn cgroups() -> Cgroups {
    let root = Path::new("/sys/fs/cgroup");
    let unified = fs::read_to_string(root.join("cgroup.controllers")).ok();
    let mounted =
        fs::read_dir(root).into_iter().flatten().flatten().filter(|it| it.path().join("tasks").exists());
    let controllers = match &unified {
        Some(list) => list.split_whitespace().map(String::from).collect(),
        None => mounted
            .flat_map(|it| it.file_name().to_string_lossy().split(',').map(String::from).collect::<Vec<_>>())
            .collect(),
    };
    let lacks_runc = !podman::crun_can_work() && process::find("runc").is_none();
    Cgroups { is_v2: unified.is_some(), controllers, lacks_runc }
}

/// The running kernel's modules, built in or on disk.
pub struct Modules(String);

impl Modules {
    pub fn read() -> Self {
        let folder = Path::new("/lib/modules").join(read("/proc/sys/kernel/osrelease").trim());
        Self(read(folder.join("modules.builtin")) + &read(folder.join("modules.dep")))
    }

    fn has(&self, module: &str) -> bool {
        Path::new("/sys/module").join(module).exists() || self.0.contains(&format!("/{module}.ko"))
    }

    pub async fn features(&self) -> [Feature; 5] {
        let has_overlay = read("/proc/filesystems").lines().any(|line| line.ends_with("\toverlay"));
        // Each with whether it is at work, where that shows. A built-in part may leave no other trace.
        [
            ("nf_tables", "the firewall", nft_can_filter("inet").await),
            ("nf_tables_bridge", "keeping containers to their addresses", nft_can_filter("bridge").await),
            ("nf_conntrack_netlink", "cutting connections", None),
            (
                "br_netfilter",
                "filtering between containers",
                Some(Path::new("/proc/sys/net/bridge").exists()),
            ),
            ("overlay", "images' layers", Some(has_overlay)),
        ]
        .map(|(module, purpose, is_at_work)| {
            let is_found = is_at_work == Some(true) || self.has(module);
            let is_known = is_found || is_at_work.is_some() || !self.0.is_empty();
            Feature { module, purpose, is_available: is_known.then_some(is_found) }
        })
    }

    pub fn tunnel(&self) -> Tunnel {
        Tunnel { has_wireguard: self.has("wireguard"), has_tun_device: Path::new("/dev/net/tun").exists() }
    }
}

/// Asks the kernel for a chain, and commits nothing. None if there is no `nft` to ask with.
async fn nft_can_filter(family: &str) -> Option<bool> {
    process::find("nft")?;
    let script =
        format!("table {family} coold-doctor {{ chain c {{ type filter hook forward priority 0; }}; }}\n");
    Some(process::run("nft", &["--check", "-f", "-"], &script).await.is_ok())
}

pub fn forwarding() -> Forwarding {
    const SWITCH: &str = "/proc/sys/net/ipv4/ip_forward";
    Forwarding {
        is_on: read(SWITCH).trim() == "1",
        is_writable: access(SWITCH, AccessFlags::W_OK).is_ok(),
        is_needed_now: network::has_bridge(),
    }
}
