//! Two control nodes and two regions, under faults and under an operator's hands.

mod operations;

use std::time::Duration;

use anyhow::Result;
use coolmesh_lab::drills::{self, Drill, STEPS};

use crate::scene::in_lab;

#[test]
fn the_leader_may_die_at_any_step_or_freeze() -> Result<()> {
    in_lab(&drills::options(), |scene| {
        let drill = Drill::new(scene)?;
        for step in STEPS {
            let takeover = drill.lose_leader_at(step)?;
            assert_eq!(takeover.repeats, 0, "at {step}");
            takeover.requests.checked()?;
        }
        let pause = drill.pause_leader()?;
        assert_eq!(pause.effects, 0);
        pause.requests.checked().map(drop)
    })
}

#[test]
fn no_request_fails_when_a_host_a_region_or_the_whole_control_plane_goes() -> Result<()> {
    in_lab(&drills::options(), |scene| {
        let drill = Drill::new(scene)?;
        drill.black_out()?.1.checked()?;
        drill.part_regions(Duration::ZERO)?.requests.checked()?;
        drill.lose_host()?.requests.checked().map(drop)
    })
}

#[test]
fn a_short_run_of_chaos_leaves_everything_as_intended() -> Result<()> {
    in_lab(&drills::options(), |scene| coolmesh_lab::chaos(scene, 1, 10))
}
