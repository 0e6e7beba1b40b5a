//! What one replica of the mesh has said. No I/O.

use std::{collections::BTreeMap, time::Instant};

use coolmesh_schema::{
    facts::{Change, ContainerFact, EndpointFact, Fact, HostFact, Member, MemberState, Table},
    names::HostId,
    primitives::{OwnedChange, WatchPage},
};

#[derive(Default)]
pub struct Replica {
    pub members: BTreeMap<HostId, Member>,
    pub facts: BTreeMap<HostId, HostFacts>,
    pub heard_at: Option<Instant>,
}

#[derive(Default)]
pub struct HostFacts {
    pub host: Option<HostFact>,
    pub containers: BTreeMap<String, ContainerFact>,
    pub endpoints: BTreeMap<String, EndpointFact>,
}

impl Replica {
    pub fn hears(&self, host: &HostId) -> bool {
        self.members.get(host).is_some_and(|member| member.state == MemberState::Alive)
    }

    /// Says if anything changed that a reader might wait for.
    pub fn apply(&mut self, page: WatchPage) -> bool {
        let is_known = |new: &Member| self.members.get(&new.id).is_some_and(|old| old.state == new.state);
        let same_states = page.members.len() == self.members.len() && page.members.iter().all(is_known);
        let changed = page.snapshot || !page.changes.is_empty() || !same_states;
        self.heard_at = Some(Instant::now());
        self.members = page.members.into_iter().map(|member| (member.id.clone(), member)).collect();
        if page.snapshot {
            self.facts.clear();
        }
        for OwnedChange { owner, change } in page.changes {
            self.facts.entry(owner).or_default().apply(change);
        }
        changed
    }
}

/// The writes that a replica has heard of and not applied. Those of a host that is down may never come.
pub fn lag<'a>(members: impl IntoIterator<Item = &'a Member>) -> u64 {
    members.into_iter().filter(|member| member.state == MemberState::Alive).map(|member| member.lag).sum()
}

impl HostFacts {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Put(Fact::Host(host)) => self.host = Some(host),
            Change::Put(Fact::Container(fact)) => drop(self.containers.insert(fact.name.to_string(), fact)),
            Change::Put(Fact::Endpoint(fact)) => drop(self.endpoints.insert(fact.id.to_string(), fact)),
            Change::Delete { table: Table::Hosts, .. } => self.host = None,
            Change::Delete { table: Table::Containers, key } => drop(self.containers.remove(&key)),
            Change::Delete { table: Table::Endpoints, key } => drop(self.endpoints.remove(&key)),
        }
    }
}
