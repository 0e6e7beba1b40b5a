//! A few bytes on each of this host's own rows: enough to drop idle writes and to keep to the limits.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{
    limits::MAX_ROWS_PER_HOST,
    protocol::{
        entry::{Entry, Row},
        rows::{LiveRows, RowId},
    },
};

/// The most that lengths and a dot add to a row in a checkpoint.
const ROW_OVERHEAD: usize = 28;

pub struct Ledger {
    salt: u64,
    /// By the hash of its id: the hash of a row's body, and the row's size.
    rows: HashMap<u64, (u64, usize)>,
    bytes: usize,
    /// Rows that this process has put or deleted, even to no effect. That is later word than any
    /// branch of the log that it may yet be shown.
    asserted: HashSet<u64>,
}

impl Ledger {
    pub fn new(salt: u64) -> Self {
        Self { salt, rows: HashMap::new(), bytes: 0, asserted: HashSet::new() }
    }

    pub fn reload(&mut self, log: &[Entry]) {
        self.rows.clear();
        self.bytes = 0;
        LiveRows::of(log).rows().for_each(|row| self.apply(row));
    }

    pub fn is_changed_by(&self, row: Row<'_>) -> bool {
        self.rows.get(&self.id(row)).map(|known| known.0) != row.body.map(|body| self.hash(body))
    }

    /// The number of rows, and their size, once `rows` are applied.
    pub fn totals_after(&self, rows: &[Row<'_>]) -> (usize, usize) {
        rows.iter().fold((self.rows.len(), self.bytes), |(count, bytes), row| {
            let old = self.rows.get(&self.id(*row));
            (
                count + usize::from(row.body.is_some()) - usize::from(old.is_some()),
                bytes + size(*row) - old.map_or(0, |old| old.1),
            )
        })
    }

    pub fn apply(&mut self, row: Row<'_>) {
        let old = match row.body {
            Some(body) => self.rows.insert(self.id(row), (self.hash(body), size(row))),
            None => self.rows.remove(&self.id(row)),
        };
        self.bytes = self.bytes + size(row) - old.map_or(0, |old| old.1);
    }

    pub fn assert(&mut self, row: Row<'_>) {
        // Deleted keys would pile up for ever. Without them, a merge still goes by what each side saw.
        if self.asserted.len() >= self.rows.len() + MAX_ROWS_PER_HOST / 16 {
            self.asserted.retain(|id| self.rows.contains_key(id));
        }
        self.asserted.insert(self.id(row));
    }

    pub fn is_asserted(&self, id: RowId<'_>) -> bool {
        self.asserted.contains(&self.hash(id))
    }

    fn id(&self, row: Row<'_>) -> u64 {
        self.hash((row.table, row.key))
    }

    fn hash(&self, value: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.salt, value).hash(&mut hasher);
        hasher.finish()
    }
}

fn size(row: Row<'_>) -> usize {
    row.body.map_or(0, |body| row.table.len() + row.key.len() + body.len() + ROW_OVERHEAD)
}
