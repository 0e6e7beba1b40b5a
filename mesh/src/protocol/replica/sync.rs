//! Anti-entropy: two neighbours find the origins on which they differ, and each pulls what it lacks.

use std::time::Duration;

use super::{Replica, Store, chain::Relation};
use crate::{
    StoreError,
    protocol::{
        Key, Time, ToOverlay,
        entry::{Entry, Head},
        wire::{Blob, Cargo, Sync},
    },
};

const PAGE_BYTES: usize = 256 << 10;
const MAX_BUCKETS: usize = 1024;
/// The pause between offers of one branch, and the bytes of it that add as much again.
const OFFER_PAUSE: Duration = Duration::from_millis(500);
const OFFER_BYTES: usize = 256 << 10;

impl<S: Store> Replica<S> {
    /// Whether a neighbour has confirmed that it holds all of this host's log. If not, they are asked.
    pub fn is_witnessed(&mut self) -> bool {
        let Some(head) = self.chains.get(&self.key).map(|chain| chain.head) else { return true };
        if self.witnessed == head.dot.seq {
            return true;
        }
        let asks = [Sync::Heads(vec![(self.key, head)]), Sync::Want { origin: self.key, have: Some(head) }];
        self.output.extend(asks.map(ToOverlay::SendToNeighbours));
        false
    }

    pub(super) fn send_summary(&mut self, peer: Key) {
        self.send(peer, Sync::Summary { heads: self.heads_digest, evictions: self.evictions_digest });
    }

    pub(super) fn handle_sync(&mut self, peer: Key, message: Sync, now: Time) {
        if !matches!(message, Sync::Page { .. } | Sync::Heads(_)) && self.commit().is_err() {
            return;
        }
        match message {
            Sync::Summary { heads, evictions } => {
                // Evictions go first, so that the peer never asks for an evicted host's rows.
                if evictions != self.evictions_digest {
                    self.send(peer, Sync::Evictions(self.evictions.values().cloned().collect()));
                }
                if heads != self.heads_digest {
                    let digests = self.buckets(self.chains.len().isqrt().max(1));
                    self.send(peer, Sync::Buckets { digests, reply: true });
                }
            }
            Sync::Evictions(evictions) => {
                for eviction in evictions {
                    if self.take_eviction(eviction).is_err() {
                        break;
                    }
                }
            }
            Sync::Buckets { digests, reply } => self.handle_buckets(peer, &digests, reply),
            Sync::Heads(heads) => {
                heads.into_iter().for_each(|(origin, head)| self.observe(peer, origin, head, now))
            }
            Sync::Want { origin, have } => {
                let entries = self.page(peer, origin, have, now).unwrap_or_default();
                self.send(peer, Sync::Page { origin, entries: blobs(&entries), newest: self.seq_of(origin) });
            }
            Sync::Page { origin, entries, newest } => self.handle_page(peer, origin, entries, newest, now),
            Sync::Forked(origin) => self.offer_branch(origin, now),
        }
    }

    /// Acts on a neighbour's word of where an origin's log ends.
    pub(super) fn observe(&mut self, peer: Key, origin: Key, head: Head, now: Time) {
        if self.evictions.contains_key(&origin) {
            return;
        }
        match self.chains.get(&origin).map_or(Relation::Ahead, |chain| chain.relation(head)) {
            Relation::Known => {}
            Relation::Ahead if origin != self.key => self.pulls.hear(origin, peer, head.dot.seq),
            Relation::Ahead | Relation::Forked => self.report_fork(peer, origin, now),
        }
    }

    /// Neither side knows which branch the origin is on, so both show it theirs.
    pub(super) fn report_fork(&mut self, peer: Key, origin: Key, now: Time) {
        self.send(peer, Sync::Forked(origin));
        self.offer_branch(origin, now);
    }

    /// Whether an entry that this chain covers differs from the one in its log. Only a process that
    /// was copied or restored with its memory writes two entries with one dot.
    pub(super) fn contradicts_log(&mut self, origin: Key, head: Head) -> Result<bool, StoreError> {
        let Some(chain) = self.chains.get(&origin) else { return Ok(false) };
        if head.dot.seq < chain.floor || head == chain.head {
            return Ok(false);
        }
        let id = chain.holder.id.clone();
        Ok(self.read(&id, head.dot.seq, 0)?.first().is_none_or(|entry| entry.head() != head))
    }

    fn handle_buckets(&mut self, peer: Key, theirs: &[u64], reply: bool) {
        if !(1..=MAX_BUCKETS).contains(&theirs.len()) {
            return;
        }
        let ours = self.buckets(theirs.len());
        let differs = |key: &Key| ours[bucket(*key, ours.len())] != theirs[bucket(*key, ours.len())];
        let heads: Vec<_> = self
            .chains
            .iter()
            .filter(|(key, _)| differs(key))
            .map(|(key, chain)| (*key, chain.head))
            .collect();
        if !heads.is_empty() {
            self.send(peer, Sync::Heads(heads));
        }
        if reply && ours != theirs {
            self.send(peer, Sync::Buckets { digests: ours, reply: false });
        }
    }

    fn buckets(&self, count: usize) -> Vec<u64> {
        let mut digests = vec![0; count];
        for (key, chain) in &self.chains {
            digests[bucket(*key, count)] ^= chain.head.digest.short();
        }
        digests
    }

    /// What follows `have`, from the checkpoint on if the log no longer reaches back to it.
    fn page(
        &mut self,
        peer: Key,
        origin: Key,
        have: Option<Head>,
        now: Time,
    ) -> Result<Vec<Entry>, StoreError> {
        let Some(chain) = self.chains.get(&origin) else { return Ok(Vec::new()) };
        let id = chain.holder.id.clone();
        let Some(have) = have else { return self.read(&id, 0, PAGE_BYTES) };
        match chain.relation(have) {
            Relation::Known if !self.contradicts_log(origin, have)? => {
                return self.read(&id, have.dot.seq + 1, PAGE_BYTES);
            }
            Relation::Known | Relation::Forked => self.report_fork(peer, origin, now),
            Relation::Ahead => {}
        }
        Ok(Vec::new())
    }

    fn handle_page(&mut self, peer: Key, origin: Key, entries: Vec<Blob>, newest: u64, now: Time) {
        let before = self.seq_of(origin);
        if origin == self.key && newest == before {
            self.witnessed = newest;
        }
        for raw in entries {
            self.handle_entry(peer, raw.0, now);
        }
        let seq = self.seq_of(origin);
        self.pulls.answered(origin, peer, seq > before);
        if seq > before && seq < newest {
            self.pulls.hear(origin, peer, newest);
        } else if seq > before {
            self.repaired.insert(origin);
        }
    }

    fn offer_branch(&mut self, origin: Key, now: Time) {
        if origin == self.key || self.quiet.get(&origin).is_some_and(|until| now < *until) {
            return;
        }
        let Some(chain) = self.chains.get(&origin) else { return };
        let (id, pause) = (chain.holder.id.clone(), OFFER_PAUSE * (1 + chain.log_bytes / OFFER_BYTES) as u32);
        self.quiet.insert(origin, now + pause);
        if let Ok(log) = self.commit().and_then(|()| self.read(&id, 0, usize::MAX)) {
            self.output.push_back(ToOverlay::Route(origin, Cargo::Branch(blobs(&log))));
        }
    }

    fn send(&mut self, peer: Key, message: Sync) {
        self.output.push_back(ToOverlay::Send(peer, message));
    }
}

fn bucket(key: Key, count: usize) -> usize {
    (key.0 % count as u64) as usize
}

fn blobs(entries: &[Entry]) -> Vec<Blob> {
    entries.iter().map(|entry| Blob(entry.raw().clone())).collect()
}
