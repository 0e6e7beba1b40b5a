use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use coolmesh_lab::{WEB_IMAGE, wait};
use nix::unistd::Pid;
use serde_json::json;

use super::Setup;
use crate::{
    process::{children, cpu_time_with_ended_children, resident_mib},
    report::{Check, Target},
    systems::{Cluster, coolmesh::Coolmesh},
};

const STARTING_AT_ONCE: usize = 2;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let count = setup.sizes.containers;
    setup.hosts(1, |cluster| {
        start(cluster, count)?;
        thread::sleep(setup.sizes.settling);
        let coold = cluster.pids()[0];
        let (helpers, pids): (Vec<_>, Vec<_>) = children(coold)?.into_iter().unzip();
        let usages = idle(&[&[coold], &pids[..]].concat(), setup.sizes.idling)?;
        let listed = cluster.call(json!({"type": "containers.list"}))?;
        let running = listed.as_array().into_iter().flatten().filter(|one| {
            one["state"] == "running" && one["name"].as_str().is_some_and(|name| name.starts_with("idle-"))
        });
        ensure!(running.count() == count, "not all {count} containers still run: {listed}");

        let (work, own) = (format!("coold with {count} idle containers"), &usages[0]);
        let mut checks = vec![
            Check::at_most(format!("Memory of {work}"), own.resident_mib, "MiB", Target::Fixed(40.0)),
            Check::at_most(format!("CPU of {work}"), own.cpu_percent, "%", Target::Fixed(1.0)),
        ];
        for (helper, usage) in helpers.iter().zip(&usages[1..]) {
            checks.push(Check::noted(format!("Memory of `{helper}`"), usage.resident_mib, "MiB"));
            checks.push(Check::noted(format!("CPU of `{helper}`"), usage.cpu_percent, "%"));
        }
        Ok(checks)
    })
}

/// Web servers on the mesh network, with no probe and no health check.
fn start(cluster: &Coolmesh, count: usize) -> Result<()> {
    cluster.call(json!({"type": "images.pull", "reference": WEB_IMAGE}))?;
    wait::each(0..STARTING_AT_ONCE, |first| {
        for name in (first..count).step_by(STARTING_AT_ONCE).map(|number| format!("idle-{number}")) {
            cluster.call(json!({"type": "containers.create", "name": name, "image": WEB_IMAGE}))?;
            cluster.call(json!({"type": "containers.start", "id": name}))?;
        }
        Ok(())
    })
    .map(drop)
}

struct Usage {
    /// The most, of one sample each second.
    resident_mib: f64,
    /// Of one core, with the short programs that it ran.
    cpu_percent: f64,
}

fn idle(pids: &[Pid], span: Duration) -> Result<Vec<Usage>> {
    let spent = || pids.iter().map(|&pid| cpu_time_with_ended_children(pid)).collect::<Result<Vec<_>>>();
    let (start, before, mut peaks) = (Instant::now(), spent()?, vec![0.0_f64; pids.len()]);
    while start.elapsed() < span {
        thread::sleep(Duration::from_secs(1));
        for (peak, &pid) in peaks.iter_mut().zip(pids) {
            *peak = peak.max(resident_mib(pid)?);
        }
    }
    let (after, span) = (spent()?, start.elapsed());
    let usage = |index: usize| Usage {
        resident_mib: peaks[index],
        cpu_percent: (after[index] - before[index]).div_duration_f64(span) * 100.0,
    };
    Ok((0..pids.len()).map(usage).collect())
}
