//! The last hour of what the host and its containers have used. No I/O.
//!
//! It is kept here, and not among the facts, so that a quiet cluster writes nothing and nobody polls.

use std::collections::{BTreeMap, VecDeque};

use coolmesh_schema::{
    names::ContainerName,
    primitives::{History, HostHistory, Sample},
};

pub const STEP_SECONDS: u64 = 15;
const KEPT_SECONDS: u64 = 3600;
/// Past it, those that went first are forgotten early.
const MAX_CONTAINERS: usize = 1000;

/// A running container's counters.
pub struct Reading {
    pub name: ContainerName,
    pub labels: BTreeMap<String, String>,
    pub counters: Counters,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Counters {
    pub cpu_ns: u64,
    pub at_ns: u64,
}

#[derive(Default)]
pub struct Ledger {
    host: VecDeque<Sample>,
    containers: BTreeMap<ContainerName, Series>,
}

struct Series {
    labels: BTreeMap<String, String>,
    last: Counters,
    seen_at: u64,
    samples: VecDeque<Sample>,
}

impl Ledger {
    pub fn add(&mut self, host: Sample, readings: Vec<Reading>) {
        let at = host.at;
        // Samples from the future are there after the clock has been set back.
        let is_kept = |then: u64| then < at && then + KEPT_SECONDS > at;
        self.host.retain(|sample| is_kept(sample.at));
        self.host.push_back(host);
        self.containers.retain(|_, series| {
            series.samples.retain(|sample| is_kept(sample.at));
            is_kept(series.seen_at)
        });
        for Reading { name, labels, counters, memory_bytes } in readings {
            let mut series = Series { labels, last: counters, seen_at: at, samples: VecDeque::new() };
            // Another team's container may have had the name before.
            if let Some(before) = self.containers.remove(&name).filter(|it| it.labels == series.labels) {
                series.samples = before.samples;
                let cpu_millis = counters.rate_since(before.last);
                series.samples.push_back(Sample { at, cpu_millis, memory_bytes, disk_bytes: 0 });
            }
            self.containers.insert(name, series);
        }
        while self.containers.len() > MAX_CONTAINERS {
            let first = self.containers.iter().min_by_key(|(_, series)| series.seen_at);
            let Some(name) = first.map(|(name, _)| name.clone()) else { break };
            self.containers.remove(&name);
        }
    }

    pub fn read(&self, HostHistory { labels }: &HostHistory) -> History {
        let is_chosen = |series: &Series| {
            !labels.is_empty() && labels.iter().all(|(key, value)| series.labels.get(key) == Some(value))
        };
        let chosen = self.containers.iter().filter(|(_, series)| is_chosen(series));
        History {
            step_seconds: STEP_SECONDS,
            host: self.host.iter().copied().collect(),
            containers: chosen
                .map(|(name, it)| (name.clone(), it.samples.iter().copied().collect()))
                .collect(),
        }
    }
}

impl Counters {
    /// In thousandths of a core. A restart sets the count back to zero.
    fn rate_since(self, before: Self) -> u32 {
        let busy = self.cpu_ns.checked_sub(before.cpu_ns).unwrap_or(self.cpu_ns);
        let elapsed = self.at_ns.saturating_sub(before.at_ns).max(1);
        u32::try_from(u128::from(busy) * 1000 / u128::from(elapsed)).unwrap_or(u32::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labelled(app: &str) -> BTreeMap<String, String> {
        [("app".into(), app.into())].into()
    }

    /// `web` has been busy for so many seconds in all.
    fn add(ledger: &mut Ledger, at: u64, web: Option<(&str, u64)>) {
        let reading = web.map(|(app, busy)| Reading {
            name: "web".parse().unwrap(),
            labels: labelled(app),
            counters: Counters { cpu_ns: busy * 1_000_000_000, at_ns: at * 1_000_000_000 },
            memory_bytes: 7,
        });
        ledger.add(Sample { at, ..Sample::default() }, Vec::from_iter(reading));
    }

    fn rates(ledger: &Ledger, app: &str) -> Vec<u32> {
        let history = ledger.read(&HostHistory { labels: labelled(app) });
        history.containers.values().flatten().map(|sample| sample.cpu_millis).collect()
    }

    #[test]
    fn a_container_is_followed_through_a_restart_and_remembered_for_an_hour() {
        let mut ledger = Ledger::default();
        for (at, busy) in [(15, 10), (30, 40), (45, 3)] {
            add(&mut ledger, at, Some(("shop", busy)));
        }
        assert_eq!((rates(&ledger, "shop"), rates(&ledger, "blog")), (vec![2000, 200], vec![]));
        assert!(ledger.read(&HostHistory::default()).containers.is_empty());
        add(&mut ledger, 3630, None);
        assert_eq!(rates(&ledger, "shop"), [200]);
        add(&mut ledger, 3645, None);
        assert!(ledger.containers.is_empty());
        assert_eq!(Vec::from_iter(ledger.host.iter().map(|it| it.at)), [3630, 3645]);
    }

    #[test]
    fn neither_a_reused_name_nor_a_clock_set_back_shows_older_samples() {
        let mut ledger = Ledger::default();
        for (at, app) in [(15, "shop"), (30, "shop"), (45, "blog"), (60, "blog")] {
            add(&mut ledger, at, Some((app, at)));
        }
        assert_eq!((rates(&ledger, "shop"), rates(&ledger, "blog")), (vec![], vec![1000]));
        add(&mut ledger, 30, None);
        assert_eq!(Vec::from_iter(ledger.host.iter().map(|it| it.at)), [15, 30]);
    }
}
