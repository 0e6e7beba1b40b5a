//! cr-sqlite, linked statically into rusqlite's SQLite.

#![allow(unsafe_code, reason = "this crate is the foreign interface")]

use std::{
    cell::Cell,
    ffi::{c_char, c_int},
    ops::Deref,
    path::Path,
    sync::OnceLock,
};

use rusqlite::ffi;

unsafe extern "C" {
    fn sqlite3_crsqlite_init(
        db: *mut ffi::sqlite3,
        error: *mut *mut c_char,
        api: *const ffi::sqlite3_api_routines,
    ) -> c_int;
}

thread_local! {
    /// SQLite offers an automatic extension to every connection of the process. Only ours may get it,
    /// for it adds tables to whatever it opens.
    static WANTED: Cell<bool> = const { Cell::new(false) };
}

/// A connection with cr-sqlite loaded.
pub struct Connection(rusqlite::Connection);

impl Connection {
    pub fn open(path: &Path) -> rusqlite::Result<Self> {
        static REGISTERED: OnceLock<c_int> = OnceLock::new();
        // SAFETY: `init` has the signature of an extension's entry point, and lives as long as the process.
        let code = *REGISTERED.get_or_init(|| unsafe { ffi::sqlite3_auto_extension(Some(init)) });
        if code != ffi::SQLITE_OK {
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None));
        }
        WANTED.set(true);
        let opened = rusqlite::Connection::open(path);
        WANTED.set(false);
        opened.map(Self)
    }
}

impl Deref for Connection {
    type Target = rusqlite::Connection;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SQLite cannot close while the extension holds statements. If this fails, the handle leaks.
        let _ = self.0.query_row("SELECT crsql_finalize()", [], |_| Ok(()));
    }
}

unsafe extern "C" fn init(
    db: *mut ffi::sqlite3,
    error: *mut *mut c_char,
    api: *const ffi::sqlite3_api_routines,
) -> c_int {
    if !WANTED.get() {
        return ffi::SQLITE_OK;
    }
    // SAFETY: these are the arguments that SQLite passes to an entry point, unchanged.
    unsafe { sqlite3_crsqlite_init(db, error, api) }
}

#[cfg(test)]
mod tests {
    use rusqlite::{params_from_iter, types::Value};

    use super::*;

    fn replica() -> Connection {
        let db = Connection::open(Path::new(":memory:")).unwrap();
        db.execute_batch("CREATE TABLE t (id INTEGER PRIMARY KEY NOT NULL, body TEXT)").unwrap();
        db.query_row("SELECT crsql_as_crr('t')", [], |_| Ok(())).unwrap();
        db
    }

    #[test]
    fn a_change_merges_into_another_replica_with_its_key_intact() {
        let (from, to) = (replica(), replica());
        from.execute("INSERT INTO t VALUES (200, 'hello')", []).unwrap();

        let change: Vec<Value> = from
            .query_row("SELECT * FROM crsql_changes", [], |row| (0..9).map(|i| row.get(i)).collect())
            .unwrap();
        to.execute("INSERT INTO crsql_changes VALUES (?,?,?,?,?,?,?,?,?)", params_from_iter(change)).unwrap();

        let row: (i64, String) = to.query_row("SELECT * FROM t", [], |row| row.try_into()).unwrap();
        assert_eq!(row, (200, "hello".into()));
    }

    #[test]
    fn other_connections_do_not_get_the_extension() {
        let _ours = replica();
        let plain = rusqlite::Connection::open_in_memory().unwrap();
        let tables: i64 =
            plain.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0)).unwrap();
        assert_eq!(tables, 0);
    }
}
