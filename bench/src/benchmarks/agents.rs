use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Call, wait};
use coolmesh_schema::primitives::DnsStats;
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};

use super::Setup;
use crate::{
    process::{cpu_time, resident_mib},
    report::{Check, Target},
    systems::{fleet::Fleet, flux::LoneFlux},
};

/// What this process and Flux each need for other things than agents.
const SPARE_DESCRIPTORS: u64 = 200;
const RETURN_LIMIT: Duration = Duration::from_secs(90);

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
    let count = setup.sizes.agents.min(limit.saturating_sub(SPARE_DESCRIPTORS).try_into()?);
    ensure!(count > 0, "a limit of {limit} descriptors leaves none for agents");
    let fewer = (count < setup.sizes.agents).then(|| format!(" (all that {limit} descriptors allow)"));
    let agents = format!("{count} agents{}", fewer.unwrap_or_default());

    let mut flux = LoneFlux::start(&setup.sandbox)?;
    let empty = resident_mib(flux.pid())?;
    let memory = |work: String, usage: &Usage| {
        let each = (usage.resident_mib - empty) * 1024.0 / count as f64;
        Check::at_most(work, each, "KiB", Target::Fixed(50.0))
    };
    let fleet = Fleet::gather(&flux, count)?;
    let usage = hold(&flux, &fleet, setup.sizes.settling)?;
    let mut checks = vec![
        memory(format!("Flux's memory for each of {agents}"), &usage),
        Check::noted("Flux's CPU while they idle", usage.cpu_percent, "%"),
    ];

    for (signal, event) in [(Signal::SIGTERM, "restart"), (Signal::SIGKILL, "crash")] {
        let (start, welcomes) = (Instant::now(), fleet.welcomes() + count);
        let shutdown = flux.restart(signal)?;
        if signal == Signal::SIGTERM {
            checks.push(Check::noted("Flux's shutdown with them", shutdown.as_secs_f64(), "s"));
        }
        let returned = wait::until("their return", RETURN_LIMIT, || fleet.check_whole(welcomes));
        let back =
            |work: String| Check::at_most(work, start.elapsed().as_secs_f64(), "s", Target::Fixed(30.0));
        let work = format!("From Flux's {event} until all are back");
        if let Err(error) = returned {
            // A target that is missed by far is still a result.
            eprintln!("  {error:#}; {}", flux.daemon.log_tail());
            checks.push(back(format!("{work} (they never were)")));
            break;
        }
        checks.push(back(work));
        let usage = hold(&flux, &fleet, setup.sizes.settling)?;
        checks.push(memory(format!("Flux's memory for each after the {event}"), &usage));
    }
    Ok(checks)
}

struct Usage {
    resident_mib: f64,
    cpu_percent: f64,
}

/// Calls each agent once, which shows that it is there and uses its buffers, and then leaves them idle.
fn hold(flux: &LoneFlux, fleet: &Fleet, idling: Duration) -> Result<Usage> {
    let welcomes = fleet.welcomes();
    for host in &fleet.hosts {
        flux.client.send(&Call::of(host, &DnsStats {}))?.data().with_context(|| format!("agent {host}"))?;
    }
    let (start, before) = (Instant::now(), cpu_time(flux.pid())?);
    thread::sleep(idling);
    let cpu_percent = (cpu_time(flux.pid())? - before).div_duration_f64(start.elapsed()) * 100.0;
    fleet.check_whole(welcomes)?;
    ensure!(fleet.welcomes() == welcomes, "an idle agent lost its stream; {}", flux.daemon.log_tail());
    Ok(Usage { resident_mib: resident_mib(flux.pid())?, cpu_percent })
}
