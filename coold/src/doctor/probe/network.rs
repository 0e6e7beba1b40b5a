//! The host's links, routes and packet filters.

use anyhow::{Context, Result};

use super::read;
use crate::{
    doctor::filter::{Table, Tool, iptables, nftables},
    network::{links::Links, routes::Route},
    process,
};

pub fn has_link(name: &str) -> bool {
    nix::net::if_::if_nametoindex(name).is_ok()
}

pub async fn routes() -> Result<Vec<Route>> {
    Links::open()?.routes().await
}

/// Every table that may drop IPv4, but coold's own.
pub async fn tables() -> Result<Vec<Table>> {
    let listing = process::run("nft", &["--json", "list", "ruleset"], "").await?;
    let mut tables = nftables::parse(&listing).context("nft's listing cannot be read")?;
    tables.retain(|it| !matches!(&it.tool, Tool::Nft { table, .. } if table.starts_with("coold")));

    // nft cannot show the matches of iptables' extensions, so iptables reads its own chains if it can.
    let shared = Tool::Nft { family: "ip".into(), table: "filter".into() };
    if let Some(by_nft) = tables.iter_mut().find(|table| table.tool == shared)
        && let Ok(by_iptables) = saved("iptables-nft").await
    {
        by_nft.entries.retain(|entry| by_iptables.entries.iter().all(|other| other.chain != entry.chain));
        tables.push(by_iptables);
    }
    if read("/proc/net/ip_tables_names").lines().any(|name| name == "filter") {
        tables.push(saved("iptables-legacy").await?);
    }
    Ok(tables)
}

async fn saved(program: &'static str) -> Result<Table> {
    Ok(iptables::parse(program, &process::run(&format!("{program}-save"), &["-t", "filter"], "").await?))
}
