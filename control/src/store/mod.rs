//! Intent, in SQL that serves SQLite and PostgreSQL alike.
//!
//! Whatever the API can ask for takes a [`TeamId`](crate::ids::TeamId), or a row that was found through
//! one. Controllers act for every team, and use the methods in [`controller`] and [`enrolment`].

mod applications;
mod certificates;
mod clusters;
mod connections;
mod controller;
mod deliveries;
mod deployments;
mod enrolment;
mod epoch;
mod events;
mod images;
mod keys;
mod logs;
mod orders;
mod previews;
mod projects;
mod queue;
mod registries;
mod releases;
mod rotation;
mod runs;
mod schedules;
mod servers;
mod sql;
mod teams;
mod uploads;
mod variables;
mod volumes;

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, bail};
pub use applications::Application;
pub use certificates::Tls;
pub use clusters::{Cluster, ClusterSettings};
pub use connections::Connection;
pub use controller::{Intent, Transition};
pub use deliveries::NewDelivery;
pub use deployments::Deployment;
pub use enrolment::Applicant;
pub use keys::PrivateKey;
pub use orders::Order;
pub use projects::{Environment, NewEnvironment, Project};
pub use queue::{Cause, Target};
pub use registries::Registry;
pub use releases::{Artifact, Release};
pub use runs::{Job, Run};
pub use schedules::{Schedule, Task};
pub use servers::Server;
use sqlx::{
    Any, AnyPool, SqlSafeStr, Transaction,
    any::AnyPoolOptions,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};
pub use teams::Keys;
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
pub use variables::{Scope, SharedVariables, Variable, VariableChange};
pub use volumes::Volume;

use crate::{
    error::{Error, Result},
    vault::Vault,
};

const MIGRATIONS: &[(i64, &str, &str)] = &[(1, "initial", include_str!("../../migrations/0001_initial.sql"))];
/// The longest wait for a connection, or for a turn to write.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    pool: AnyPool,
    vault: Vault,
    /// This process's writers queue here in order, rather than polling SQLite's lock.
    writer: Arc<Mutex<()>>,
    commits: watch::Sender<()>,
    /// This process's, once it serves.
    epoch: OnceLock<i64>,
}

/// A transaction. Dropping it rolls it back.
pub struct Tx {
    sql: Transaction<'static, Any>,
    shared: Arc<Shared>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Store {
    /// Opens an existing SQLite file, which may be empty, and brings it to the present schema.
    pub async fn open(path: &Path, vault: Vault) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let pool = AnyPoolOptions::new()
            .max_connections(4)
            .acquire_timeout(PATIENCE)
            .after_connect(|connection, _| {
                Box::pin(async move {
                    // What is deleted is overwritten, so that a retired master key opens nothing in the file.
                    let pragmas = "PRAGMA foreign_keys = ON; PRAGMA busy_timeout = 20000;
                                   PRAGMA synchronous = FULL; PRAGMA secure_delete = ON";
                    sqlx::raw_sql(pragmas).execute(connection).await.map(drop)
                })
            })
            .connect(&sqlite_url(path)?)
            .await?;
        if let Err(error) = migrate(&pool).await {
            pool.close().await;
            return Err(error);
        }
        let commits = watch::Sender::new(());
        Ok(Self(Arc::new(Shared { pool, vault, writer: Arc::default(), commits, epoch: OnceLock::new() })))
    }

    pub async fn read(&self) -> Result<Tx> {
        Ok(Tx { sql: self.0.pool.begin().await?, shared: self.0.clone(), _turn: None })
    }

    /// Writers run one at a time, so whatever one reads still holds when it commits.
    pub async fn write(&self) -> Result<Tx> {
        let turn = tokio::time::timeout(PATIENCE, self.0.writer.clone().lock_owned()).await;
        let turn = turn.map_err(|_| Error::Busy("The database is busy.".into()))?;
        let mut tx = Tx { sql: self.0.pool.begin().await?, shared: self.0.clone(), _turn: Some(turn) };
        // A write comes first: SQLite fails, without waiting, a transaction that read and is then overtaken.
        let epoch =
            tx.number("UPDATE installation SET revision = revision + 1 RETURNING epoch AS n", &[]).await?;
        self.require_epoch(epoch)?;
        Ok(tx)
    }

    /// Changes after each commit of this process.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.0.commits.subscribe()
    }

    pub async fn close(&self) {
        let _ = tokio::time::timeout(PATIENCE, self.0.pool.close()).await;
    }
}

impl Tx {
    pub async fn commit(self) -> Result<()> {
        // In a task of its own, so that a caller who goes away cannot leave a commit unannounced.
        let commit = tokio::spawn(async move {
            let Self { sql, shared, _turn } = self;
            sql.commit().await.map(|()| shared.commits.send_replace(()))
        });
        Ok(commit.await.context("the commit was interrupted")??)
    }

    /// Coolify's integer ids, from one sequence for all tables.
    async fn next_id(&mut self) -> Result<i64> {
        self.number("UPDATE installation SET last_id = last_id + 1 RETURNING last_id AS n", &[]).await
    }

    fn vault(&self) -> &Vault {
        &self.shared.vault
    }
}

async fn migrate(pool: &AnyPool) -> anyhow::Result<()> {
    let migrations = MIGRATIONS.iter().map(|&(version, name, sql)| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    let mut connection = pool.acquire().await?;
    match Migrator::with_migrations(migrations.collect()).run_direct(None, &mut *connection, false).await {
        Err(MigrateError::VersionMissing(version)) => {
            bail!("a newer coolmesh brought it to schema {version}; run that version or a later one")
        }
        other => other?,
    }
    // Only now, so that a database which is refused stays as it was.
    sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut *connection).await?;
    Ok(())
}

fn sqlite_url(path: &Path) -> anyhow::Result<String> {
    let path = std::path::absolute(path)?;
    let escape = |b: u8| match b {
        b'/' | b'.' | b'0'..=b'9' | b'a'..=b'z' => char::from(b).to_string(),
        _ => format!("%{b:02X}"),
    };
    let path: String = path.to_str().context("its path is not UTF-8")?.bytes().map(escape).collect();
    Ok(format!("sqlite://{path}"))
}
