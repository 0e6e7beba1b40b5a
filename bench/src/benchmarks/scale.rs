use anyhow::{Error, Result};
use coolmesh_mesh::sim::{Scale, scale};

use super::Setup;
use crate::report::{Check, Target};

const SEED: u64 = 1;
const REGIONS: usize = 5;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    // From a square to a cube, the logarithm grows by half.
    let (few, many) = (setup.sizes.simulated_root.pow(2), setup.sizes.simulated_root.pow(3));
    let simulate = |nodes| scale(SEED, nodes, REGIONS, setup.sizes.writes).map_err(Error::msg);
    let (small, large) = (simulate(few)?, simulate(many)?);

    let growth = |what, unit, pick: fn(&Scale) -> f64| {
        let target = Target::relative((3, 2), "the smaller cluster", Some(pick(&small)));
        Check::at_most(format!("Simulated: {what}, {many} nodes against {few}"), pick(&large), unit, target)
    };
    let longest = Some(large.longest_one_way.as_secs_f64() * 1000.0);
    Ok(vec![
        Check::at_most(
            format!("Simulated: a write on all of {many} nodes in {REGIONS} regions, p99"),
            large.p99_to_all.as_secs_f64() * 1000.0,
            "ms",
            Target::relative((3, 1), "the longest one-way delay", longest),
        ),
        growth("a node's traffic per write", "B", |scale| scale.bytes_per_write),
        growth("a node's traffic for membership", "B/s", |scale| scale.idle_bytes_per_second),
    ])
}
