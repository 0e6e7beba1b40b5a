//! The state of one origin's log, and the rules by which it may grow.

use coolmesh_schema::facts::{Fact, Table};

use crate::{
    limits::MAX_LOG_BYTES,
    protocol::{
        Holder, Profile, Trust,
        entry::{Entry, Head, Kind},
        history::History,
        rows::{self, PRESENCE, Presence},
    },
};

#[derive(Debug, Clone)]
pub struct Chain {
    pub holder: Holder,
    pub head: Head,
    /// The checkpoint that the log starts at.
    pub floor: u64,
    pub history: History,
    pub log_bytes: usize,
    pub profile: Profile,
}

/// How another log's head stands to a chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Known,
    /// Whether it continues this chain shows only once its entries are here.
    Ahead,
    Forked,
}

/// Why an entry was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Declined {
    Known,
    Gap,
    Forked,
    Invalid(&'static str),
}

impl Chain {
    pub fn relation(&self, other: Head) -> Relation {
        if other.dot.seq > self.head.dot.seq {
            Relation::Ahead
        } else if self.history.covers(other.dot) && (other.dot.seq < self.head.dot.seq || other == self.head)
        {
            Relation::Known
        } else {
            Relation::Forked
        }
    }

    /// The chain as it is after `entry`, which must come from its origin and lose none of its writes.
    pub fn after(chain: Option<&Self>, entry: &Entry, trust: &dyn Trust) -> Result<Self, Declined> {
        let next = Self::after_unverified(chain, entry, trust)?;
        if entry.is_signed_by(&next.holder, trust) {
            Ok(next)
        } else {
            Err(Declined::Invalid("its signature is false"))
        }
    }

    /// Follows a whole log. The hash chain lets the last signature stand for all.
    pub fn replay(log: &[Entry], trust: &dyn Trust) -> Result<Self, Declined> {
        let (last, earlier) = log.split_last().ok_or(Declined::Gap)?;
        if log.iter().skip(1).any(Entry::is_checkpoint) {
            return Err(Declined::Invalid("a log has one checkpoint"));
        }
        let mut chain = None;
        for entry in earlier {
            chain = Some(Self::after_unverified(chain.as_ref(), entry, trust)?);
        }
        Self::after(chain.as_ref(), last, trust)
    }

    pub fn after_unverified(
        chain: Option<&Self>,
        entry: &Entry,
        trust: &dyn Trust,
    ) -> Result<Self, Declined> {
        match chain.map(|chain| chain.relation(entry.head())) {
            Some(Relation::Known) => return Err(Declined::Known),
            Some(Relation::Forked) => return Err(Declined::Forked),
            Some(Relation::Ahead) | None => {}
        }
        let mut next = match (entry.kind(), chain) {
            (Kind::Changeset { parent }, Some(chain)) if entry.dot().seq == chain.head.dot.seq + 1 => {
                if *parent != chain.head.digest {
                    return Err(Declined::Forked);
                }
                chain.clone()
            }
            (Kind::Changeset { .. }, _) => return Err(Declined::Gap),
            (Kind::Checkpoint { history, .. }, Some(chain)) if !history.covers(chain.head.dot) => {
                return Err(Declined::Forked);
            }
            (Kind::Checkpoint { certificate, history }, _) => Self {
                holder: trust
                    .admit(&certificate.0)
                    .ok_or(Declined::Invalid("its certificate is not the cluster's"))?,
                head: entry.head(),
                floor: entry.dot().seq,
                history: history.clone(),
                log_bytes: 0,
                profile: Profile::default(),
            },
        };
        next.head = entry.head();
        next.history.record(entry.dot());
        next.log_bytes += entry.raw().len();
        if next.log_bytes > MAX_LOG_BYTES {
            return Err(Declined::Invalid("its origin's log is past the size limit"));
        }
        next.read_profile(entry);
        Ok(next)
    }

    fn read_profile(&mut self, entry: &Entry) {
        for row in entry.rows() {
            if (row.table, row.key) == PRESENCE {
                let presence = row.body.and_then(|body| serde_json::from_str::<Presence>(body).ok());
                self.profile.left = presence.as_ref().is_some_and(|presence| presence.left);
                self.profile.address = presence.map(|presence| presence.address);
            } else if row.table == Table::Hosts.name() {
                let fact =
                    row.body.map(|body| rows::believe(Table::Hosts, row.key, body, self.holder.subnet));
                self.profile.region =
                    if let Some(Ok(Fact::Host(host))) = fact { Some(host.region) } else { None };
            }
        }
    }
}
