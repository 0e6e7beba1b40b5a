use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use coolmesh_lab::{GRACEFUL_SERVER, Load};
use serde_json::json;

use super::Setup;
use crate::{
    measure::percentile,
    report::{Check, Target},
    systems::apps,
};

const DEADLINE: Duration = Duration::from_secs(2);
/// Of which the request itself takes three seconds.
const SLOW_DEADLINE: Duration = Duration::from_secs(5);
const ROLLOUTS_PER_ROLLBACK: usize = 4;

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    setup.hosts(3, |cluster| {
        let lab = cluster.lab.manifest()?;
        let release = |number: usize| {
            let fields = json!({"replicas": 3, "command": ["sh", "-c", GRACEFUL_SERVER], "env": {"RELEASE": number.to_string()}});
            apps::queue(&lab, "web", fields)
        };
        let first = release(0)?;
        apps::finish(&lab, &first)?;
        let rollback = format!("/applications/{}/rollback", first["uuid"].as_str().context("it has no uuid")?);
        let ingresses = lab.hosts.iter().filter_map(|host| host.ingress);
        let loads: Vec<_> = ingresses.map(|at| [Load::http(at, "web.test", DEADLINE), Load::slow("POST", at, "web.test", SLOW_DEADLINE)]).collect();

        let (rollbacks, mut seconds) = (setup.sizes.rollbacks, Vec::new());
        for number in 1..=rollbacks * ROLLOUTS_PER_ROLLBACK {
            let start = Instant::now();
            apps::finish(&lab, &release(number)?)?;
            seconds.push(start.elapsed().as_secs_f64());
            if number % ROLLOUTS_PER_ROLLBACK == 0 {
                apps::finish(&lab, &lab.api(&rollback, Some(&json!({})))?)?;
            }
        }
        let tallies: Vec<_> = loads.into_iter().map(|pair| pair.map(Load::finish)).collect();
        tallies.iter().flatten().flat_map(|tally| &tally.causes).for_each(|cause| eprintln!("  failed {cause}"));
        let failed: u64 = tallies.iter().flatten().map(|tally| tally.failed).sum();
        let sent = |kind: usize| tallies.iter().map(|pair| pair[kind].sent).sum::<u64>() as f64;
        let work = format!("Failed requests in {} rollouts and {rollbacks} rollbacks of 3 replicas", seconds.len());
        Ok(vec![
            Check::at_most(work, failed as f64, "", Target::Fixed(0.0)),
            Check::noted("Quick requests among them", sent(0), ""),
            Check::noted("Slow requests among them", sent(1), ""),
            Check::noted("One such rollout, p50", percentile(&seconds, 50), "s"),
        ])
    })
}
