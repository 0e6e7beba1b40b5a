use std::time::Duration;

use anyhow::{Context, Result};
use coolmesh_lab::{
    Tally,
    drills::{self, Drill, STEPS},
};

use super::{Setup, measured};
use crate::{
    report::{Check, Target},
    systems::coolmesh::Coolmesh,
};

/// The control plane's default.
const GRACE_SECS: f64 = 10.0;
/// A request that met a dead host first waits out a dial of a whole second.
const UNDELAYED_MS: f64 = 500.0;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    measured(Coolmesh::start_lab(&setup.sandbox, &drills::options()), |cluster| {
        let drill = Drill::new(&cluster.lab)?;
        let steps = &STEPS[STEPS.len() - setup.sizes.takeovers..];
        let takeovers =
            steps.iter().map(|step| drill.lose_leader_at(step).context(*step)).collect::<Result<Vec<_>>>()?;
        let slowest = takeovers.iter().map(|it| it.took).max().unwrap_or_default();
        let repeats: usize = takeovers.iter().map(|it| it.repeats).sum();
        let (pause, (reboot, blackout)) = (drill.pause_leader()?, drill.black_out()?);
        let (loss, partition) = (drill.lose_host()?, drill.part_regions(setup.sizes.partition)?);
        let seconds = |work: &str, took: Duration, most| {
            Check::at_most(work, took.as_secs_f64(), "s", Target::Fixed(most))
        };
        let none = |work: &str, count: usize| Check::at_most(work, count as f64, "", Target::Fixed(0.0));
        let failed = |fault: &str, tally: Tally| {
            tally.causes.iter().for_each(|cause| eprintln!("  failed {cause}"));
            none(&format!("{fault}: failed requests, of {}", tally.sent), tally.failed as usize)
        };
        let later = loss.later.slowest.as_secs_f64() * 1000.0;
        Ok(vec![
            seconds(&format!("Leader off: slowest takeover, of {} steps", steps.len()), slowest, 3.0),
            none("Leader off: containers made or started twice", repeats),
            failed("Leader off", takeovers.into_iter().map(|it| it.requests).sum()),
            none("Leader paused: changes to containers once it wakes", pause.effects),
            failed("Leader paused", pause.requests),
            failed("No control plane, a host reboots", blackout),
            Check::noted("No control plane, a host reboots: until it serves", reboot.as_secs_f64(), "s"),
            failed("Host off", loss.requests),
            Check::at_most(
                "Host off: slowest request begun 4 s later",
                later,
                "ms",
                Target::Fixed(UNDELAYED_MS),
            ),
            seconds("Host off: until every replica serves", loss.replaced_in, GRACE_SECS + 5.0),
            failed("Regions parted", partition.requests),
            seconds("Regions parted: from healing until the mesh agrees", partition.agreed_in, 5.0),
        ])
    })
}
