//! Replication: one signed log for each origin, applied strictly in order.
//!
//! A replica takes an entry only if it continues the log that it holds, or is a checkpoint that covers
//! that log. So its copy of an origin never goes back in time: no deleted row returns and no write is
//! dropped. Where a log has forked, replicas keep what they have and show it to the origin, which
//! joins the branches in a checkpoint that all of them accept.

mod chain;
mod ledger;
mod own;
mod pulls;
mod sync;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use coolmesh_schema::{eviction::Eviction, facts::Incarnation, names::HostId};
use ipnet::Ipv4Net;
use rand::{RngExt, rngs::SmallRng};

use self::{
    chain::{Chain, Declined},
    ledger::Ledger,
    pulls::Pulls,
};
use super::{
    Holder, Key, Time, ToOverlay, ToReplica, Trust,
    entry::Entry,
    history::History,
    wire::{Cargo, Sync},
};
use crate::{Error, StoreError, limits::MAX_HOSTS};

/// The durable part of a replica.
pub trait Store {
    fn origins(&self) -> Result<Vec<HostId>, StoreError>;
    fn evictions(&self) -> Result<Vec<Eviction>, StoreError>;
    /// An origin's entries from `seq` on, until they come to more than `bytes`.
    fn read(&self, origin: &HostId, seq: u64, bytes: usize) -> Result<Vec<Entry>, StoreError>;
    /// All of it or none.
    fn commit(&mut self, records: &[Record]) -> Result<(), StoreError>;
}

#[derive(Debug)]
pub enum Record {
    /// With its origin's subnet. A checkpoint replaces the origin's log and rows.
    Entry(Entry, Ipv4Net),
    /// The host's log and rows go.
    Eviction(Eviction),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub refused_entries: u64,
    pub failed_commits: u64,
    pub recoveries: u64,
}

pub struct Replica<S> {
    store: S,
    trust: Arc<dyn Trust>,
    rng: SmallRng,
    me: Holder,
    key: Key,
    /// Taken at the first write after a start or a recovery.
    incarnation: Option<Incarnation>,
    ledger: Ledger,
    /// How far a neighbour has said that it holds this host's log.
    witnessed: u64,
    chains: BTreeMap<Key, Chain>,
    /// Digests of `chains` and `evictions`, each the exclusive or of its parts.
    heads_digest: u64,
    evictions_digest: u64,
    evictions: BTreeMap<Key, Eviction>,
    /// Accepted but not yet committed, and the chains as they were before.
    staged: Vec<Record>,
    undo: BTreeMap<Key, Option<Chain>>,
    pulls: Pulls,
    /// Origins that advanced other than by a broadcast, so neighbours may be behind too.
    repaired: BTreeSet<Key>,
    /// Until when nothing more is done about an origin's fork.
    quiet: BTreeMap<Key, Time>,
    advanced: BTreeSet<Key>,
    output: VecDeque<ToOverlay>,
    fault: Option<StoreError>,
    counters: Counters,
}

impl<S: Store> Replica<S> {
    pub fn open(store: S, me: Holder, trust: Arc<dyn Trust>, mut rng: SmallRng) -> Result<Self, StoreError> {
        let mut replica = Self {
            ledger: Ledger::new(rng.random()),
            key: Key::of(&me.id),
            store,
            trust,
            rng,
            me,
            incarnation: None,
            witnessed: 0,
            chains: BTreeMap::new(),
            heads_digest: 0,
            evictions_digest: 0,
            evictions: BTreeMap::new(),
            staged: Vec::new(),
            undo: BTreeMap::new(),
            pulls: Pulls::default(),
            repaired: BTreeSet::new(),
            quiet: BTreeMap::new(),
            advanced: BTreeSet::new(),
            output: VecDeque::new(),
            fault: None,
            counters: Counters::default(),
        };
        for eviction in replica.store.evictions()? {
            replica.note_eviction(eviction);
        }
        for origin in replica.store.origins()? {
            let log = replica.store.read(&origin, 0, usize::MAX)?;
            let chain = Chain::replay(&log, &*replica.trust)
                .map_err(|why| StoreError::Corrupt(format!("the log of {origin} does not hold: {why:?}")))?;
            let key = log[0].key();
            if key == replica.key {
                replica.ledger.reload(&log);
            }
            replica.chains.insert(key, chain);
            replica.note_advance(key, None);
        }
        Ok(replica)
    }

    /// Entries are only staged here, so that many share a transaction: call [`Self::flush`] after.
    pub fn handle(&mut self, input: ToReplica, now: Time) {
        match input {
            ToReplica::Compare(peer) => self.send_summary(peer),
            ToReplica::Lost(peer) => self.pulls.forget_source(peer),
            ToReplica::Sync(peer, message) => self.handle_sync(peer, message, now),
            ToReplica::Cargo(peer, Cargo::Entry(raw)) => drop(self.handle_entry(peer, raw.0, now)),
            ToReplica::Cargo(_, Cargo::Eviction(eviction)) => drop(self.take_eviction(eviction)),
            ToReplica::Cargo(_, Cargo::Branch(log)) => self.handle_branch(log, now),
            ToReplica::Cargo(_, Cargo::Standing(_) | Cargo::Restarting(_)) => {}
        }
    }

    /// Commits what is staged, and asks for what is missing.
    pub fn flush(&mut self, now: Time) {
        // A failure is counted, and what it dropped is fetched again after the next comparison.
        let _ = self.commit();
        while let Some((origin, source)) = self.pulls.start_next(now) {
            let have = self.chains.get(&origin).map(|chain| chain.head);
            self.output.push_back(ToOverlay::Send(source, Sync::Want { origin, have }));
        }
        let repaired = std::mem::take(&mut self.repaired).into_iter();
        let heads: Vec<_> = repaired.filter_map(|key| Some((key, self.chains.get(&key)?.head))).collect();
        if !heads.is_empty() {
            self.output.push_back(ToOverlay::SendToNeighbours(Sync::Heads(heads)));
        }
    }

    /// Bars a host, here and then everywhere.
    pub fn evict(&mut self, eviction: Eviction) -> Result<(), Error> {
        self.take_eviction(eviction.clone())?;
        self.output.push_back(ToOverlay::Broadcast(Cargo::Eviction(eviction)));
        Ok(())
    }

    pub fn poll_output(&mut self) -> Option<ToOverlay> {
        self.output.pop_front()
    }

    /// An origin whose [`Self::history`] has changed.
    pub fn poll_advanced(&mut self) -> Option<Key> {
        self.advanced.pop_first()
    }

    /// The store's latest failure.
    pub fn poll_fault(&mut self) -> Option<StoreError> {
        self.fault.take()
    }

    pub fn history(&self, origin: Key) -> Option<&History> {
        self.chains.get(&origin).map(|chain| &chain.history)
    }

    /// For each origin that is behind, how many of its writes are heard of and not yet here.
    pub fn lags(&self) -> impl Iterator<Item = (Key, u64)> {
        self.pulls.heard().map(|(origin, seq)| (origin, seq.saturating_sub(self.seq_of(origin))))
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn store(&self) -> &S {
        &self.store
    }

    pub fn store_mut(&mut self) -> &mut S {
        &mut self.store
    }

    pub fn into_store(self) -> S {
        self.store
    }

    fn seq_of(&self, origin: Key) -> u64 {
        self.chains.get(&origin).map_or(0, |chain| chain.head.dot.seq)
    }

    /// Whether the entry was staged.
    fn handle_entry(&mut self, peer: Key, raw: Bytes, now: Time) -> bool {
        let entry = match Entry::parse(raw) {
            Ok(entry) => entry,
            Err(malformed) => return self.refuse(&malformed.to_string()),
        };
        let origin = entry.key();
        if origin == self.key || self.evictions.contains_key(&origin) {
            self.observe(peer, origin, entry.head(), now);
            return false;
        }
        if self.chains.len() >= MAX_HOSTS && !self.chains.contains_key(&origin) {
            return self.refuse("the cluster is past its limit of hosts");
        }
        match Chain::after(self.chains.get(&origin), &entry, &*self.trust) {
            Ok(chain) => {
                self.stage(entry, chain);
                return true;
            }
            Err(Declined::Known) => {}
            Err(Declined::Gap) => self.pulls.hear(origin, peer, entry.dot().seq),
            Err(Declined::Forked) => self.report_fork(peer, origin, now),
            Err(Declined::Invalid(why)) => {
                return self.refuse(&format!("it claims {}, but {why}", entry.origin()));
            }
        }
        false
    }

    fn refuse(&mut self, why: &str) -> bool {
        self.counters.refused_entries += 1;
        if self.counters.refused_entries.is_power_of_two() {
            tracing::warn!(so_far = self.counters.refused_entries, "refused a changeset: {why}");
        }
        false
    }

    fn stage(&mut self, entry: Entry, chain: Chain) {
        let origin = entry.key();
        self.staged.push(Record::Entry(entry, chain.holder.subnet));
        let before = self.chains.insert(origin, chain);
        self.undo.entry(origin).or_insert(before);
    }

    /// Nothing counts as seen until this has succeeded.
    fn commit(&mut self) -> Result<(), StoreError> {
        if self.staged.is_empty() {
            return Ok(());
        }
        let result = self.store.commit(&std::mem::take(&mut self.staged));
        for (origin, before) in std::mem::take(&mut self.undo) {
            match (&result, before) {
                (Ok(()), before) => self.note_advance(origin, before),
                (Err(_), Some(before)) => drop(self.chains.insert(origin, before)),
                (Err(_), None) => drop(self.chains.remove(&origin)),
            }
        }
        if let Err(error) = &result {
            self.counters.failed_commits += 1;
            self.fault = Some(error.clone());
            self.pulls.pause();
        }
        result
    }

    fn note_advance(&mut self, origin: Key, before: Option<Chain>) {
        let Some(chain) = self.chains.get(&origin) else { return };
        self.heads_digest ^=
            chain.head.digest.short() ^ before.as_ref().map_or(0, |old| old.head.digest.short());
        if before.is_none_or(|before| before.profile != chain.profile) {
            self.output.push_back(ToOverlay::Profile(chain.holder.id.clone(), chain.profile.clone()));
        }
        self.pulls.reached(origin, chain.head.dot.seq);
        self.advanced.insert(origin);
    }

    /// Whether it was news.
    fn take_eviction(&mut self, eviction: Eviction) -> Result<bool, Error> {
        if self.evictions.get(&Key::of(&eviction.host)) == Some(&eviction) {
            return Ok(false);
        }
        if !self.trust.confirms(&eviction) {
            return Err(Error::Refused("the eviction is not signed by this cluster's authority".into()));
        }
        if self.evictions.contains_key(&Key::of(&eviction.host)) {
            return Ok(false);
        }
        self.staged.push(Record::Eviction(eviction.clone()));
        self.commit()?;
        self.note_eviction(eviction);
        Ok(true)
    }

    fn note_eviction(&mut self, eviction: Eviction) {
        let key = Key::of(&eviction.host);
        if let Some(chain) = self.chains.remove(&key) {
            self.heads_digest ^= chain.head.digest.short();
        }
        self.pulls.reached(key, u64::MAX);
        self.advanced.insert(key);
        self.evictions_digest ^= key.0;
        self.output.push_back(ToOverlay::Evicted(eviction.host.clone()));
        self.evictions.insert(key, eviction);
    }

    fn read(&mut self, origin: &HostId, seq: u64, bytes: usize) -> Result<Vec<Entry>, StoreError> {
        self.store.read(origin, seq, bytes).inspect_err(|error| self.fault = Some(error.clone()))
    }
}
