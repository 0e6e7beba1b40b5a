//! Membership and the carrying of messages: who is alive, whom to link to, and how to reach the rest.

mod dialler;
mod directory;
mod links;
mod ring;
mod spread;
mod swim;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use coolmesh_schema::{
    facts::Member,
    names::{HostId, Region},
};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

pub use self::links::{Connected, LinkId};
use self::{
    dialler::Dialler,
    directory::Peer,
    links::Link,
    ring::Rings,
    swim::{Source, Swim},
};
use super::{
    Key, Time, ToOverlay, ToReplica,
    wire::{self, Cargo, Datagram, Frame, Reason, Route, Scope, Standing},
};

/// How often one neighbour, in turn, is checked and compared with.
const ROUND: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Output {
    /// To be answered with `handle_connected` or `handle_dial_failed`.
    Dial(SocketAddr),
    Close(LinkId, Reason),
    Frame(LinkId, Bytes),
    Datagram(LinkId, Bytes),
    Replica(ToReplica),
    Member(Member),
    /// That host sees this one at this address.
    SeenAt(HostId, IpAddr),
    /// The host is no longer a member.
    Forget(HostId),
    /// Whether this host is standing aside for another with its identity.
    Duplicate(bool),
}

pub struct Overlay {
    key: Key,
    region: Region,
    no_region: Region,
    advertise: SocketAddr,
    former_address: Option<SocketAddr>,
    boot: u64,
    rng: SmallRng,
    swim: Swim,
    peers: BTreeMap<Key, Peer>,
    /// Hosts that count as alive until then, unless SWIM speaks first.
    presumed: BTreeMap<Key, Time>,
    down: BTreeSet<Key>,
    evicted: BTreeSet<Key>,
    rings: Rings,
    links: BTreeMap<LinkId, Link>,
    /// The link in use for each neighbour.
    neighbours: BTreeMap<Key, LinkId>,
    dialler: Dialler,
    /// Each with whether the host there is known.
    seeds: BTreeMap<SocketAddr, bool>,
    aside_until: Option<Time>,
    next_review: Time,
    next_round: Time,
    turn: Key,
    output: VecDeque<Output>,
    unreadable: u64,
}

impl Overlay {
    /// `generation` should be higher than at the last start, as the wall clock usually is. If it is
    /// not, the first neighbour corrects it.
    pub fn new(id: HostId, advertise: SocketAddr, generation: u64, now: Time, mut rng: SmallRng) -> Self {
        let key = Key::of(&id);
        let mut overlay = Self {
            key,
            region: Region::default(),
            no_region: Region::default(),
            former_address: None,
            advertise,
            boot: rng.random(),
            swim: Swim::new(key, generation, SmallRng::from_rng(&mut rng)),
            peers: BTreeMap::new(),
            presumed: BTreeMap::new(),
            down: BTreeSet::new(),
            evicted: BTreeSet::new(),
            rings: Rings::default(),
            links: BTreeMap::new(),
            neighbours: BTreeMap::new(),
            dialler: Dialler::default(),
            seeds: BTreeMap::new(),
            aside_until: None,
            next_review: now,
            next_round: now + rng.random_range(ROUND / 2..ROUND),
            turn: Key(rng.random()),
            rng,
            output: VecDeque::new(),
            unreadable: 0,
        };
        overlay.meet(key, id, now);
        overlay.refresh(key, now);
        overlay
    }

    pub fn handle_replica(&mut self, message: ToOverlay, now: Time) {
        match message {
            ToOverlay::Send(peer, sync) => self.send(peer, &Frame::Sync(sync)),
            ToOverlay::SendToNeighbours(sync) => {
                let frame = wire::encode(&Frame::Sync(sync));
                self.output.extend(self.neighbours.values().map(|link| Output::Frame(*link, frame.clone())));
            }
            ToOverlay::Broadcast(cargo) => self.broadcast(&cargo),
            ToOverlay::Route(target, cargo) if self.is_alive(target) => {
                self.forward(Scope::Host, Route { target, path: Vec::new() }, &cargo);
            }
            ToOverlay::Route(..) => {}
            ToOverlay::Profile(id, profile) => self.handle_profile(id, profile, now),
            ToOverlay::Evicted(id) => self.handle_eviction(id, now),
        }
        self.settle(now);
    }

    pub fn handle_frame(&mut self, link: LinkId, bytes: &[u8], now: Time) {
        let peer = self.heard_on(link, now);
        match (Frame::decode(bytes), peer) {
            (Ok(Frame::Hello(hello)), _) => self.handle_hello(link, hello, now),
            (Ok(Frame::Members(standings)), Some(_)) => self.handle_members(&standings, now),
            (Ok(Frame::Spread(scope, cargo)), Some(peer)) => self.handle_spread(peer, scope, cargo, now),
            (Ok(Frame::Sync(sync)), Some(peer)) => {
                self.output.push_back(Output::Replica(ToReplica::Sync(peer, sync)))
            }
            (Ok(Frame::SeenAt(address)), Some(peer)) => {
                self.output
                    .extend(self.peers.get(&peer).map(|peer| Output::SeenAt(peer.id.clone(), address)));
            }
            (Ok(_), None) => {}
            (Err(_), _) => self.unreadable += 1,
        }
        self.settle(now);
    }

    pub fn handle_datagram(&mut self, link: LinkId, bytes: &[u8], now: Time) {
        let Some(peer) = self.heard_on(link, now) else { return };
        match Datagram::decode(bytes) {
            Ok(Datagram::Probe(route, probe)) if route.target == self.key => {
                let sender = route.path.first().copied().unwrap_or(peer);
                self.swim.handle_probe(
                    sender,
                    probe,
                    sender != peer && self.neighbours.contains_key(&sender),
                    now,
                );
            }
            Ok(Datagram::Probe(route, probe)) => self.relay(route, probe, false),
            Ok(Datagram::Ping { members }) => {
                self.output.push_back(Output::Datagram(link, wire::encode(&Datagram::Pong)));
                self.compare_members(peer, members);
            }
            Ok(Datagram::Pong) => {}
            Err(_) => self.unreadable += 1,
        }
        self.settle(now);
    }

    pub fn handle_members(&mut self, standings: &[Standing], now: Time) {
        for standing in standings {
            self.swim.hear(*standing, Source::List, now);
        }
        self.settle(now);
    }

    /// `due` is the [`Self::deadline`] that was waited for.
    pub fn handle_timeout(&mut self, due: Time, now: Time) {
        self.swim.note_lateness(now.saturating_sub(due), now);
        self.swim.handle_timeout(now);
        self.settle(now);
        if self.next_round <= now {
            self.next_round = now + ROUND;
            self.take_turn(now);
            self.next_review = now;
        }
        if self.next_review <= now {
            self.next_review = self.next_round;
            self.end_presumptions(now);
            self.review_links(now);
            self.settle(now);
        }
    }

    pub fn deadline(&self) -> Time {
        self.swim.deadline().unwrap_or(Time::MAX).min(self.next_review).min(self.next_round)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.output.pop_front()
    }

    pub fn add_seeds(&mut self, seeds: impl IntoIterator<Item = SocketAddr>, now: Time) {
        let known: BTreeSet<_> = self.peers.values().filter_map(|peer| peer.profile.address).collect();
        for seed in seeds.into_iter().filter(|seed| *seed != self.advertise) {
            self.seeds.entry(seed).or_insert(known.contains(&seed));
        }
        self.review_at(now);
    }

    /// Asks the others not to take the silence that follows for a death.
    pub fn announce_restart(&mut self) {
        self.broadcast(&Cargo::Restarting(self.key));
    }

    pub fn standing(&self) -> Standing {
        self.swim.me()
    }

    pub fn neighbours(&self) -> usize {
        self.neighbours.len()
    }

    /// Messages that were skipped, being damaged or from a later version.
    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }

    fn compare_members(&mut self, peer: Key, theirs: u64) {
        if theirs != self.swim.digest() {
            self.send(peer, &Frame::Members(self.swim.standings()));
        }
    }

    fn send(&mut self, peer: Key, frame: &Frame) {
        if let Some(link) = self.neighbours.get(&peer) {
            self.output.push_back(Output::Frame(*link, wire::encode(frame)));
        }
    }

    fn review_at(&mut self, at: Time) {
        self.next_review = self.next_review.min(at);
    }

    /// Carries out what SWIM has decided.
    fn settle(&mut self, now: Time) {
        while let Some(event) = self.swim.poll_event() {
            match event {
                swim::Event::Send { to, probe, detour } => {
                    self.relay(Route { target: to, path: Vec::new() }, probe, detour);
                }
                swim::Event::Announce(standing) => self.broadcast(&Cargo::Standing(standing)),
                swim::Event::Changed(key) => self.refresh(key, now),
                swim::Event::Accused(key) if !self.neighbours.contains_key(&key) => self.review_at(now),
                swim::Event::Accused(_) => {}
            }
        }
    }
}
