//! Many protocol-only hosts on one Flux.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::wait;
use coolmesh_schema::names::HostId;
use tokio::runtime::Runtime;

use super::{
    agent::{Agent, Roll},
    flux::LoneFlux,
};

/// A fleet grows by this many at a time: only a restart of Flux makes all its hosts dial at once.
const JOINING_AT_ONCE: usize = 100;
const JOINING_LIMIT: Duration = Duration::from_secs(60);

pub struct Fleet {
    pub hosts: Vec<HostId>,
    roll: Arc<Roll>,
    /// Runs the agents.
    _runtime: Runtime,
}

impl Fleet {
    /// Returns once all are connected.
    pub fn gather(flux: &LoneFlux, count: usize) -> Result<Self> {
        let hosts =
            (0..count).map(|number| format!("{number:026}").parse()).collect::<Result<Vec<HostId>, _>>()?;
        let (runtime, roll) = (Runtime::new()?, Arc::<Roll>::default());
        for (earlier, batch) in (0..).step_by(JOINING_AT_ONCE).zip(hosts.chunks(JOINING_AT_ONCE)) {
            for id in batch {
                let (token, roll) = (flux.token(id)?, roll.clone());
                runtime.spawn(Agent { id: id.clone(), token, flux: flux.trust.endpoint()?, roll }.run());
            }
            wait::until("more agents to connect", JOINING_LIMIT, || {
                let present = roll.present.load(Ordering::Relaxed);
                ensure!(present == earlier + batch.len(), "{present} have; {}", roll.describe_failure());
                Ok(())
            })
            .with_context(|| flux.daemon.log_tail())?;
        }
        Ok(Self { hosts, roll, _runtime: runtime })
    }

    /// How many times an agent has been let in.
    pub fn welcomes(&self) -> usize {
        self.roll.welcomes.load(Ordering::Relaxed)
    }

    /// Fails unless every agent is connected, and there have been at least this many welcomes.
    pub fn check_whole(&self, welcomes: usize) -> Result<()> {
        let absent = self.hosts.len() - self.roll.present.load(Ordering::Relaxed);
        let missing = absent.max(welcomes.saturating_sub(self.welcomes()));
        ensure!(missing == 0, "{missing} agents are missing; {}", self.roll.describe_failure());
        Ok(())
    }
}
