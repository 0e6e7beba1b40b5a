//! What each container uses of the host.

use std::time::Duration;

use anyhow::Result;
use coolmesh_schema::{
    facts::ContainerState,
    primitives::{ContainerUsage, HostContainers, Usage},
};

use super::Containers;
use crate::{
    history::{Counters, Reading},
    podman::Stats,
    runtime::record,
};

/// Between the two readings that give a rate.
const MOMENT: Duration = Duration::from_millis(250);
/// Podman fails the whole reading if one container goes in the middle of it.
const RETRIES: usize = 2;

impl Containers {
    pub async fn usage(&self, _: &HostContainers) -> Result<Vec<ContainerUsage>> {
        for _ in 0..RETRIES {
            if let Ok(usage) = self.measure().await {
                return Ok(usage);
            }
        }
        self.measure().await
    }

    /// The counters of those that run. They are taken from the facts, as listing them is what costs Podman most.
    pub async fn readings(&self) -> Result<Vec<Reading>> {
        let mesh = self.registry.mesh();
        let mut running: Vec<_> = mesh.view().read().containers_of(mesh.id()).cloned().collect();
        running.retain(|it| it.state == ContainerState::Running);
        let stats = self.podman.stats(&Vec::from_iter(running.iter().map(|it| &*it.id))).await?;
        let readings = running.into_iter().filter_map(|fact| {
            let own = stats.iter().find(|it| it.id == fact.id && it.at_ns > 0)?;
            let counters = Counters { cpu_ns: own.cpu_ns, at_ns: own.at_ns };
            Some(Reading { name: fact.name, labels: fact.labels, counters, memory_bytes: own.mem_usage })
        });
        Ok(readings.collect())
    }

    async fn measure(&self) -> Result<Vec<ContainerUsage>> {
        let listed = self.listed().await?;
        let running: Vec<_> = listed.iter().filter(|it| it.state == "running").map(|it| &*it.id).collect();
        let before = self.podman.stats(&running).await?;
        tokio::time::sleep(MOMENT).await;
        let after = self.podman.stats(&running).await?;

        let mut measured = Vec::new();
        for listed in &listed {
            let Some(container) = record::summary(listed) else { continue };
            let [before, after] =
                [&before, &after].map(|all| all.iter().find(|it| it.id == listed.id && it.at_ns > 0));
            let links =
                tokio::fs::read_to_string(format!("/proc/{}/net/dev", listed.pid)).await.unwrap_or_default();
            let usage = before.zip(after).map(|(before, after)| usage(before, after, &links));
            measured.push(ContainerUsage { container, usage });
        }
        Ok(measured)
    }
}

/// `links` is the container's `/proc/net/dev`.
fn usage(before: &Stats, after: &Stats, links: &str) -> Usage {
    let busy = after.cpu_ns.saturating_sub(before.cpu_ns);
    let elapsed = after.at_ns.saturating_sub(before.at_ns).max(1);
    let total = |column| {
        let rows =
            links.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| name.trim() != "lo");
        rows.filter_map(|(_, counts)| counts.split_whitespace().nth(column)?.parse::<u64>().ok()).sum()
    };
    Usage {
        cpu_percent: busy as f64 / elapsed as f64 * 100.0,
        cpu_seconds: Duration::from_nanos(after.cpu_ns).as_secs_f64(),
        memory_bytes: after.mem_usage,
        memory_limit_bytes: after.mem_limit,
        pids: after.pids,
        received_bytes: total(0),
        sent_bytes: total(8),
        read_bytes: after.block_input,
        written_bytes: after.block_output,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_is_a_rate_and_traffic_leaves_out_loopback() {
        let stats = |cpu_ns, at_ns| Stats { cpu_ns, at_ns, ..Stats::default() };
        let links =
            "Inter-| Receive | Transmit\n    lo: 900 1 0 0 0 0 0 0 900 1\n  eth0:120 2 0 0 0 0 0 0 45 1\n";
        let found = usage(&stats(1000, 5000), &stats(1300, 5200), links);
        assert_eq!((found.cpu_percent, found.received_bytes, found.sent_bytes), (150.0, 120, 45));
    }
}
