//! Read-only access to a replica's file, from any process.

use std::{
    path::Path,
    sync::mpsc::{RecvTimeoutError, sync_channel},
    thread,
    time::Duration,
};

use coolmesh_schema::facts::Table;
use rusqlite::{Connection, ErrorCode, OpenFlags, types::ValueRef};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BUSY_TIMEOUT, FILE, tables};
use crate::{Error, SharedView, View, feed};

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    /// There are more rows than were asked for.
    #[serde(default)]
    pub truncated: bool,
}

/// Runs one statement that only reads. The views `hosts`, `containers` and `endpoints` have columns.
pub fn query(data_dir: &Path, sql: &str, max_rows: usize) -> Result<Rows, Error> {
    let db = open(data_dir)?;
    let interrupt = db.get_interrupt_handle();
    let (running, done) = sync_channel::<()>(0);
    let watchdog = move || {
        if done.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
            interrupt.interrupt();
        }
    };
    thread::Builder::new().spawn(watchdog).map_err(Error::Thread)?;
    let answer = run(&db, sql, max_rows);
    drop(running);
    answer
}

/// The rows as they were last committed, with every owner held to be alive.
pub fn read_view(data_dir: &Path) -> Result<SharedView, Error> {
    let mut db = open(data_dir)?;
    let snapshot = db.transaction().map_err(failed)?;
    let view = SharedView::default();
    let load = |view: &mut View, table| tables::load(&snapshot, table, &mut |row| feed::apply(view, row));
    let loaded = view.update(|view| Table::ALL.into_iter().try_for_each(|table| load(view, table)));
    loaded.map_err(|error| Error::Query(error.to_string()))?;
    Ok(view)
}

fn open(data_dir: &Path) -> Result<Connection, Error> {
    let path = data_dir.join(FILE);
    if let Err(cause) = path.metadata() {
        return Err(Error::File { path, cause });
    }
    let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(failed)?;
    db.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;
    Ok(db)
}

fn run(db: &Connection, sql: &str, max_rows: usize) -> Result<Rows, Error> {
    let mut statement = db.prepare(sql).map_err(failed)?;
    // ATTACH and VACUUM INTO leave this file alone but can make others. They give no columns.
    if statement.column_count() == 0 || !statement.readonly() {
        return Err(Error::Query("the replica is read-only: give one SELECT statement".into()));
    }
    let columns: Vec<_> = statement.column_names().into_iter().map(String::from).collect();
    let mut found = statement.query([]).map_err(failed)?;
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while let Some(row) = found.next().map_err(failed)? {
        if rows.len() == max_rows {
            return Ok(Rows { columns, rows, truncated: true });
        }
        let values: Result<Vec<_>, _> =
            (0..columns.len()).map(|column| row.get_ref(column).map(json)).collect();
        let values = values.map_err(failed)?;
        bytes += values.iter().map(|value| value.as_str().map_or(8, str::len)).sum::<usize>();
        if bytes > MAX_ANSWER_BYTES {
            return Err(Error::Query(format!("its answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20)));
        }
        rows.push(values);
    }
    Ok(Rows { columns, rows, truncated: false })
}

fn json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => integer.into(),
        ValueRef::Real(real) => real.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(blob) => hex::encode(blob).into(),
    }
}

fn failed(error: rusqlite::Error) -> Error {
    Error::Query(match error.sqlite_error_code() {
        Some(ErrorCode::OperationInterrupted) => format!("it ran for more than {} s", DEADLINE.as_secs()),
        _ => error.to_string(),
    })
}
