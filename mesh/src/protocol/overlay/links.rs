//! Links to neighbours: making them, keeping one for each, and closing those that are dead or spare.

use std::{net::SocketAddr, ops::Bound, time::Duration};

use coolmesh_schema::names::HostId;
use rand::seq::IteratorRandom;

use super::{Output, Overlay, ring::FULL_MESH_HOSTS, swim::Source};
use crate::{
    limits::MAX_LINKS,
    protocol::{
        Key, Time, ToReplica,
        wire::{self, Cargo, Datagram, Frame, Hello, Reason, Standing},
    },
};

/// How long a link may leave pings unanswered.
const SILENCE: Duration = Duration::from_secs(4);
/// The same, while another process claims its host's identity.
const CONTEST: Duration = Duration::from_millis(600);
const PING_PERIOD: Duration = Duration::from_millis(400);
/// Two links to one host that are made within this time crossed each other on the way.
const CROSSING: Duration = Duration::from_secs(2);
/// How long a link outlives the need for it.
const LINGER: Duration = Duration::from_secs(10);
/// How long a duplicate stays away before it looks whether the other is still there.
const ASIDE: Duration = Duration::from_secs(15);
const SEEDS_AT_ONCE: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// A connection whose other end has proved who it is.
#[derive(Debug, Clone)]
pub struct Connected {
    pub link: LinkId,
    pub host: HostId,
    pub remote: SocketAddr,
    /// The address that this host dialled, if it did.
    pub dialled: Option<SocketAddr>,
    pub round_trip: Duration,
}

pub struct Link {
    pub peer: Key,
    pub made: Connected,
    since: Time,
    hello: Option<Hello>,
    /// Since when an answer is awaited, and when to ask again.
    test: Option<(Time, Time)>,
    /// A link from another process with this host's identity, which waits on the test of this one.
    rival: Option<LinkId>,
    wanted_at: Time,
}

impl Overlay {
    pub fn handle_connected(&mut self, made: Connected, now: Time) {
        let (link, peer) = (made.link, Key::of(&made.host));

        let refusal = if self.evicted.contains(&peer) {
            Some(Reason::Evicted)
        } else if self.aside_until.is_some() || self.evicted.contains(&self.key) {
            Some(Reason::Unneeded)
        } else {
            (self.links.len() >= MAX_LINKS).then_some(Reason::TooManyLinks)
        };
        if let Some(reason) = refusal {
            if let Some(address) = made.dialled {
                self.dialler.finish(address, true, now);
                self.dialler.shun(address, now);
            }
            self.output.push_back(Output::Close(link, reason));
            return;
        }
        let test = Some((now, Time::MAX));
        self.links
            .insert(link, Link { peer, made, since: now, hello: None, test, rival: None, wanted_at: now });
        let (generation, members) = (self.swim.me().generation, self.swim.digest());
        let hello = Frame::Hello(Hello { boot: self.boot, uptime: now, generation, members });
        self.output.push_back(Output::Frame(link, wire::encode(&hello)));
    }

    pub fn handle_dial_failed(&mut self, address: SocketAddr, now: Time) {
        self.dialler.finish(address, false, now);
        self.review_at(now);
    }

    pub fn handle_closed(&mut self, link: LinkId, reason: Option<Reason>, now: Time) {
        let Some(closed) = self.links.get(&link) else { return };
        if let Some(reason @ (Reason::Evicted | Reason::TooManyLinks | Reason::FrameTooLarge)) = reason {
            tracing::warn!(peer = %closed.made.host, "a peer refuses this host: {}", reason.text());
            closed.made.dialled.inspect(|address| self.dialler.shun(*address, now));
        }
        self.unlink(link, now);
        if reason == Some(Reason::Duplicate) {
            self.stand_aside(now);
        }
        self.settle(now);
    }

    /// Notes a sign of life. Gives the peer, if the link is the one in use for it.
    pub(super) fn heard_on(&mut self, id: LinkId, now: Time) -> Option<Key> {
        let link = self.links.get_mut(&id)?;
        let peer = link.peer;
        if self.neighbours.get(&peer) != Some(&id) {
            return None;
        }
        link.test = None;
        let Some(rival) = link.rival.take() else { return Some(peer) };

        tracing::error!(host = %link.made.host, "two running hosts have one identity; the newer is refused");
        let loser = if self.age(rival, now) > self.age(id, now) { id } else { rival };
        self.close(loser, Reason::Duplicate, now);
        if loser == id {
            self.adopt(rival, now);
        }
        (loser != id).then_some(peer)
    }

    pub(super) fn handle_hello(&mut self, id: LinkId, hello: Hello, now: Time) {
        let Some(link) = self.links.get_mut(&id).filter(|link| link.hello.is_none()) else { return };
        link.hello = Some(hello);
        link.since = now;
        let (peer, remote, dialled) = (link.peer, link.made.remote, link.made.dialled);
        // TLS lets a client finish before the server has judged it, so only this shows that a dial worked.
        if let Some(address) = dialled {
            self.dialler.finish(address, true, now);
            self.seeds.entry(address).and_modify(|known| *known = true);
        }
        if peer == self.key {
            dialled.inspect(|address| self.dialler.shun(*address, now));
            if hello.boot == self.boot {
                self.close(id, Reason::Unneeded, now);
            } else if hello.uptime.saturating_add(link.made.round_trip) < now {
                tracing::error!(%remote, "a newer host has this host's identity, and is refused");
                self.close(id, Reason::Duplicate, now);
            }
            return;
        }
        // Another host has been given that address, so no copy of this one is there.
        self.former_address.take_if(|former| Some(*former) == dialled);

        let Some((old_id, old)) =
            self.neighbours.get(&peer).and_then(|old| Some((*old, self.links.get_mut(old)?)))
        else {
            return self.adopt(id, now);
        };
        let same_process = old.hello.is_some_and(|old| old.boot == hello.boot);
        if !same_process && old.made.remote != remote {
            // A host that has moved, or a clone: it depends on whether the old link still answers.
            old.test = Some((now, now));
            if let Some(earlier) = old.rival.replace(id) {
                self.close(earlier, Reason::Unneeded, now);
            }
            return self.review_at(now);
        }
        // Of two links that crossed, both ends keep the one that the lower key dialled.
        let crossed =
            same_process && now < old.since + CROSSING && old.made.dialled.is_some() != dialled.is_some();
        if crossed && dialled.is_some() != (self.key < peer) {
            self.close(id, Reason::Unneeded, now);
        } else {
            self.close(old_id, Reason::Unneeded, now);
            self.adopt(id, now);
        }
    }

    /// Checks the next neighbour's link, and compares members and replicas with it.
    pub(super) fn take_turn(&mut self, now: Time) {
        let after = self.neighbours.range((Bound::Excluded(self.turn), Bound::Unbounded));
        if let Some((&peer, _)) = after.chain(&self.neighbours).next() {
            self.turn = peer;
            self.test_link(peer, now);
            self.output.push_back(Output::Replica(ToReplica::Compare(peer)));
        }
        if self.peers.len() > FULL_MESH_HOSTS
            && let Some(&lost) = self.down.iter().choose(&mut self.rng)
        {
            self.dial_host(lost, now);
        }
    }

    pub(super) fn test_link(&mut self, peer: Key, now: Time) {
        if let Some(link) = self.neighbours.get(&peer).and_then(|link| self.links.get_mut(link)) {
            link.test.get_or_insert((now, now));
            self.review_at(now);
        }
    }

    pub(super) fn review_links(&mut self, now: Time) {
        if self.aside_until.take_if(|until| *until <= now).is_some() {
            self.output.push_back(Output::Duplicate(false));
        }
        if self.aside_until.is_some() || self.evicted.contains(&self.key) {
            return;
        }
        self.run_tests(now);

        let answers = |key| self.address_of(key).is_some_and(|address| !self.dialler.is_failing(address));
        let mut wanted = self.rings.neighbours(&self.region, self.key, answers);
        wanted.extend(self.swim.accused());
        if self.peers.len() <= FULL_MESH_HOSTS {
            wanted.extend(&self.down);
        }
        for link in self.links.values_mut() {
            // Until its rows are here, a new host's place on the ring is not known.
            if wanted.remove(&link.peer)
                || self.peers.get(&link.peer).is_some_and(|peer| peer.profile.address.is_none())
            {
                link.wanted_at = now;
            }
        }
        wanted.into_iter().for_each(|key| self.dial_host(key, now));
        self.close_where(
            |link| link.made.dialled.is_some() && link.wanted_at + LINGER < now,
            Reason::Unneeded,
            now,
        );

        let lonely = self.neighbours.is_empty();
        let seeds = self.seeds.iter().filter(|(_, known)| lonely || !**known).map(|(seed, _)| *seed);
        for seed in seeds.sample(&mut self.rng, SEEDS_AT_ONCE).into_iter().chain(self.former_address) {
            self.dial(seed, now);
        }
        self.former_address.take_if(|address| self.dialler.is_failing(*address));
    }

    pub(super) fn close_where(&mut self, picks: impl Fn(&Link) -> bool, reason: Reason, now: Time) {
        let picked: Vec<_> = self.links.iter().filter(|(_, link)| picks(link)).map(|(id, _)| *id).collect();
        picked.into_iter().for_each(|id| self.close(id, reason, now));
    }

    fn run_tests(&mut self, now: Time) {
        let mut silent = Vec::new();
        for (&id, link) in &mut self.links {
            let Some((since, next)) = &mut link.test else { continue };
            let (patience, period) =
                if link.rival.is_some() { (CONTEST, CONTEST / 4) } else { (SILENCE, PING_PERIOD) };
            if *next == *since || now < *since + patience + self.swim.allowance(link.peer, now) {
                if *next <= now {
                    let ping = Datagram::Ping { members: self.swim.digest() };
                    self.output.push_back(Output::Datagram(id, wire::encode(&ping)));
                    *next = now + period;
                }
                self.next_review = self.next_review.min(*next);
            } else {
                silent.push(id);
            }
        }
        silent.into_iter().for_each(|id| self.close(id, Reason::Silent, now));
    }

    /// Makes a link the one in use for its host.
    fn adopt(&mut self, id: LinkId, now: Time) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let Some(hello) = link.hello else { return };
        link.test = None;
        let (peer, made) = (link.peer, link.made.clone());
        self.neighbours.insert(peer, id);
        self.meet(peer, made.host, now);

        let standing = Standing { key: peer, generation: hello.generation, down: false };
        let news = self.swim.hear(standing, Source::List, now);
        self.swim.measure(peer, made.round_trip);
        self.settle(now);
        if news {
            self.broadcast(&Cargo::Standing(standing));
        }
        self.send(peer, &Frame::SeenAt(made.remote.ip().to_canonical()));
        self.compare_members(peer, hello.members);
        self.output.push_back(Output::Replica(ToReplica::Compare(peer)));
    }

    fn close(&mut self, id: LinkId, reason: Reason, now: Time) {
        if self.links.contains_key(&id) {
            self.output.push_back(Output::Close(id, reason));
            self.unlink(id, now);
        }
    }

    fn unlink(&mut self, id: LinkId, now: Time) {
        let Some(link) = self.links.remove(&id) else { return };
        if let (Some(address), None) = (link.made.dialled, link.hello) {
            self.dialler.finish(address, false, now);
        }
        if self.neighbours.get(&link.peer) == Some(&id) {
            self.neighbours.remove(&link.peer);
            self.output.push_back(Output::Replica(ToReplica::Lost(link.peer)));
            link.rival.inspect(|rival| self.adopt(*rival, now));
        }
        for other in self.links.values_mut() {
            other.rival.take_if(|rival| *rival == id);
        }
        self.review_at(now);
    }

    fn stand_aside(&mut self, now: Time) {
        tracing::error!("{}", crate::Error::Duplicate);
        self.aside_until = Some(now + ASIDE);
        self.output.push_back(Output::Duplicate(true));
        self.close_where(|_| true, Reason::Unneeded, now);
    }

    /// For how long the process at the other end has run.
    fn age(&self, id: LinkId, now: Time) -> Option<Duration> {
        let link = self.links.get(&id)?;
        Some(link.hello?.uptime.saturating_add(now - link.since))
    }

    fn address_of(&self, key: Key) -> Option<SocketAddr> {
        self.peers.get(&key)?.profile.address
    }

    fn dial_host(&mut self, key: Key, now: Time) {
        if let Some(address) = self.address_of(key).filter(|_| !self.neighbours.contains_key(&key)) {
            self.dial(address, now);
        }
    }

    fn dial(&mut self, address: SocketAddr, now: Time) {
        let linked = self.links.values().any(|link| link.made.dialled == Some(address));
        if !linked && self.aside_until.is_none() && self.dialler.start(address, now, &mut self.next_review) {
            self.output.push_back(Output::Dial(address));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_former_address_is_dialled_no_more_once_another_host_answers_there() {
        let [own, former] = [1, 2].map(|n| SocketAddr::from(([192, 0, 2, n], 1)));
        let mut overlay = Overlay::new("a".parse().unwrap(), own, 1, Time::ZERO, rand::make_rng());
        overlay.former_address = Some(former);
        for (link, host, kept) in [(LinkId(1), "a", Some(former)), (LinkId(2), "b", None)] {
            let (host, dialled) = (host.parse().unwrap(), Some(former));
            let made = Connected { link, host, remote: former, dialled, round_trip: Duration::ZERO };
            overlay.handle_connected(made, Time::ZERO);
            overlay.handle_hello(
                link,
                Hello { boot: 7, uptime: Time::ZERO, generation: 1, members: 0 },
                Time::ZERO,
            );
            assert_eq!(overlay.former_address, kept);
        }
    }
}
