//! A disk in memory, and signatures that cost nothing.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use bytes::Bytes;
use coolmesh_schema::{eviction::Eviction, names::HostId};
use ipnet::Ipv4Net;

use crate::{
    StoreError,
    protocol::{
        Digest, Holder, Trust,
        entry::Entry,
        replica::{Record, Store},
    },
};

pub const SUBNET: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 210, 0, 0), 24);
const AUTHORITY_MARK: &str = "the authority";

#[derive(Clone, Default)]
pub struct Disk {
    pub logs: BTreeMap<HostId, Vec<Entry>>,
    pub evictions: Vec<Eviction>,
    pub full: bool,
}

impl Store for Disk {
    fn origins(&self) -> Result<Vec<HostId>, StoreError> {
        Ok(self.logs.keys().cloned().collect())
    }

    fn evictions(&self) -> Result<Vec<Eviction>, StoreError> {
        Ok(self.evictions.clone())
    }

    /// Pages are of at most three entries, so that short runs page too.
    fn read(&self, origin: &HostId, seq: u64, bytes: usize) -> Result<Vec<Entry>, StoreError> {
        let log = self.logs.get(origin).into_iter().flatten().filter(|entry| entry.dot().seq >= seq);
        Ok(log.take(if bytes == usize::MAX { bytes } else { 3 }).cloned().collect())
    }

    fn commit(&mut self, records: &[Record]) -> Result<(), StoreError> {
        if self.full {
            return Err(StoreError::Full);
        }
        for record in records {
            match record {
                Record::Entry(entry, _) if entry.is_checkpoint() => {
                    self.logs.insert(entry.origin().clone(), vec![entry.clone()]);
                }
                Record::Entry(entry, _) => {
                    self.logs.entry(entry.origin().clone()).or_default().push(entry.clone())
                }
                Record::Eviction(eviction) => {
                    self.logs.remove(&eviction.host);
                    self.evictions.push(eviction.clone());
                }
            }
        }
        Ok(())
    }
}

/// A certificate is its host's id, padded to the size of a real one; a signature is what it signs.
pub struct Signer(HostId);

impl Signer {
    pub fn new(id: HostId) -> Self {
        Self(id)
    }

    pub fn holder(&self) -> Holder {
        Holder { id: self.0.clone(), subnet: SUBNET, public_key: [0; 32] }
    }

    pub fn into_shared(self) -> Arc<dyn Trust> {
        Arc::new(self)
    }
}

impl Trust for Signer {
    fn certificate(&self) -> Bytes {
        format!("{:450}", self.0).into()
    }

    fn sign(&self, digest: &Digest) -> [u8; 64] {
        let mut signature = [0; 64];
        signature[..32].copy_from_slice(&digest.0);
        signature
    }

    fn verify(&self, _: &Holder, digest: &Digest, signature: &[u8]) -> bool {
        signature.starts_with(&digest.0)
    }

    fn admit(&self, certificate: &[u8]) -> Option<Holder> {
        Some(
            Self(str::from_utf8(certificate.split(|byte| *byte == b' ').next()?).ok()?.parse().ok()?)
                .holder(),
        )
    }

    fn confirms(&self, eviction: &Eviction) -> bool {
        eviction.signature == AUTHORITY_MARK
    }
}

pub fn eviction(host: HostId) -> Eviction {
    Eviction { host, signature: AUTHORITY_MARK.into() }
}
