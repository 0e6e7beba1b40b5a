//! What the rows should be, worked out from a plain list of writes.

use std::collections::{BTreeMap, BTreeSet};

use coolmesh_schema::facts::{Change, EndpointFact, Fact, Position, Table};

use super::{Index, Simulation};
use crate::protocol::rows::{self, LiveRows};

#[derive(Default)]
pub struct Model {
    writes: Vec<Write>,
    /// For each host, the writes that its disk has been seen to hold.
    held: BTreeMap<Index, BTreeSet<usize>>,
}

struct Write {
    origin: Index,
    key: String,
    /// Whether it puts the row, with its own number as the value, or deletes it.
    puts: bool,
    position: Position,
    /// The earlier writes to the row that its host knew of. That is all of them, unless a disk lost some.
    replaces: Vec<usize>,
}

impl Model {
    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Deletes the row if `delete` and it exists, and otherwise puts it. A refused write is not noted.
    pub fn write(&mut self, sim: &mut Simulation, origin: Index, key: &str, delete: bool) {
        let puts = !(delete && values(sim, origin, origin).contains_key(key));
        let change = match puts {
            true => put(key, self.writes.len() as u64),
            false => Change::Delete { table: Table::Endpoints, key: key.into() },
        };
        let replaces =
            self.of_row(origin, key).filter(|n| sim.has(origin, origin, &self.writes[*n].position)).collect();
        if let Ok(position) = sim.write(origin, change) {
            self.writes.push(Write { origin, key: key.into(), puts, position, replaces });
        }
    }

    /// The host's disk has gone back in time.
    pub fn forget(&mut self, host: Index) {
        self.held.remove(&host);
    }

    /// Checks a running host: it has dropped no write that it once held, and each of its rows has the
    /// value of a write that it holds and that no other which it holds replaces.
    pub fn check(&mut self, sim: &Simulation, host: Index) -> Result<(), String> {
        let evicted =
            |origin: Index| sim.disk(host).evictions.iter().any(|it| it.host == sim.hosts[origin].id);
        let has = |n: &usize| sim.has(host, self.writes[*n].origin, &self.writes[*n].position);
        let held: BTreeSet<_> = (0..self.writes.len()).filter(has).collect();
        let before = self.held.insert(host, held.clone()).unwrap_or_default();
        if let Some(lost) = before.difference(&held).find(|n| !evicted(self.writes[**n].origin)) {
            return Err(format!("host {host} lost write {lost}"));
        }

        let replaced: BTreeSet<_> = held.iter().flat_map(|n| &self.writes[*n].replaces).collect();
        let mut allowed = BTreeMap::<Index, BTreeMap<&str, Vec<Option<u64>>>>::new();
        for n in held.iter().filter(|n| !replaced.contains(n)) {
            let write = &self.writes[*n];
            allowed
                .entry(write.origin)
                .or_default()
                .entry(&write.key)
                .or_default()
                .push(write.puts.then_some(*n as u64));
        }
        for origin in 0..sim.hosts.len() {
            let (found, allowed) = (values(sim, host, origin), allowed.remove(&origin).unwrap_or_default());
            for key in found.keys().map(String::as_str).chain(allowed.keys().copied()) {
                let (found, allowed) = (found.get(key).copied(), allowed.get(key));
                if !allowed.is_some_and(|allowed| allowed.contains(&found)) {
                    return Err(format!(
                        "host {host} has {found:?} for row {key} of host {origin}, not one of {allowed:?}"
                    ));
                }
            }
        }
        Ok(())
    }

    fn of_row(&self, origin: Index, key: &str) -> impl Iterator<Item = usize> {
        (0..self.writes.len()).filter(move |n| self.writes[*n].origin == origin && self.writes[*n].key == key)
    }
}

pub fn put(key: &str, value: u64) -> Change {
    Change::Put(Fact::Endpoint(EndpointFact {
        id: key.parse().expect("it is a valid id"),
        service: "web".parse().expect("it is a valid name"),
        namespace: Default::default(),
        address: [192, 0, 2, 1].into(),
        port: 80,
        container: None,
        healthy: true,
        draining: false,
        release: Some(value),
    }))
}

/// An origin's endpoints on a host's disk.
fn values(sim: &Simulation, host: Index, origin: Index) -> BTreeMap<String, u64> {
    let log = sim.disk(host).logs.get(&sim.hosts[origin].id).map_or(&[][..], Vec::as_slice);
    let live = LiveRows::of(log);
    let endpoints = live.rows().filter(|row| row.table == Table::Endpoints.name());
    endpoints
        .filter_map(|row| match rows::decode(Table::Endpoints, row.body?) {
            Ok(Fact::Endpoint(endpoint)) => Some((row.key.into(), endpoint.release?)),
            _ => None,
        })
        .collect()
}
