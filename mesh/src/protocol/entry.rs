//! One signed step of an origin's log: a changeset or a checkpoint.
//!
//! The bytes are a header, the rows in order of table and key, and a signature of their digest. They
//! are stored and relayed as they came, so a host passes on tables and fields that it does not know.

use std::sync::Arc;

use bytes::Bytes;
use coolmesh_schema::names::HostId;
use serde::{Deserialize, Serialize};

use super::{
    Digest, Holder, Key, Trust,
    history::{Dot, History},
    wire::{Blob, Malformed},
};
use crate::limits::MAX_ROW_BYTES;

const FORMAT: u8 = 1;
const DOMAIN: &[u8] = b"coolmesh entry\n";
const SIGNATURE_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 255;
/// SQLite's integers are signed, and a successor must exist.
const MAX_SEQ: u64 = 1 << 62;

/// Well formed, but not yet verified.
#[derive(Debug, Clone)]
pub struct Entry(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    header: Header,
    key: Key,
    digest: Digest,
    raw: Bytes,
    rows_at: usize,
}

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    format: u8,
    origin: HostId,
    dot: Dot,
    kind: Kind,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Kind {
    Changeset {
        parent: Digest,
    },
    /// All of the origin's rows. It replaces every entry that `history` covers.
    Checkpoint {
        certificate: Blob,
        history: History,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row<'a> {
    pub table: &'a str,
    pub key: &'a str,
    /// JSON. Absent for a deletion.
    pub body: Option<&'a str>,
    /// The write that made it, if that is not the entry that holds it.
    pub written: Option<Dot>,
}

/// The end of a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub dot: Dot,
    pub digest: Digest,
}

impl Entry {
    /// `rows` must be in order of table and key, each at most once.
    pub fn sign<'a>(
        origin: &HostId,
        dot: Dot,
        kind: Kind,
        rows: impl IntoIterator<Item = Row<'a>>,
        trust: &dyn Trust,
    ) -> Self {
        let header = Header { format: FORMAT, origin: origin.clone(), dot, kind };
        let mut raw = postcard::to_stdvec(&header).expect("a header serialises");
        let rows_at = raw.len();
        for row in rows {
            postcard::to_io(&row, &mut raw).expect("a row serialises");
        }
        let digest = digest(&raw);
        raw.extend_from_slice(&trust.sign(&digest));
        Self(Arc::new(Parsed { header, key: Key::of(origin), digest, raw: raw.into(), rows_at }))
    }

    pub fn parse(raw: Bytes) -> Result<Self, Malformed> {
        let signed = &raw[..raw.len().checked_sub(SIGNATURE_BYTES).ok_or(Malformed("a short entry"))?];
        if signed.first() != Some(&FORMAT) {
            return Err(Malformed("an entry of an unknown format"));
        }
        let (header, mut rest): (Header, _) =
            postcard::take_from_bytes(signed).map_err(|_| Malformed("an entry's header"))?;
        if !(1..MAX_SEQ).contains(&header.dot.seq) {
            return Err(Malformed("an entry's sequence number"));
        }
        if let Kind::Checkpoint { history, .. } = &header.kind
            && !(history.is_well_formed() && history.covers(header.dot))
        {
            return Err(Malformed("a checkpoint's history"));
        }

        let rows_at = signed.len() - rest.len();
        let mut last = None;
        while !rest.is_empty() {
            let row: Row<'_>;
            (row, rest) = postcard::take_from_bytes(rest).map_err(|_| Malformed("a row"))?;
            if row.table.len().max(row.key.len()) > MAX_NAME_BYTES
                || row.body.is_some_and(|body| body.len() > MAX_ROW_BYTES)
            {
                return Err(Malformed("a row past the size limit"));
            }
            if last.replace((row.table, row.key)) >= Some((row.table, row.key)) {
                return Err(Malformed("rows out of order"));
            }
        }
        let digest = digest(signed);
        Ok(Self(Arc::new(Parsed { key: Key::of(&header.origin), header, digest, raw, rows_at })))
    }

    pub fn is_signed_by(&self, holder: &Holder, trust: &dyn Trust) -> bool {
        holder.id == *self.origin()
            && trust.verify(holder, &self.0.digest, &self.0.raw[self.signature_at()..])
    }

    pub fn origin(&self) -> &HostId {
        &self.0.header.origin
    }

    pub fn key(&self) -> Key {
        self.0.key
    }

    pub fn dot(&self) -> Dot {
        self.0.header.dot
    }

    pub fn head(&self) -> Head {
        Head { dot: self.dot(), digest: self.0.digest }
    }

    pub fn kind(&self) -> &Kind {
        &self.0.header.kind
    }

    pub fn is_checkpoint(&self) -> bool {
        matches!(self.kind(), Kind::Checkpoint { .. })
    }

    pub fn raw(&self) -> &Bytes {
        &self.0.raw
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut rest = &self.0.raw[self.0.rows_at..self.signature_at()];
        std::iter::from_fn(move || {
            let row;
            (row, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(row)
        })
    }

    fn signature_at(&self) -> usize {
        self.0.raw.len() - SIGNATURE_BYTES
    }
}

/// What is signed, of an entry without its signature.
pub fn digest(unsigned: &[u8]) -> Digest {
    Digest::of(&[DOMAIN, unsigned])
}
