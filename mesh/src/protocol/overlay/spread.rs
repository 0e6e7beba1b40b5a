//! Reaching one host, or all of them, over the few links that each has.
//!
//! A broadcast enters each other region once. Within a region, a host that is given an arc of the
//! ring splits it among its neighbours in that arc, so everyone gets one copy within log n hops. Cargo
//! is passed on before it is verified or stored, and so does not wait on any disk. Whatever a dead
//! link swallows is fetched by anti-entropy.

use rand::seq::IteratorRandom;

use super::{
    Output, Overlay,
    links::LinkId,
    ring::{FULL_MESH_HOSTS, clockwise, distance},
    swim::Source,
};
use crate::protocol::{
    Key, Time, ToReplica,
    wire::{self, Cargo, Datagram, Frame, Probe, Route, Scope},
};

const MAX_HOPS: usize = 14;

impl Overlay {
    pub(super) fn broadcast(&mut self, cargo: &Cargo) {
        let others = self.rings.regions().filter(|region| **region != self.region);
        let targets: Vec<_> = others
            .filter_map(|region| {
                let ring = || self.rings.after(region, self.key);
                ring().find(|key| !self.swim.is_doubted(*key)).or_else(|| ring().next())
            })
            .collect();
        for target in targets {
            self.forward(Scope::Region, Route { target, path: Vec::new() }, cargo);
        }
        self.cover(self.key, cargo);

        // A neighbour in another region that is held to be down stands on no ring. It has a link, so it
        // may well be back from a partition, and then it must hear that this host is too.
        let unplaced = self
            .neighbours
            .keys()
            .filter(|key| self.down.contains(key) && self.region_of(**key) != Some(&self.region));
        for key in unplaced.copied().collect::<Vec<_>>() {
            self.send(key, &Frame::Spread(Scope::Arc { end: key }, cargo.clone()));
        }
    }

    pub(super) fn handle_spread(&mut self, from: Key, scope: Scope, cargo: Cargo, now: Time) {
        match scope {
            Scope::Arc { end } if end == self.key => {}
            Scope::Arc { end } => self.cover(end, &cargo),
            Scope::Region(route) if self.region_of(route.target) == Some(&self.region) => {
                self.cover(self.key, &cargo)
            }
            Scope::Host(route) if route.target == self.key => {}
            Scope::Region(route) => return self.forward(Scope::Region, route, &cargo),
            Scope::Host(route) => return self.forward(Scope::Host, route, &cargo),
        }
        match cargo {
            Cargo::Standing(standing) => {
                let neighbour = self.neighbours.contains_key(&standing.key);
                self.swim.hear(standing, Source::Verdict { neighbour }, now);
            }
            Cargo::Restarting(key) => self.swim.excuse(key, now),
            cargo => self.output.push_back(Output::Replica(ToReplica::Cargo(from, cargo))),
        }
    }

    pub(super) fn forward(&mut self, scope: fn(Route) -> Scope, mut route: Route, cargo: &Cargo) {
        if let Some(link) = self.next_hop(&route) {
            route.path.push(self.key);
            self.output
                .push_back(Output::Frame(link, wire::encode(&Frame::Spread(scope(route), cargo.clone()))));
        }
    }

    pub(super) fn relay(&mut self, mut route: Route, probe: Probe, detour: bool) {
        let others =
            self.neighbours.iter().filter(|(key, _)| **key != route.target && !self.down.contains(key));
        let detour = detour.then(|| others.choose(&mut self.rng)).flatten().map(|(_, link)| *link);
        if let Some(link) = detour.or_else(|| self.next_hop(&route)) {
            route.path.push(self.key);
            self.output.push_back(Output::Datagram(link, wire::encode(&Datagram::Probe(route, probe))));
        }
    }

    /// Sends to the hosts of this region between this one and `end`: all of them, if `end` is this one.
    fn cover(&mut self, end: Key, cargo: &Cargo) {
        let me = self.key;
        let in_arc = |key: Key, end: Key| end == me || clockwise(me, key) < clockwise(me, end);
        let around = self.neighbours.range(me..).chain(self.neighbours.range(..me));
        let mut frames = Vec::new();
        let mut next = end;
        for (&key, &link) in around.rev().filter(|(key, _)| in_arc(**key, end)) {
            if self.region_of(key) == Some(&self.region) {
                // One that may be dead gets its own copy, and nobody else's.
                let end = if self.is_dependable(key) { std::mem::replace(&mut next, key) } else { key };
                frames.push(Output::Frame(
                    link,
                    wire::encode(&Frame::Spread(Scope::Arc { end }, cargo.clone())),
                ));
            }
        }
        self.output.extend(frames);

        // Hosts before the first neighbour are in nobody's arc: new ones, and those behind NAT.
        let passed_over = self.rings.after(&self.region, me).take_while(|key| in_arc(*key, next));
        let unlinked: Vec<_> =
            passed_over.filter(|key| !self.neighbours.contains_key(key)).take(FULL_MESH_HOSTS).collect();
        for target in unlinked {
            self.forward(Scope::Host, Route { target, path: Vec::new() }, cargo);
        }
    }

    /// The target itself, or else the neighbour nearest to it that has not had the message: in the
    /// target's region if there is one, else in this host's.
    fn next_hop(&self, route: &Route) -> Option<LinkId> {
        if route.path.len() >= MAX_HOPS {
            return None;
        }
        if let Some(link) = self.neighbours.get(&route.target) {
            return Some(*link);
        }
        let goal = self.region_of(route.target);
        let rank = |key: Key| {
            let region = self.region_of(key);
            (
                !self.is_dependable(key),
                region != goal,
                region != Some(&self.region),
                distance(key, route.target),
            )
        };
        let fresh = self.neighbours.iter().filter(|(key, _)| !route.path.contains(key));
        fresh.min_by_key(|(key, _)| rank(**key)).map(|(_, link)| *link)
    }

    fn is_dependable(&self, key: Key) -> bool {
        self.is_alive(key) && !self.swim.is_doubted(key)
    }
}
