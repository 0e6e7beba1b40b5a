//! Since when each host has been down in the mesh, and whether it went in company. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use coolmesh_schema::names::{HostId, Region};

/// Hosts that fall this close to each other have vanished together, however short the grace period.
const TOGETHER: Duration = Duration::from_secs(10);

pub struct Absences {
    grace: Duration,
    since: BTreeMap<HostId, Instant>,
    paused: BTreeSet<HostId>,
    /// No absence counts from before this.
    watched_since: Option<Instant>,
    blind_since: Option<Instant>,
}

impl Absences {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            since: BTreeMap::new(),
            paused: BTreeSet::new(),
            watched_since: None,
            blind_since: None,
        }
    }

    /// Gives every host a whole grace period from now.
    pub fn start_afresh(&mut self, now: Instant) {
        self.watched_since = Some(now);
    }

    /// No replica of the mesh answers.
    pub fn observe_nothing(&mut self, now: Instant) {
        self.blind_since.get_or_insert(now);
    }

    /// `hosts` are all of the cluster's, each with whether it is down.
    pub fn observe(&mut self, hosts: &[(&HostId, &Region, bool)], now: Instant) {
        if self.blind_since.take().is_some_and(|since| now - since > self.grace) {
            self.start_afresh(now);
        }
        let down: BTreeSet<_> =
            hosts.iter().filter(|(.., is_down)| *is_down).map(|(host, ..)| *host).collect();
        // A partition heals host by host, and the last to return is no more lost than the first.
        if self.paused.iter().any(|host| !down.contains(host)) {
            self.paused.iter().for_each(|host| _ = self.since.insert(host.clone(), now));
        }
        self.since.retain(|host, _| down.contains(host));
        down.iter().for_each(|host| _ = self.since.entry((*host).clone()).or_insert(now));

        let standing: BTreeSet<_> =
            hosts.iter().filter(|(.., is_down)| !is_down).map(|(_, region, _)| *region).collect();
        let fallen: Vec<_> = hosts
            .iter()
            .filter_map(|(host, region, _)| Some((*host, *region, *self.since.get(*host)?)))
            .collect();
        let is_paused = |(_, region, at): &&(&HostId, &Region, Instant)| {
            let company = || fallen.iter().filter(|(.., other)| *at.max(other) - *at.min(other) <= TOGETHER);
            let took_its_region =
                !standing.contains(region) && company().filter(|(_, other, _)| other == region).count() >= 2;
            took_its_region || company().count() >= hosts.len().div_ceil(3).max(2)
        };
        self.paused = fallen.iter().filter(is_paused).map(|(host, ..)| (*host).clone()).collect();
    }

    pub fn is_paused(&self, host: &HostId) -> bool {
        self.paused.contains(host)
    }

    pub fn is_overdue(&self, host: &HostId, now: Instant) -> bool {
        let since =
            self.since.get(host).map(|since| self.watched_since.map_or(*since, |start| start.max(*since)));
        self.blind_since.is_none() && since.is_some_and(|since| now - since >= self.grace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host is its region's letter and a digit.
    struct Cluster(Absences, Vec<(HostId, Region)>, Instant);

    impl Cluster {
        fn of(hosts: &str) -> Self {
            let hosts = hosts.split(' ').map(|name| (name.parse().unwrap(), name[..1].parse().unwrap()));
            Self(Absences::new(Duration::from_secs(10)), hosts.collect(), Instant::now())
        }

        /// Gives those that may be replaced at that second.
        fn at(&mut self, second: u64, down: &str) -> String {
            let Self(absences, hosts, start) = self;
            let now = *start + Duration::from_secs(second);
            absences.observe(
                &Vec::from_iter(hosts.iter().map(|(id, region)| (id, region, down.contains(id.as_str())))),
                now,
            );
            let lost = hosts.iter().filter(|(id, _)| absences.is_overdue(id, now) && !absences.is_paused(id));
            Vec::from_iter(lost.map(|(id, _)| id.as_str())).join(" ")
        }
    }

    #[test]
    fn one_host_is_given_up_after_its_grace_even_if_it_is_a_whole_region_and_a_third() {
        let mut cluster = Cluster::of("a1 a2 b1");
        assert_eq!(
            [(0, "b1"), (9, "b1"), (10, "b1"), (11, ""), (12, "b1")].map(|(at, down)| cluster.at(at, down)),
            ["", "", "b1", "", ""]
        );
    }

    #[test]
    fn a_region_or_a_third_that_vanishes_together_is_not() {
        for (down, lost) in [("b1 b2", ""), ("a1 a2 c1", ""), ("a1 b1", "a1 b1"), ("a1 a2", "a1 a2")] {
            let mut cluster = Cluster::of("a1 a2 a3 a4 b1 b2 c1 c2 c3");
            cluster.at(0, down);
            assert_eq!(cluster.at(600, down), lost, "{down}");
        }
    }

    #[test]
    fn hosts_that_fall_far_apart_are_each_given_up() {
        let mut cluster = Cluster::of("a1 a2 b1 b2");
        assert_eq!(
            [(0, "b1"), (60, "b1 b2"), (70, "b1 b2")].map(|(at, down)| cluster.at(at, down)),
            ["", "b1", "b1 b2"]
        );
    }

    #[test]
    fn the_last_of_a_partition_to_return_has_a_grace_period_of_its_own() {
        let mut cluster = Cluster::of("a1 a2 b1 b2");
        assert_eq!(
            [(0, "b1 b2"), (60, "b2"), (69, "b2"), (70, "b2")].map(|(at, down)| cluster.at(at, down)),
            ["", "", "", "b2"]
        );
    }

    #[test]
    fn a_new_leader_and_one_that_was_blind_wait_before_they_judge() {
        let mut cluster = Cluster::of("a1 a2 b1");
        cluster.at(0, "b1");
        cluster.0.start_afresh(cluster.2 + Duration::from_secs(60));
        assert_eq!([69, 70].map(|at| cluster.at(at, "b1")), ["", "b1"]);
        cluster.0.observe_nothing(cluster.2 + Duration::from_secs(71));
        assert_eq!([100, 109, 110].map(|at| cluster.at(at, "b1")), ["", "", "b1"]);
    }
}
