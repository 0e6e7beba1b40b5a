//! Holds what the API says against what each host's Podman, replica and DNS say.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::{names::ContainerName, network::ZONE};
use serde_json::Value;

use super::{Drill, PATIENCE, items, text};
use crate::{Run, wait};

const ROWS: &str = "SELECT 'host', host_id, '' FROM hosts
    UNION ALL SELECT name, host_id, state || ' ' || health FROM containers
    UNION ALL SELECT id, host_id, address || ' ' || healthy || ' ' || draining FROM endpoints ORDER BY 1, 2, 3";

impl Drill {
    /// Waits until nothing is under way, the running containers are the intended ones and no others exist,
    /// every replica of the mesh is the same, and every host's DNS gives exactly the healthy endpoints.
    pub fn settle(&self) -> Result<()> {
        wait::until("the cluster to settle", PATIENCE * 2, || {
            let unfinished = self.list("/deployments")?;
            ensure!(unfinished.is_empty(), "{:#}", Value::from(unfinished));
            let servers = self.list("/servers")?;
            for server in &servers {
                ensure!(server["standing"] == "present" && server["configured"] == true, "{server}");
            }
            let apps = self.list("/applications")?;
            let replicas = || apps.iter().flat_map(|app| items(&app["replica_status"]));
            ensure!(
                apps.iter().all(|app| app["status"] == "running:healthy"),
                "{:#}",
                Value::from_iter(replicas().cloned())
            );
            let hosts: Vec<_> = servers.iter().map(|server| text(&server["name"])).collect();
            wait::each(&hosts, |host| {
                let own = replicas().filter(|replica| replica["server_name"] == *host);
                let intended = own.map(|replica| text(&replica["container"])).chain([ContainerName::INGRESS]);
                let intended: BTreeSet<_> = intended.map(|name| format!("{name} running")).collect();
                let found = self.lines(host, "podman", &["ps", "--all", "--format={{.Names}} {{.State}}"])?;
                let found: BTreeSet<_> = found.iter().map(|line| plain_state(line)).collect();
                ensure!(found == intended, "{host} has {found:?}, and should have {intended:?}");
                apps.iter().try_for_each(|app| self.require_dns(host, app))
            })?;
            self.require_agreement(&hosts)
        })
    }

    fn require_dns(&self, host: &str, app: &Value) -> Result<()> {
        let server = format!("@{}", self.manifest.host(host)?.dns.context("it has no DNS")?.ip());
        let name = format!("{}.default.{ZONE}", text(&app["name"]));
        let given = BTreeSet::from_iter(self.lines(host, "dig", &["+short", &server, &name])?);
        let healthy =
            items(&app["replica_status"]).iter().map(|replica| text(&replica["address"]).to_owned());
        let healthy: BTreeSet<_> = healthy.collect();
        ensure!(given == healthy, "{host} gives {given:?} for {name}, and should give {healthy:?}");
        Ok(())
    }

    /// Each holds all of them to be alive, and has the same rows.
    pub(super) fn require_agreement(&self, hosts: &[&str]) -> Result<()> {
        let replicas = wait::each(hosts, |host| {
            let members = self.lines(host, "coold", &["members"])?;
            let alive = members.iter().filter(|line| line.contains(" alive ")).count();
            ensure!(alive == hosts.len(), "{host} has the members {members:#?}");
            self.lines(host, "coold", &["sql", ROWS])
        })?;
        ensure!(replicas.iter().all(|rows| *rows == replicas[0]), "the replicas differ: {replicas:#?}");
        Ok(())
    }

    /// What each host's Podman has done to its containers, as a count for each host, event and name.
    pub fn history(&self, hosts: &[&str]) -> Result<BTreeMap<String, usize>> {
        let words = ["events", "--stream=false", "--filter=type=container", "--format={{.Status}} {{.Name}}"];
        let mut counts = BTreeMap::new();
        for (host, events) in hosts.iter().zip(wait::each(hosts, |host| self.lines(host, "podman", &words))?)
        {
            let counted = events.iter().filter(|it| {
                ["create ", "start ", "died ", "remove "].iter().any(|kind| it.starts_with(kind))
            });
            counted.for_each(|event| *counts.entry(format!("{host} {event}")).or_default() += 1);
        }
        ensure!(!counts.is_empty(), "Podman keeps no events");
        Ok(counts)
    }

    pub fn lines(&self, host: &str, program: &str, words: &[&str]) -> Result<Vec<String>> {
        Ok(self.lab.on(host, program)?.args(words).run()?.lines().map(String::from).collect())
    }
}

/// Podman 4.3 gives a state as "Up 3 seconds ago".
fn plain_state(line: &str) -> String {
    line.split_once(" Up ").map_or_else(|| line.into(), |(name, _)| format!("{name} running"))
}
