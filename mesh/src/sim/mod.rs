//! Many hosts in one thread, on a simulated clock and network, running the real protocol.
//!
//! Only the disk, the signatures and QUIC are stand-ins, and handling a message takes no time. One
//! seed always gives one run.

mod chaos;
mod fakes;
mod fuzz;
#[cfg(test)]
mod limits;
mod model;
mod network;
mod scale;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    net::SocketAddr,
    time::Duration,
};

use coolmesh_schema::{
    facts::{Change, Fact, HostFact, MemberState, Position},
    names::HostId,
};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

pub use self::{
    chaos::{Outcome, chaos},
    fuzz::fuzz,
    scale::{Scale, scale},
};
use self::{
    fakes::{Disk, Signer},
    network::{Arrival, Network},
};
use crate::{
    Error,
    protocol::{
        Key, Time,
        history::Dot,
        overlay::{Output, Overlay},
        replica::Replica,
    },
};

/// A host's place in the simulation's list.
type Index = usize;

struct Simulation {
    now: Time,
    rng: SmallRng,
    hosts: Vec<Host>,
    network: Network,
    agenda: Agenda,
    /// Each time that one host took another for dead: who, whom and when.
    verdicts: Vec<(Index, HostId, Time)>,
}

struct Host {
    id: HostId,
    key: Key,
    /// Which host's certificate and rows it has: its own, unless it is a clone.
    identity: Index,
    /// The disk is the process's while that runs.
    disk: Disk,
    process: Option<Process>,
    frozen_until: Time,
}

struct Process {
    overlay: Overlay,
    replica: Replica<Disk>,
    started: Time,
    /// The overlay's deadline that a wake-up is set for.
    alarm: Option<Time>,
    duplicate: bool,
}

enum Event {
    Wake { host: Index, started: Time, due: Time },
    Network(network::Event),
}

/// Events by time, and then in the order they were added.
#[derive(Default)]
struct Agenda {
    order: BinaryHeap<Reverse<(Time, u64, usize)>>,
    slots: Vec<Option<Event>>,
    free: Vec<usize>,
    added: u64,
}

impl Agenda {
    fn add(&mut self, at: Time, event: Event) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.added += 1;
        self.order.push(Reverse((at, self.added, slot)));
    }

    fn next_until(&mut self, end: Time) -> Option<(Time, Event)> {
        let Reverse((at, _, slot)) = *self.order.peek().filter(|next| next.0.0 <= end)?;
        self.order.pop();
        self.free.push(slot);
        Some((at, self.slots[slot].take()?))
    }
}

impl Simulation {
    /// Hosts that are off, dealt in turn to the regions. `delays` are one way, from region to region.
    fn new(seed: u64, hosts: usize, delays: Vec<Vec<Duration>>) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let network = Network::new(hosts, delays, SmallRng::from_rng(&mut rng));
        let host = |index| {
            let id: HostId = format!("h{index}-{seed}").parse().expect("it is a valid id");
            Host {
                key: Key::of(&id),
                id,
                identity: index,
                disk: Disk::default(),
                process: None,
                frozen_until: Time::ZERO,
            }
        };
        let hosts = (0..hosts).map(host).collect();
        Self { now: Time::ZERO, rng, hosts, network, agenda: Agenda::default(), verdicts: Vec::new() }
    }

    /// Starts a host as coold does, with the first two hosts as seeds.
    fn boot(&mut self, index: Index) {
        self.power_off(index);
        // The wall clock is wrong by up to an hour, differently at each start.
        let generation = self.now.as_millis() as u64 + self.rng.random_range(0..7_200_000);
        let (address, id) = (Network::address(index), self.hosts[index].id.clone());
        let mut overlay =
            Overlay::new(id, address, generation, Time::ZERO, SmallRng::from_rng(&mut self.rng));
        overlay.add_seeds((0..self.hosts.len().min(2)).map(Network::address), Time::ZERO);
        let replica = self.open_replica(index);
        self.hosts[index].process =
            Some(Process { overlay, replica, started: self.now, alarm: None, duplicate: false });
        self.network.set_running(index, true);
        self.run_host(index);
    }

    fn open_replica(&mut self, index: Index) -> Replica<Disk> {
        let host = &mut self.hosts[index];
        let (signer, address) = (Signer::new(host.id.clone()), Network::address(index));
        let (disk, holder) = (std::mem::take(&mut host.disk), signer.holder());
        let fact = host_fact(&host.id, self.network.region(host.identity), address);
        let mut replica =
            Replica::open(disk, holder, signer.into_shared(), SmallRng::from_rng(&mut self.rng))
                .expect("a simulated disk is never corrupt");
        // These fail on a host that is evicted or whose disk is full, and it runs all the same.
        let _ = replica.announce(address, false);
        let _ = replica.write(&[Change::Put(Fact::Host(fact))]);
        replica
    }

    /// Without a word to any peer.
    fn power_off(&mut self, index: Index) {
        let host = &mut self.hosts[index];
        if let Some(process) = host.process.take() {
            host.disk = process.replica.into_store();
            host.frozen_until = Time::ZERO;
            self.network.set_running(index, false);
        }
    }

    /// Stops a host as for an upgrade.
    fn stop_for_restart(&mut self, index: Index) {
        if let Some(process) = &mut self.hosts[index].process {
            process.overlay.announce_restart();
            self.run_host(index);
            self.power_off(index);
        }
    }

    /// The host does nothing for a while, as under SIGSTOP or heavy load.
    fn freeze(&mut self, index: Index, duration: Duration) {
        self.hosts[index].frozen_until = self.now + duration;
    }

    fn with_replica<T>(
        &mut self,
        index: Index,
        act: impl FnOnce(&mut Replica<Disk>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let host = &mut self.hosts[index];
        let process =
            host.process.as_mut().filter(|_| host.frozen_until <= self.now).ok_or(Error::Stopped)?;
        if process.duplicate {
            return Err(Error::Duplicate);
        }
        let result = act(&mut process.replica);
        self.run_host(index);
        result
    }

    fn write(&mut self, index: Index, change: Change) -> Result<Position, Error> {
        self.with_replica(index, |replica| replica.write(&[change]))
    }

    fn disk(&self, index: Index) -> &Disk {
        let host = &self.hosts[index];
        host.process.as_ref().map_or(&host.disk, |process| process.replica.store())
    }

    fn disk_mut(&mut self, index: Index) -> &mut Disk {
        let host = &mut self.hosts[index];
        host.process.as_mut().map_or(&mut host.disk, |process| process.replica.store_mut())
    }

    fn running(&self) -> impl Iterator<Item = (Index, &Process)> {
        self.hosts.iter().enumerate().filter_map(|(index, host)| Some((index, host.process.as_ref()?)))
    }

    fn has(&self, index: Index, origin: Index, position: &Position) -> bool {
        let dot = Dot { incarnation: position.incarnation, seq: position.seq };
        let history =
            self.hosts[index].process.as_ref().and_then(|it| it.replica.history(self.hosts[origin].key));
        history.is_some_and(|history| history.covers(dot))
    }

    fn state(&self, observer: Index, subject: Index) -> Option<MemberState> {
        self.hosts[observer].process.as_ref()?.overlay.state_of(self.hosts[subject].key)
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.step(end).is_some() {}
    }

    /// How long it took, looking every `period`; `None` if it did not happen within `limit`.
    fn run_until(
        &mut self,
        limit: Duration,
        period: Duration,
        mut holds: impl FnMut(&Self) -> bool,
    ) -> Option<Duration> {
        let start = self.now;
        while !holds(self) {
            if self.now >= start + limit {
                return None;
            }
            self.run_for(period);
        }
        Some(self.now - start)
    }

    /// Handles the next event, and says whose it was. With none before `end`, moves the clock there.
    fn step(&mut self, end: Time) -> Option<Index> {
        let Some((at, event)) = self.agenda.next_until(end) else {
            self.now = end;
            return None;
        };
        self.now = at;
        let index = match &event {
            Event::Wake { host, .. } => *host,
            Event::Network(event) => event.host,
        };
        if self.hosts[index].frozen_until > at {
            self.agenda.add(self.hosts[index].frozen_until, event);
            return Some(index);
        }
        match event {
            Event::Wake { started, due, .. } => {
                let process = self.hosts[index].process.as_mut();
                if let Some(process) = process.filter(|it| it.started == started && it.alarm == Some(due)) {
                    process.alarm = None;
                    process.overlay.handle_timeout(due, at - started);
                    self.run_host(index);
                }
            }
            Event::Network(event) => {
                for arrival in self.network.handle(event, at, &mut self.agenda) {
                    self.deliver(index, arrival);
                }
            }
        }
        Some(index)
    }

    fn deliver(&mut self, index: Index, arrival: Arrival) {
        let peer = if let Arrival::Connected { peer, .. } = arrival {
            Some(self.hosts[peer].id.clone())
        } else {
            None
        };
        let Some(process) = &mut self.hosts[index].process else { return };
        arrival.hand_to(&mut process.overlay, peer, self.now - process.started);
        self.run_host(index);
    }

    /// Does what the driver does: passes messages between a host's two halves, and out to the network.
    fn run_host(&mut self, index: Index) {
        let Some(process) = &mut self.hosts[index].process else { return };
        let now = self.now - process.started;
        loop {
            while let Some(message) = process.replica.poll_output() {
                process.overlay.handle_replica(message, now);
            }
            match process.overlay.poll_output() {
                None => break,
                Some(Output::Replica(input)) => {
                    process.replica.handle(input, now);
                    process.replica.flush(now);
                }
                Some(Output::Member(member)) if member.state == MemberState::Down => {
                    self.verdicts.push((index, member.id, self.now));
                }
                Some(Output::Duplicate(duplicate)) => process.duplicate = duplicate,
                Some(output) => self.network.send(index, output, self.now, &mut self.agenda),
            }
        }
        while process.replica.poll_advanced().is_some() {}
        let due = process.overlay.deadline().max(now);
        if process.alarm.is_none_or(|alarm| due < alarm) {
            process.alarm = Some(due);
            self.agenda
                .add(process.started + due, Event::Wake { host: index, started: process.started, due });
        }
    }

    /// Boots every host as after a restart of them all: each already has everyone's first rows.
    fn boot_acquainted(&mut self) {
        let mut logs = BTreeMap::new();
        for index in 0..self.hosts.len() {
            logs.append(&mut self.open_replica(index).into_store().logs);
        }
        for index in 0..self.hosts.len() {
            self.hosts[index].disk.logs = logs.clone();
            self.boot(index);
        }
        let standings: Vec<_> = self.running().map(|(_, process)| process.overlay.standing()).collect();
        for index in 0..self.hosts.len() {
            if let Some(process) = &mut self.hosts[index].process {
                process.overlay.handle_members(&standings, self.now - process.started);
            }
            self.run_host(index);
        }
    }
}

fn host_fact(id: &HostId, region: usize, mesh_address: SocketAddr) -> HostFact {
    HostFact {
        resources: None,
        name: id.to_string(),
        region: format!("r{region}").parse().expect("it is a valid region"),
        subnet: fakes::SUBNET,
        mesh_address,
        wireguard: None,
        version: coolmesh_schema::VERSION.into(),
    }
}

/// One-way delays: a quarter of a millisecond within a region, and `between` from one to another.
fn delays(regions: usize, between: impl Fn(usize, usize) -> Duration) -> Vec<Vec<Duration>> {
    let delay = |from: usize, to: usize| {
        if from == to { Duration::from_micros(250) } else { between(from.min(to), from.max(to)) }
    };
    (0..regions).map(|from| (0..regions).map(|to| delay(from, to)).collect()).collect()
}
