use std::{
    collections::BTreeSet,
    hint, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Flux, Impairment, Options, wait};
use coolmesh_schema::{
    facts::MemberState,
    names::{HostId, Region},
    primitives::MeshWatch,
};

use super::Setup;
use crate::{
    report::{Check, Target},
    systems::coolmesh::Coolmesh,
};

const HOSTS: usize = 6;
const REGIONS: [&str; 3] = ["eu", "us", "ap"];

pub fn run(setup: &Setup) -> Result<Vec<Check>> {
    let cores = thread::available_parallelism()?.get();
    let scenarios = [
        ("5% loss and every core busy", Impairment { delay_ms: 0, loss_percent: 5.0 }, cores),
        ("200 ms each way between regions", Impairment { delay_ms: 200, loss_percent: 0.0 }, 0),
    ];
    let check = |(name, impairment, busy_cores)| {
        let deaths = deaths(setup, impairment, busy_cores).context(name)?;
        let work = format!("Live hosts declared dead in {} s of {name}", setup.sizes.hardship.as_secs());
        Ok(Check::at_most(work, deaths as f64, "", Target::Fixed(0.0)))
    };
    scenarios.into_iter().map(check).collect()
}

fn deaths(setup: &Setup, impairment: Impairment, busy_cores: usize) -> Result<usize> {
    let regions = REGIONS.iter().map(|name| name.parse()).collect::<Result<Vec<Region>, _>>()?;
    let options = Options { hosts: HOSTS, regions: regions.clone(), ..Options::default() };
    let cluster = Coolmesh::start_lab(&setup.sandbox, &options)?;
    for (index, one) in regions.iter().enumerate() {
        regions[..index].iter().try_for_each(|other| cluster.lab.link(one, other, impairment))?;
    }

    let end = Instant::now() + setup.sizes.hardship;
    thread::scope(|scope| {
        for _ in 0..busy_cores {
            scope.spawn(|| {
                while Instant::now() < end {
                    hint::spin_loop();
                }
            });
        }
        Ok(wait::each(&cluster.nodes, |node| deaths_seen_by(&cluster.flux, &node.id, end))?.into_iter().sum())
    })
}

/// How often the host's watch showed a member as no longer alive.
fn deaths_seen_by(flux: &Flux, host: &HostId, end: Instant) -> Result<usize> {
    let mut watch = MeshWatch { cursor: None, wait_ms: 5000 };
    let (mut dead, mut deaths) = (BTreeSet::new(), 0);
    while Instant::now() < end {
        // Flux's stream crosses the same bad links.
        let page =
            wait::until("a page of the watch", Duration::from_secs(60), || flux.dispatch(host, &watch))?;
        ensure!(page.members.len() == HOSTS, "{host} knows {} of {HOSTS} members", page.members.len());
        let now_dead: BTreeSet<_> = page
            .members
            .into_iter()
            .filter(|one| one.state != MemberState::Alive)
            .map(|one| one.id)
            .collect();
        deaths += now_dead.difference(&dead).count();
        (dead, watch.cursor) = (now_dead, Some(page.cursor));
    }
    Ok(deaths)
}
