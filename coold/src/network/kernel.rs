//! The two things that coold needs of the whole host: forwarding, and a filter on bridges.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::links::Link;
use crate::{data_dir, process};

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
const BRIDGE_FILTER: &str = "/proc/sys/net/bridge";
/// In the runtime's folder while forwarding is on because of coold.
const TURNED_ON: &str = "turned-on-forwarding";

pub async fn prepare(folder: &Path) -> Result<()> {
    if !Path::new(BRIDGE_FILTER).exists() {
        let loaded = process::run("modprobe", &["br_netfilter"], "").await;
        loaded.context("the firewall cannot see traffic within a bridge without the br_netfilter module")?;
        // Loading it starts filtering every bridge. Ours asks for that itself; the others stay as they were.
        for family in ["iptables", "ip6tables", "arptables"] {
            set(&format!("{BRIDGE_FILTER}/bridge-nf-call-{family}"), "0")?;
        }
    }
    if fs::read_to_string(FORWARDING).context(FORWARDING)?.trim() == "0" {
        data_dir::write(&folder.join(TURNED_ON), b"")?;
        set(FORWARDING, "1")?;
    }
    Ok(())
}

/// For ports that are published on loopback. Newer netavarks set this only on a bridge that they make.
pub fn route_loopback(bridge: &str) -> Result<()> {
    set(&format!("/proc/sys/net/ipv4/conf/{bridge}/route_localnet"), "1")
}

/// Turns forwarding off again, unless other containers have come to rely on it.
pub fn restore(folder: &Path, links: &[Link]) -> Result<()> {
    let is_engines =
        |link: &Link| ["podman", "cni-podman", "docker"].iter().any(|it| link.name.starts_with(it));
    let others_forward = links.iter().any(is_engines);
    if folder.join(TURNED_ON).exists() && !others_forward { set(FORWARDING, "0") } else { Ok(()) }
}

fn set(path: &str, value: &str) -> Result<()> {
    fs::write(path, value).with_context(|| format!("cannot set {path}"))
}
