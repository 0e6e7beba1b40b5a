//! The replica on disk: SQLite, with cr-sqlite merging the rows.

mod query;
mod tables;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use coolmesh_schema::{eviction::Eviction, facts::Table, names::HostId, primitives::OwnedChange};
use crsqlite_sys::Connection;
use rusqlite::{ErrorCode, config::DbConfig, params};

pub use self::query::{Rows, query, read_view};
use self::tables::Merge;
use crate::{
    Error, StoreError,
    protocol::{
        entry::Entry,
        replica::{Record, Store},
    },
};

const FILE: &str = "replica.db";
/// The file's `user_version`.
const FORMAT: u32 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// `synchronous = NORMAL` may lose the last commits in a power cut, and never more. What had reached
/// a peer comes back from there.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 4194304;";

pub struct SqliteStore {
    db: Connection,
    changes: Vec<OwnedChange>,
    skipped_rows: u64,
}

impl SqliteStore {
    pub fn open(data_dir: &Path) -> Result<Self, StoreError> {
        let path = data_dir.join(FILE);
        if path.exists() {
            // cr-sqlite reads the file as it loads, and reports damage as any other failure.
            check(&rusqlite::Connection::open(&path)?)?;
        }
        let db = Connection::open(&path)?;
        configure(&db)?;
        db.execute_batch(SETTINGS)?;
        db.set_prepared_statement_cache_capacity(32);
        if format(&db)? == 0 {
            let transaction = db.unchecked_transaction()?;
            db.execute_batch(include_str!("schema.sql"))?;
            for table in Table::ALL {
                let name = tables::sql(table).name;
                db.query_row("SELECT crsql_as_crr(?)", [name], |_| Ok(()))?;
                // These two capture writes made by SQL. Every row is merged instead, and would only pay for them.
                db.execute_batch(&format!(
                    "DROP TRIGGER {name}__crsql_itrig; DROP TRIGGER {name}__crsql_utrig"
                ))?;
            }
            db.pragma_update(None, "user_version", FORMAT)?;
            transaction.commit()?;
        }
        Ok(Self { db, changes: Vec::new(), skipped_rows: 0 })
    }

    /// Moves a closed replica out of the way, over any that was set aside before, and says where to.
    pub fn set_aside(data_dir: &Path) -> Result<PathBuf, Error> {
        for suffix in ["-shm", "-wal", ""] {
            let (from, to) =
                (data_dir.join(format!("{FILE}{suffix}")), data_dir.join(format!("{FILE}.corrupt{suffix}")));
            match fs::rename(&from, to) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::File { path: from, cause });
                }
                _ => {}
            }
        }
        Ok(data_dir.join(format!("{FILE}.corrupt")))
    }

    /// Gives every row, as a change that puts it.
    pub fn load(&self, mut each: impl FnMut(OwnedChange)) -> Result<(), StoreError> {
        Table::ALL.into_iter().try_for_each(|table| tables::load(&self.db, table, &mut each))
    }

    /// What has been committed to the rows since the last call.
    pub fn take_changes(&mut self) -> Vec<OwnedChange> {
        std::mem::take(&mut self.changes)
    }

    pub fn skipped_rows(&self) -> u64 {
        self.skipped_rows
    }

    #[cfg(test)]
    pub fn db(&self) -> &rusqlite::Connection {
        &self.db
    }

    fn drop_log(&self, origin: &HostId) -> rusqlite::Result<usize> {
        self.db.prepare_cached("DELETE FROM log WHERE origin = ?")?.execute([origin.as_str()])
    }
}

impl Store for SqliteStore {
    fn origins(&self) -> Result<Vec<HostId>, StoreError> {
        let mut select = self.db.prepare("SELECT DISTINCT origin FROM log")?;
        select.query_and_then([], |row| host(row.get(0)?))?.collect()
    }

    fn evictions(&self) -> Result<Vec<Eviction>, StoreError> {
        let mut select = self.db.prepare("SELECT host, signature FROM evictions")?;
        select
            .query_and_then([], |row| Ok(Eviction { host: host(row.get(0)?)?, signature: row.get(1)? }))?
            .collect()
    }

    fn read(&self, origin: &HostId, seq: u64, bytes: usize) -> Result<Vec<Entry>, StoreError> {
        let mut select =
            self.db.prepare_cached("SELECT entry FROM log WHERE origin = ? AND seq >= ? ORDER BY seq")?;
        let mut rows = select.query(params![origin.as_str(), seq as i64])?;
        let (mut entries, mut total) = (Vec::new(), 0);
        while total <= bytes
            && let Some(row) = rows.next()?
        {
            let raw: Vec<u8> = row.get(0)?;
            total += raw.len();
            entries.push(Entry::parse(raw.into()).map_err(|error| StoreError::Corrupt(error.to_string()))?);
        }
        Ok(entries)
    }

    fn commit(&mut self, records: &[Record]) -> Result<(), StoreError> {
        let transaction = self.db.unchecked_transaction()?;
        let mut merge = Merge::new(&self.db)?;
        for record in records {
            match record {
                Record::Entry(entry, subnet) => {
                    if entry.is_checkpoint() {
                        self.drop_log(entry.origin())?;
                    }
                    let values = params![entry.origin().as_str(), entry.dot().seq as i64, &entry.raw()[..]];
                    self.db.prepare_cached("INSERT INTO log VALUES (?, ?, ?)")?.execute(values)?;
                    merge.entry(entry, *subnet)?;
                }
                Record::Eviction(Eviction { host, signature }) => {
                    self.db.execute("INSERT INTO evictions VALUES (?, ?)", [host.as_str(), signature])?;
                    self.drop_log(host)?;
                    merge.purge(host)?;
                }
            }
        }
        let (changes, skipped) = merge.finish();
        transaction.commit()?;
        self.changes.extend(changes);
        self.skipped_rows += skipped;
        Ok(())
    }
}

impl Drop for SqliteStore {
    fn drop(&mut self) {
        // It leaves everything in the one file. If it cannot, the next start reads the WAL.
        let _ = self.db.busy_timeout(Duration::ZERO);
        let _ = self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }
}

fn configure(db: &rusqlite::Connection) -> rusqlite::Result<()> {
    // Closing would otherwise delete the WAL's index, and a full disk has no room to make it again.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.busy_timeout(BUSY_TIMEOUT)
}

fn check(db: &rusqlite::Connection) -> Result<(), StoreError> {
    configure(db)?;
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(StoreError::Corrupt(verdict));
    }
    match format(db)? {
        0..=FORMAT => Ok(()),
        newer => {
            Err(StoreError::Failed(format!("it has format {newer}, and this version reads up to {FORMAT}")))
        }
    }
}

fn format(db: &rusqlite::Connection) -> rusqlite::Result<u32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn host(id: String) -> Result<HostId, StoreError> {
    HostId::try_from(id).map_err(|error| StoreError::Corrupt(error.to_string()))
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, Utf8Error};
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DiskFull), _) => Self::Full,
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
            | (_, FromSqlConversionFailure(..) | InvalidColumnType(..) | Utf8Error(..)) => {
                Self::Corrupt(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_replica_is_refused_untouched_and_is_not_taken_for_a_damaged_one() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(FILE);
        SqliteStore::open(dir.path()).unwrap().db.pragma_update(None, "user_version", FORMAT + 1).unwrap();
        let before = fs::read(&path).unwrap();

        let refusal = SqliteStore::open(dir.path()).err();

        assert!(matches!(refusal, Some(StoreError::Failed(why)) if why.contains("this version reads up to")));
        assert!(fs::read(&path).unwrap() == before);
    }
}
