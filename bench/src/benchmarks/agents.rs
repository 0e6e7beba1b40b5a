use std::{
    sync::{Arc, atomic::Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Call, wait};
use coolmesh_schema::{names::HostId, primitives::DnsStats};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::Setup;
use crate::{
    process::{cpu_time, resident_mib},
    report::{Check, Target},
    systems::{
        agent::{Agent, Roll},
        flux::LoneFlux,
    },
};

/// What this process and Flux each need for other things than agents.
const SPARE_DESCRIPTORS: u64 = 200;
const GATHERING_LIMIT: Duration = Duration::from_secs(180);

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
    let count = setup.sizes.agents.min(limit.saturating_sub(SPARE_DESCRIPTORS).try_into()?);
    ensure!(count > 0, "a limit of {limit} descriptors leaves none for agents");
    let fewer = (count < setup.sizes.agents).then(|| format!(" (all that {limit} descriptors allow)"));
    let agents = format!("{count} agents{}", fewer.unwrap_or_default());

    let mut flux = LoneFlux::start(&setup.sandbox)?;
    let empty = resident_mib(flux.pid())?;
    let hosts =
        (0..count).map(|number| format!("{number:026}").parse()).collect::<Result<Vec<HostId>, _>>()?;
    let tokens = hosts.iter().map(|host| flux.token(host)).collect::<Result<Vec<_>>>()?;
    let (runtime, roll) = (tokio::runtime::Runtime::new()?, Arc::<Roll>::default());
    for (id, token) in hosts.iter().cloned().zip(tokens) {
        runtime.spawn(Agent { id, token, flux: flux.trust.clone(), roll: roll.clone() }.run());
    }
    await_all(&flux, &roll, count, 0)?;
    let first = hold(&flux, &roll, &hosts, setup.sizes.settling)?;

    let (restart, welcomed) = (Instant::now(), roll.welcomes.load(Ordering::Relaxed));
    flux.restart()?;
    await_all(&flux, &roll, count, welcomed)?;
    let back = restart.elapsed().as_secs_f64();
    let second = hold(&flux, &roll, &hosts, setup.sizes.settling)?;

    let each = (first.resident_mib.max(second.resident_mib) - empty) * 1024.0 / count as f64;
    Ok(vec![
        Check::at_most(format!("Flux's memory for each of {agents}"), each, "KiB", Target::Fixed(50.0)),
        Check::at_most(
            format!("From Flux's restart until it has all {agents}"),
            back,
            "s",
            Target::Fixed(30.0),
        ),
        Check::noted("Flux's CPU while they idle", first.cpu_percent.max(second.cpu_percent), "%"),
    ])
}

/// Returns once each agent has been let in since the `earlier` welcomes.
fn await_all(flux: &LoneFlux, roll: &Roll, count: usize, earlier: usize) -> Result<()> {
    let gathered = wait::until("every agent to connect", GATHERING_LIMIT, || {
        let welcomed = roll.welcomes.load(Ordering::Relaxed) - earlier;
        let present = roll.present.load(Ordering::Relaxed).min(welcomed);
        ensure!(present == count, "{present} of {count} have");
        Ok(())
    });
    let cause =
        || roll.last_failure.lock().as_ref().map(|failure| format!("{failure:#}")).unwrap_or_default();
    gathered.with_context(|| format!("the last failure was: {}; {}", cause(), flux.daemon.log_tail()))
}

struct Usage {
    resident_mib: f64,
    cpu_percent: f64,
}

/// Calls each agent once, which shows that it is there and uses its buffers, and then leaves them idle.
fn hold(flux: &LoneFlux, roll: &Roll, hosts: &[HostId], idling: Duration) -> Result<Usage> {
    let welcomed = roll.welcomes.load(Ordering::Relaxed);
    for host in hosts {
        flux.client.send(&Call::of(host, &DnsStats {}))?.data().with_context(|| format!("agent {host}"))?;
    }
    let (start, before) = (Instant::now(), cpu_time(flux.pid())?);
    thread::sleep(idling);
    let cpu_percent = (cpu_time(flux.pid())? - before).div_duration_f64(start.elapsed()) * 100.0;
    let stayed = roll.welcomes.load(Ordering::Relaxed) == welcomed;
    ensure!(stayed && roll.present.load(Ordering::Relaxed) == hosts.len(), "an idle agent lost its stream");
    Ok(Usage { resident_mib: resident_mib(flux.pid())?, cpu_percent })
}
