//! Brings verified entries into the replicated tables, through `crsql_changes` and no other way.

use std::collections::{BTreeSet, HashMap};

use coolmesh_schema::{
    facts::{Change, Table},
    names::HostId,
    primitives::OwnedChange,
};
use ipnet::Ipv4Net;
use rusqlite::{CachedStatement, Connection, params};

use crate::{
    StoreError,
    protocol::{Digest, entry::Entry, rows},
};

const MERGE: &str = r#"INSERT INTO crsql_changes ("table", pk, cid, val, col_version, db_version, site_id, cl, seq)
    VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, ?7, 0)"#;
/// cr-sqlite's name for the column that says whether a row exists.
const SENTINEL: &str = "-1";
/// Causal lengths: odd while a row lives, even once it is deleted.
const LIVE: i64 = 1;
const DELETED: i64 = 2;

pub struct Sql {
    pub name: &'static str,
    all: &'static str,
    of_owner: &'static str,
    exists: &'static str,
    add_key: &'static str,
    drop_clock: &'static str,
    drop_key: &'static str,
}

pub fn sql(table: Table) -> Sql {
    macro_rules! sql {
        ($name:literal) => {
            Sql {
                name: $name,
                all: concat!("SELECT id, body FROM ", $name),
                // '0' is the character after '/'.
                of_owner: concat!("SELECT id, body FROM ", $name, " WHERE id > ?1 || '/' AND id < ?1 || '0'"),
                exists: concat!("SELECT 1 FROM ", $name, " WHERE id = ?"),
                add_key: concat!("INSERT OR IGNORE INTO ", $name, "__crsql_pks (id) VALUES (?)"),
                drop_clock: concat!(
                    "DELETE FROM ",
                    $name,
                    "__crsql_clock WHERE key = (SELECT __crsql_key FROM ",
                    $name,
                    "__crsql_pks WHERE id = ?)"
                ),
                drop_key: concat!("DELETE FROM ", $name, "__crsql_pks WHERE id = ?"),
            }
        };
    }
    match table {
        Table::Hosts => sql!("hosts_rows"),
        Table::Containers => sql!("containers_rows"),
        Table::Endpoints => sql!("endpoints_rows"),
    }
}

pub fn load(db: &Connection, table: Table, each: &mut impl FnMut(OwnedChange)) -> Result<(), StoreError> {
    let mut select = db.prepare(sql(table).all)?;
    let mut found = select.query([])?;
    let mut last: Option<HostId> = None;
    while let Some(row) = found.next()? {
        let (id, body) = (text(row, 0)?, text(row, 1)?);
        let corrupt = || StoreError::Corrupt(format!("{} row {id:?} is unreadable", table.name()));
        let (owner, _) = id.split_once('/').ok_or_else(corrupt)?;
        // An owner's rows are together, and share one copy of its id.
        let owner = last
            .take()
            .filter(|last| last.as_str() == owner)
            .or_else(|| owner.parse().ok())
            .ok_or_else(corrupt)?;
        let fact = rows::decode(table, body).map_err(|_| corrupt())?;
        each(OwnedChange { owner: last.insert(owner).clone(), change: Change::Put(fact) });
    }
    Ok(())
}

/// The work of one transaction.
pub struct Merge<'db> {
    db: &'db Connection,
    merge: CachedStatement<'db>,
    changes: Vec<OwnedChange>,
    skipped: u64,
}

/// Whose change it is, and its version: the entry's sequence number, which only ever rises.
struct Stamp<'a> {
    owner: &'a HostId,
    site: Digest,
    version: i64,
}

impl<'a> Stamp<'a> {
    fn new(owner: &'a HostId, version: i64) -> Self {
        Self { owner, site: Digest::of(&[owner.as_str().as_bytes()]), version }
    }
}

impl<'db> Merge<'db> {
    pub fn new(db: &'db Connection) -> rusqlite::Result<Self> {
        Ok(Self { db, merge: db.prepare_cached(MERGE)?, changes: Vec::new(), skipped: 0 })
    }

    /// The changes that were made, and how many rows could not be believed.
    pub fn finish(self) -> (Vec<OwnedChange>, u64) {
        (self.changes, self.skipped)
    }

    pub fn entry(&mut self, entry: &Entry, subnet: Ipv4Net) -> rusqlite::Result<()> {
        let stamp = Stamp::new(entry.origin(), entry.dot().seq as i64);
        let unchanged =
            if entry.is_checkpoint() { self.keep_only(&stamp, Some(entry))? } else { BTreeSet::new() };
        for row in entry.rows() {
            // Other tables stay in the log, to be relayed.
            let Some(table) = rows::table_named(row.table) else { continue };
            match row.body.map(|body| (body, rows::believe(table, row.key, body, subnet))) {
                Some((_, Ok(_))) if unchanged.contains(&(row.table, row.key)) => {}
                Some((body, Ok(fact))) => {
                    // cr-sqlite would add the key itself, by a statement that costs a third of the merge.
                    let id = format!("{}/{}", stamp.owner, row.key);
                    self.db.prepare_cached(sql(table).add_key)?.execute([id])?;
                    self.send(&stamp, table, row.key, Some(body))?;
                    self.changes.push(OwnedChange { owner: stamp.owner.clone(), change: Change::Put(fact) });
                }
                Some((_, Err(why))) => {
                    self.skipped += 1;
                    if self.skipped == 1 {
                        tracing::warn!(owner = %stamp.owner, "skipped {} row {:?}: {why}", row.table, row.key);
                    }
                    // What it replaces goes too, or a replica that never saw that would differ.
                    self.delete(&stamp, table, row.key)?;
                }
                None => self.delete(&stamp, table, row.key)?,
            }
        }
        Ok(())
    }

    pub fn purge(&mut self, owner: &HostId) -> rusqlite::Result<()> {
        self.keep_only(&Stamp::new(owner, i64::MAX), None).map(drop)
    }

    /// Deletes the owner's rows that a checkpoint lacks, and gives those that it leaves as they are.
    fn keep_only<'a>(
        &mut self,
        stamp: &Stamp<'_>,
        checkpoint: Option<&'a Entry>,
    ) -> rusqlite::Result<BTreeSet<rows::RowId<'a>>> {
        let mut unchanged = BTreeSet::new();
        for table in Table::ALL {
            let kept = checkpoint.into_iter().flat_map(Entry::rows).filter(|row| row.table == table.name());
            let kept: HashMap<_, _> = kept.map(|row| (row.key, row.body)).collect();
            let mut gone = Vec::new();
            let mut select = self.db.prepare_cached(sql(table).of_owner)?;
            let mut found = select.query([stamp.owner.as_str()])?;
            while let Some(row) = found.next()? {
                let key = text(row, 0)?.split_once('/').map_or("", |id| id.1);
                match kept.get_key_value(key) {
                    Some((key, body)) if *body == Some(text(row, 1)?) => {
                        unchanged.insert((table.name(), *key));
                    }
                    Some(_) => {}
                    None => gone.push(key.to_owned()),
                }
            }
            drop(found);
            gone.iter().try_for_each(|key| self.delete(stamp, table, key))?;
        }
        Ok(unchanged)
    }

    fn delete(&mut self, stamp: &Stamp<'_>, table: Table, key: &str) -> rusqlite::Result<()> {
        let (sql, id) = (sql(table), format!("{}/{key}", stamp.owner));
        if !self.db.prepare_cached(sql.exists)?.exists([&id])? {
            return Ok(());
        }
        self.send(stamp, table, key, None)?;
        // Nothing older of this origin is ever applied again, so the tombstone has no work to do.
        self.db.prepare_cached(sql.drop_clock)?.execute([&id])?;
        self.db.prepare_cached(sql.drop_key)?.execute([&id])?;
        self.changes.push(OwnedChange {
            owner: stamp.owner.clone(),
            change: Change::Delete { table, key: key.into() },
        });
        Ok(())
    }

    fn send(
        &mut self,
        stamp: &Stamp<'_>,
        table: Table,
        key: &str,
        body: Option<&str>,
    ) -> rusqlite::Result<()> {
        let (column, length) = if body.is_some() { ("body", LIVE) } else { (SENTINEL, DELETED) };
        let (id, site) = (packed_id(stamp.owner, key), &stamp.site.0[..16]);
        self.merge.execute(params![sql(table).name, id, column, body, stamp.version, site, length]).map(drop)
    }
}

/// A primary key as cr-sqlite packs it: one column, of text with a two-byte length. A malformed one
/// kills the process, so it is always made here and never taken from a peer.
fn packed_id(owner: &HostId, key: &str) -> Vec<u8> {
    const TEXT: u8 = 3;
    let [high, low] = ((owner.as_str().len() + 1 + key.len()) as u16).to_be_bytes();
    [&[1, (2 << 3) | TEXT, high, low], owner.as_str().as_bytes(), b"/", key.as_bytes()].concat()
}

fn text<'a>(row: &'a rusqlite::Row<'_>, column: usize) -> rusqlite::Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}
