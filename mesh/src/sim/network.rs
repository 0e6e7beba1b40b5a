//! QUIC as the protocol meets it. Datagrams are lost and reordered. Frames keep their order, are
//! delayed by loss, wait out a partition, and go down with their link. A dead host says nothing.

use std::{
    collections::{BTreeSet, VecDeque},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use coolmesh_schema::{names::HostId, network::MESH_PORT};
use rand::{RngExt, rngs::SmallRng};

use super::{Agenda, Index};
use crate::protocol::{
    Time,
    overlay::{Connected, LinkId, Output, Overlay},
    wire::Reason,
};

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const RETRANSMISSION: Duration = Duration::from_millis(300);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Network {
    rng: SmallRng,
    delays: Vec<Vec<Duration>>,
    pub sites: Vec<Site>,
    links: Vec<[End; 2]>,
    /// The share of packets that is lost.
    pub loss: f64,
    /// The most that is added to a packet's delay.
    pub jitter: Duration,
    /// Pairs of hosts that cannot hear each other, the lower first.
    pub cuts: BTreeSet<(Index, Index)>,
    /// Frames that went from one region to another.
    pub crossings: u64,
}

#[derive(Clone, Default)]
pub struct Site {
    /// Hosts hear only those on their own side.
    pub side: u8,
    /// It can dial, but not be dialled.
    pub behind_nat: bool,
    pub frame_bytes: u64,
    pub datagram_bytes: u64,
    running: bool,
    /// Counts starts and stops: a link belongs to one run.
    run: u32,
}

struct End {
    host: Index,
    run: u32,
    closed: Option<Reason>,
    /// Frames on their way here, each with when it is due.
    incoming: VecDeque<(Time, Bytes)>,
    /// A look at `incoming` is on the agenda.
    polled: bool,
}

pub struct Event {
    pub host: Index,
    kind: Kind,
}

enum Kind {
    Dial {
        to: Index,
        run: u32,
        until: Time,
    },
    Frames(usize, usize),
    /// For one end of a link, if it is still open.
    Arrive(usize, usize, Arrival),
}

pub enum Arrival {
    Connected { link: LinkId, peer: Index, dialled: bool, round_trip: Duration },
    DialFailed(Index),
    Frame(LinkId, Bytes),
    Datagram(LinkId, Bytes),
    Closed(LinkId, Option<Reason>),
}

impl Arrival {
    pub fn hand_to(self, overlay: &mut Overlay, peer_id: Option<HostId>, now: Time) {
        match self {
            Self::Connected { link, peer, dialled, round_trip } => {
                let (remote, host) = (Network::address(peer), peer_id.expect("a connection has a peer"));
                overlay.handle_connected(
                    Connected { link, host, remote, dialled: dialled.then_some(remote), round_trip },
                    now,
                );
            }
            Self::DialFailed(peer) => overlay.handle_dial_failed(Network::address(peer), now),
            Self::Frame(link, frame) => overlay.handle_frame(link, &frame, now),
            Self::Datagram(link, datagram) => overlay.handle_datagram(link, &datagram, now),
            Self::Closed(link, reason) => overlay.handle_closed(link, reason, now),
        }
    }
}

impl Network {
    pub fn new(hosts: usize, delays: Vec<Vec<Duration>>, rng: SmallRng) -> Self {
        let sites = vec![Site::default(); hosts];
        Self {
            rng,
            delays,
            sites,
            links: Vec::new(),
            loss: 0.0,
            jitter: Duration::ZERO,
            cuts: BTreeSet::new(),
            crossings: 0,
        }
    }

    pub fn address(host: Index) -> SocketAddr {
        (Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + host as u32), MESH_PORT).into()
    }

    pub fn region(&self, host: Index) -> usize {
        host % self.delays.len()
    }

    pub fn set_running(&mut self, host: Index, running: bool) {
        self.sites[host].running = running;
        self.sites[host].run += 1;
    }

    /// A link between two hosts, as the first knows it.
    pub fn open_link(&self, from: Index, to: Index) -> Option<LinkId> {
        let mut ends = (0..self.links.len()).flat_map(|link| [(link, 0), (link, 1)]);
        let joins = |&(link, end): &(usize, usize)| {
            (self.links[link][end].host, self.links[link][1 - end].host) == (from, to)
                && self.is_open(link, 0)
                && self.is_open(link, 1)
        };
        ends.find(joins).map(|(link, end)| link_id(link, end))
    }

    pub fn heal(&mut self) {
        self.cuts.clear();
        self.sites.iter_mut().for_each(|site| site.side = 0);
    }

    pub fn send(&mut self, host: Index, output: Output, now: Time, agenda: &mut Agenda) {
        match output {
            Output::Dial(address) => {
                // Only a fuzzed row names an address at which there is no host.
                let IpAddr::V4(ip) = address.ip() else { return };
                let to = ip.to_bits().wrapping_sub(FIRST_ADDRESS.to_bits()) as Index;
                if to >= self.sites.len() {
                    return;
                }
                let kind = Kind::Dial { to, run: self.sites[host].run, until: now + HANDSHAKE_TIMEOUT };
                add(agenda, now + 2 * self.delay(host, to), host, kind);
            }
            Output::Frame(id, frame) => {
                let (link, far) = far_end(id);
                let to = self.links[link][far].host;
                self.sites[host].frame_bytes += frame.len() as u64;
                self.crossings += u64::from(self.region(host) != self.region(to));
                let mut due = now + self.delay(host, to);
                while self.rng.random_bool(self.loss) {
                    due += 2 * self.delay(host, to) + RETRANSMISSION / 10;
                }
                self.links[link][far].incoming.push_back((due, frame));
                self.poll_at(link, far, due, agenda);
            }
            Output::Datagram(id, datagram) => {
                let (link, far) = far_end(id);
                self.sites[host].datagram_bytes += datagram.len() as u64;
                self.send_once(link, far, Arrival::Datagram(link_id(link, far), datagram), now, agenda);
            }
            Output::Close(id, reason) => {
                let (link, far) = far_end(id);
                self.links[link][1 - far].closed = Some(reason);
                self.send_once(link, far, Arrival::Closed(link_id(link, far), Some(reason)), now, agenda);
            }
            Output::Replica(_)
            | Output::Member(_)
            | Output::SeenAt(..)
            | Output::Forget(_)
            | Output::Duplicate(_) => {}
        }
    }

    /// What arrives at the event's host.
    pub fn handle(&mut self, Event { host, kind }: Event, now: Time, agenda: &mut Agenda) -> Vec<Arrival> {
        match kind {
            Kind::Dial { run, .. } if run != self.sites[host].run => Vec::new(),
            Kind::Dial { to, run, until } => {
                let target = &self.sites[to];
                if target.running
                    && !target.behind_nat
                    && self.hears(host, to)
                    && !self.rng.random_bool(self.loss)
                {
                    return vec![self.connect(host, to, now, agenda)];
                } else if now >= until {
                    return vec![Arrival::DialFailed(to)];
                }
                // The pause doubles, as QUIC's does.
                let pause = RETRANSMISSION + HANDSHAKE_TIMEOUT.saturating_sub(until - now);
                add(agenda, until.min(now + pause), host, Kind::Dial { to, run, until });
                Vec::new()
            }
            Kind::Frames(link, end) => self.take_frames(link, end, now, agenda),
            Kind::Arrive(link, end, arrival) if self.is_open(link, end) => {
                if let Arrival::Closed(..) = arrival {
                    self.links[link][end].closed = Some(Reason::Unneeded);
                }
                vec![arrival]
            }
            Kind::Arrive(link, end, _) => {
                self.reset(link, end, now, agenda);
                Vec::new()
            }
        }
    }

    fn connect(&mut self, from: Index, to: Index, now: Time, agenda: &mut Agenda) -> Arrival {
        let end = |host: Index| End {
            host,
            run: self.sites[host].run,
            closed: None,
            incoming: VecDeque::new(),
            polled: false,
        };
        self.links.push([end(from), end(to)]);
        let (link, round_trip) = (self.links.len() - 1, 2 * self.delays[self.region(from)][self.region(to)]);
        let accepted = Arrival::Connected { link: link_id(link, 1), peer: from, dialled: false, round_trip };
        add(agenda, now + round_trip / 2, to, Kind::Arrive(link, 1, accepted));
        Arrival::Connected { link: link_id(link, 0), peer: to, dialled: true, round_trip }
    }

    fn take_frames(&mut self, link: usize, end: usize, now: Time, agenda: &mut Agenda) -> Vec<Arrival> {
        self.links[link][end].polled = false;
        let [a, b] = [0, 1].map(|end| self.links[link][end].host);
        if !self.is_open(link, end) {
            self.links[link][end].incoming.clear();
            self.reset(link, end, now, agenda);
        } else if !self.hears(a, b) && !self.is_open(link, 1 - end) {
            self.links[link][end].incoming.clear();
        } else if !self.hears(a, b) {
            self.poll_at(link, end, now + RETRANSMISSION, agenda);
            return Vec::new();
        }
        let incoming = &mut self.links[link][end].incoming;
        let due = incoming.iter().take_while(|frame| frame.0 <= now).count();
        let arrivals =
            incoming.drain(..due).map(|frame| Arrival::Frame(link_id(link, end), frame.1)).collect();
        if let Some(&(next, _)) = incoming.front() {
            self.poll_at(link, end, next, agenda);
        }
        arrivals
    }

    fn poll_at(&mut self, link: usize, end: usize, at: Time, agenda: &mut Agenda) {
        if !std::mem::replace(&mut self.links[link][end].polled, true) {
            add(agenda, at, self.links[link][end].host, Kind::Frames(link, end));
        }
    }

    /// A running host answers a packet of a link that it no longer has.
    fn reset(&mut self, link: usize, end: usize, now: Time, agenda: &mut Agenda) {
        if self.sites[self.links[link][end].host].running && self.is_open(link, 1 - end) {
            let closed = Arrival::Closed(link_id(link, 1 - end), self.links[link][end].closed);
            self.send_once(link, 1 - end, closed, now, agenda);
        }
    }

    fn send_once(&mut self, link: usize, end: usize, arrival: Arrival, now: Time, agenda: &mut Agenda) {
        let (from, to) = (self.links[link][1 - end].host, self.links[link][end].host);
        if self.hears(from, to) && !self.rng.random_bool(self.loss) {
            add(agenda, now + self.delay(from, to), to, Kind::Arrive(link, end, arrival));
        }
    }

    fn is_open(&self, link: usize, end: usize) -> bool {
        let end = &self.links[link][end];
        end.closed.is_none() && end.run == self.sites[end.host].run
    }

    fn hears(&self, a: Index, b: Index) -> bool {
        self.sites[a].side == self.sites[b].side && !self.cuts.contains(&(a.min(b), a.max(b)))
    }

    fn delay(&mut self, from: Index, to: Index) -> Duration {
        self.delays[self.region(from)][self.region(to)] + self.jitter.mul_f64(self.rng.random())
    }
}

fn add(agenda: &mut Agenda, at: Time, host: Index, kind: Kind) {
    agenda.add(at, super::Event::Network(Event { host, kind }));
}

fn link_id(link: usize, end: usize) -> LinkId {
    LinkId((2 * link + end) as u64)
}

fn far_end(id: LinkId) -> (usize, usize) {
    (id.0 as usize / 2, 1 - id.0 as usize % 2)
}
