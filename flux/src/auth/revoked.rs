//! Which tokens have been revoked. The time is given, in seconds since the Unix epoch.

use std::collections::BTreeMap;

use coolmesh_schema::names::HostId;
use serde::{Deserialize, Serialize};

use super::{Grant, token::LEEWAY};

const MAX_ENTRIES: usize = 100_000;

/// As it is listed and saved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "an entry has a `jti`, or a `host_id` and `issued_until`")]
pub enum Revocation {
    Token {
        jti: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        expires_at: Option<u64>,
    },
    /// Every token of the host with an `iat` up to `issued_until`.
    Host {
        host_id: HostId,
        issued_until: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        expires_at: Option<u64>,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there are already {MAX_ENTRIES} revocations")]
pub struct Full;

#[derive(Clone, Default)]
pub struct Revoked {
    tokens: BTreeMap<String, Expiry>,
    hosts: BTreeMap<HostId, (u64, Expiry)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Expiry {
    At(u64),
    Never,
}

impl Revoked {
    pub fn count(&self) -> usize {
        self.tokens.len() + self.hosts.len()
    }

    pub fn covers(&self, host: &HostId, grant: &Grant, now: u64) -> bool {
        let by_id = grant.jti.as_deref().and_then(|jti| self.tokens.get(jti));
        let by_host = self.hosts.get(host).filter(|(until, _)| grant.issued_at <= *until);
        by_id.into_iter().chain(by_host.map(|(_, expiry)| expiry)).any(|expiry| expiry.holds(now))
    }

    /// A repeat can only widen what is revoked.
    pub fn add(&mut self, revocation: Revocation) -> Result<(), Full> {
        let is_full = self.count() >= MAX_ENTRIES;
        match revocation {
            Revocation::Token { jti, .. } if is_full && !self.tokens.contains_key(&jti) => return Err(Full),
            Revocation::Host { host_id, .. } if is_full && !self.hosts.contains_key(&host_id) => {
                return Err(Full);
            }
            Revocation::Token { jti, expires_at } => {
                let expiry = self.tokens.entry(jti).or_insert(Expiry::At(0));
                *expiry = Expiry::new(expires_at).max(*expiry);
            }
            Revocation::Host { host_id, issued_until, expires_at } => {
                let (until, expiry) = self.hosts.entry(host_id).or_insert((0, Expiry::At(0)));
                (*until, *expiry) = (issued_until.max(*until), Expiry::new(expires_at).max(*expiry));
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, jti: &str) -> bool {
        self.tokens.remove(jti).is_some()
    }

    pub fn forget_expired(&mut self, now: u64) {
        self.tokens.retain(|_, expiry| expiry.holds(now));
        self.hosts.retain(|_, (_, expiry)| expiry.holds(now));
    }

    /// Tokens by `jti`, and then hosts by id.
    pub fn list(&self) -> Vec<Revocation> {
        let tokens = (self.tokens.iter())
            .map(|(jti, expiry)| Revocation::Token { jti: jti.clone(), expires_at: expiry.time() });
        let hosts = self.hosts.iter().map(|(host, &(issued_until, expiry))| Revocation::Host {
            host_id: host.clone(),
            issued_until,
            expires_at: expiry.time(),
        });
        tokens.chain(hosts).collect()
    }
}

impl Expiry {
    fn new(time: Option<u64>) -> Self {
        time.map_or(Self::Never, Self::At)
    }

    fn time(self) -> Option<u64> {
        match self {
            Self::At(time) => Some(time),
            Self::Never => None,
        }
    }

    /// A token is let in for a leeway past its own expiry, so its revocation must last as long.
    fn holds(self, now: u64) -> bool {
        self >= Self::At(now.saturating_sub(LEEWAY.as_secs()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::Verbs;

    fn token(jti: &str, expires_at: Option<u64>) -> Revocation {
        Revocation::Token { jti: jti.into(), expires_at }
    }

    fn covers(revoked: &Revoked, host: &str, jti: &str, issued_at: u64, now: u64) -> bool {
        let grant = Grant { allowed: Verbs::ALL, jti: Some(jti.into()), issued_at };
        revoked.covers(&host.parse().unwrap(), &grant, now)
    }

    #[test]
    fn a_revocation_outlasts_its_tokens_leeway_and_is_then_forgotten() {
        let mut revoked = Revoked::default();
        revoked.add(token("t", Some(1000))).unwrap();
        revoked.forget_expired(1060);
        assert!(covers(&revoked, "a", "t", 0, 1060) && !covers(&revoked, "a", "other", 0, 1060));
        assert!(!covers(&revoked, "a", "t", 0, 1061));
        revoked.forget_expired(1061);
        assert_eq!(revoked.list(), []);
    }

    #[test]
    fn a_hosts_revocation_spares_later_tokens_and_other_hosts() {
        let mut revoked = Revoked::default();
        for issued_until in [500, 400] {
            revoked
                .add(Revocation::Host { host_id: "a".parse().unwrap(), issued_until, expires_at: None })
                .unwrap();
        }
        assert!(covers(&revoked, "a", "t", 500, u64::MAX));
        assert!(!covers(&revoked, "a", "t", 501, 600) && !covers(&revoked, "b", "t", 500, 600));
    }

    #[test]
    fn a_repeat_never_shortens_a_revocation() {
        let mut revoked = Revoked::default();
        for (jti, expires_at) in [("b", None), ("b", Some(5)), ("a", Some(5)), ("a", Some(9)), ("a", Some(7))]
        {
            revoked.add(token(jti, expires_at)).unwrap();
        }
        assert_eq!(revoked.list(), [token("a", Some(9)), token("b", None)]);
    }

    #[test]
    fn a_full_list_refuses_only_new_entries() {
        let mut revoked = Revoked::default();
        (0..MAX_ENTRIES).for_each(|number| revoked.add(token(&number.to_string(), Some(1))).unwrap());
        assert_eq!(revoked.add(token("new", None)), Err(Full));
        assert_eq!(revoked.add(token("0", None)), Ok(()));
    }
}
