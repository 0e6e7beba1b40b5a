//! One seeded history of writes and faults, checked against the model.

use std::{collections::BTreeMap, time::Duration};

use coolmesh_schema::facts::MemberState;
use rand::RngExt;

use super::{
    Index, Simulation, delays,
    fakes::{self, Disk},
    model::Model,
};
use crate::protocol::entry::{Entry, Row};

const STEPS: usize = 40;
/// Long enough for the slowest repair: a dead link noticed, redialled after a back-off, and compared.
const SETTLING: Duration = Duration::from_secs(60);
/// These are the seeds, so they can always be dialled and are never evicted.
const SEED_HOSTS: usize = 2;

/// What a run that held did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outcome {
    pub writes: usize,
    /// Recoveries from a lost or forked log, by the processes that ran at the end.
    pub recoveries: u64,
    /// Simulated time from the end of the faults until every host agreed.
    pub settled_in: Duration,
}

/// Runs hosts through loss, delay, reordering, partitions, freezes, restarts, wrong clocks, full and
/// wiped disks, restored snapshots and an eviction. The error starts with the seed.
pub fn chaos(seed: u64) -> Result<Outcome, String> {
    Chaos::new(seed).run().map_err(|fault| format!("seed {seed}: {fault}"))
}

struct Chaos {
    sim: Simulation,
    model: Model,
    snapshots: BTreeMap<Index, Disk>,
    evicted: Option<Index>,
}

impl Chaos {
    fn new(seed: u64) -> Self {
        // Now and then there are too many hosts for each to link to all.
        let hosts = if seed % 50 == 49 { 32 } else { 3 + seed as usize % 4 };
        let far = Duration::from_millis(5 + seed * 37 % 100);
        let mut sim = Simulation::new(seed, hosts, delays(1 + (seed as usize / 4) % 3, |_, _| far));
        sim.network.loss = sim.rng.random_range(0.0..0.1);
        sim.network.jitter = Duration::from_millis(sim.rng.random_range(0..20));
        for host in 0..hosts {
            sim.network.sites[host].behind_nat = host >= SEED_HOSTS && sim.rng.random_bool(0.2);
            sim.boot(host);
        }
        Self { sim, model: Model::default(), snapshots: BTreeMap::new(), evicted: None }
    }

    fn run(mut self) -> Result<Outcome, String> {
        for _ in 0..STEPS {
            let host = self.sim.rng.random_range(0..self.sim.hosts.len());
            self.check(host)?;
            self.act(host);
            let longest = if self.sim.rng.random_bool(0.1) { 3000 } else { 100 };
            let pause = Duration::from_millis(self.sim.rng.random_range(0..longest));
            self.sim.run_for(pause);
        }

        self.sim.network.heal();
        for host in 0..self.sim.hosts.len() {
            self.sim.hosts[host].frozen_until = self.sim.now;
            if std::mem::take(&mut self.sim.disk_mut(host).full) || self.sim.hosts[host].process.is_none() {
                self.sim.boot(host);
            }
            self.check(host)?;
        }
        // The only disk that had the eviction may have lost it.
        if let Some(evicted) = self.evicted {
            self.evict(0, evicted);
        }

        let evicted = self.evicted;
        let settled = self
            .sim
            .run_until(SETTLING, Duration::from_millis(250), |sim| disagreement(sim, evicted).is_none());
        let settled_in = settled.ok_or_else(|| disagreement(&self.sim, evicted).unwrap_or_default())?;
        (0..self.sim.hosts.len()).try_for_each(|host| self.check(host))?;
        let recoveries = self.sim.running().map(|(_, process)| process.replica.counters().recoveries).sum();
        Ok(Outcome { writes: self.model.len(), recoveries, settled_in })
    }

    fn check(&mut self, host: Index) -> Result<(), String> {
        if self.sim.hosts[host].process.is_some() { self.model.check(&self.sim, host) } else { Ok(()) }
    }

    fn act(&mut self, host: Index) {
        let sim = &mut self.sim;
        let other = sim.rng.random_range(0..sim.hosts.len());
        match sim.rng.random_range(0..40) {
            0 | 1 => sim.network.sites.iter_mut().for_each(|site| site.side = sim.rng.random_range(0..2)),
            2 => sim.network.cuts.extend([(host.min(other), host.max(other))]),
            3 | 4 => sim.network.heal(),
            5 => sim.power_off(host),
            6 => sim.stop_for_restart(host),
            7 | 8 => sim.boot(host),
            9 => sim.freeze(host, Duration::from_secs(3)),
            10 => sim.disk_mut(host).full ^= true,
            11..=13 => drop(self.snapshots.insert(host, sim.disk(host).clone())),
            14..=16 => {
                // With no snapshot, the disk is wiped.
                sim.power_off(host);
                *sim.disk_mut(host) = self.snapshots.get(&host).cloned().unwrap_or_default();
                self.model.forget(host);
                sim.boot(host);
            }
            17 if other >= SEED_HOSTS && other != host && self.evicted.is_none() => self.evict(host, other),
            18 | 19 => force_checkpoint(sim, host),
            _ if sim.hosts[host].process.is_none() => sim.boot(host),
            _ => {
                for _ in 0..sim.rng.random_range(1..4) {
                    let (key, delete) =
                        (format!("k{}", sim.rng.random_range(0..3)), sim.rng.random_bool(0.4));
                    self.model.write(sim, host, &key, delete);
                }
            }
        }
    }

    fn evict(&mut self, host: Index, target: Index) {
        let eviction = fakes::eviction(self.sim.hosts[target].id.clone());
        if self.sim.with_replica(host, |replica| replica.evict(eviction)).is_ok() {
            self.evicted = Some(target);
        }
    }
}

/// A large row comes and goes, in a table that no version knows, and the log outgrows its rows.
fn force_checkpoint(sim: &mut Simulation, host: Index) {
    let ballast = "x".repeat(24 << 10);
    for body in [Some(ballast.as_str()), None] {
        // A host that is off or out of disk makes none.
        let _ = sim.with_replica(host, |replica| {
            replica.write_rows(&[Row { table: "ballast", key: "b", body, written: None }])
        });
    }
}

/// Some way in which the members do not yet agree on the rows or on each other.
fn disagreement(sim: &Simulation, evicted: Option<Index>) -> Option<String> {
    let members = || (0..sim.hosts.len()).filter(|host| Some(*host) != evicted);
    for host in members() {
        for (origin, subject) in sim.hosts.iter().enumerate() {
            let head =
                |on: Index| sim.disk(on).logs.get(&subject.id).and_then(|log| log.last()).map(Entry::head);
            let member = Some(origin) != evicted;
            if head(host) != head(origin).filter(|_| member) {
                let [there, here] = [head(origin), head(host)].map(|head| head.map(|head| head.dot));
                return Some(format!(
                    "host {host} has the log of host {origin} at {here:?}, which has it at {there:?}"
                ));
            }
            if sim.state(host, origin) != member.then_some(MemberState::Alive) {
                return Some(format!("host {host} holds host {origin} to be {:?}", sim.state(host, origin)));
            }
        }
    }
    None
}
