//! Connecting to SQLite or PostgreSQL, and bringing either to the present schema.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use coolmesh_schema::secret::Secret;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::{
    AnyConnection, AnyPool, Connection, SqlSafeStr,
    any::AnyPoolOptions,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};
use tokio::time::timeout;

use super::PATIENCE;

pub(super) const MIGRATIONS: &[(i64, &str, &str)] =
    &[(1, "initial", include_str!("../../migrations/0001_initial.sql"))];
pub const SCHEMA: i64 = MIGRATIONS[MIGRATIONS.len() - 1].0;
/// For a connection to show that it is alive. One to a machine that has lost power never fails by itself.
pub(super) const SIGN_OF_LIFE: Duration = Duration::from_secs(3);

pub enum Location {
    /// It must exist, and may be empty.
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
    Postgres(Secret),
}

pub(super) struct Pools {
    pub main: AnyPool,
    /// On PostgreSQL: one connection for the lease, which no queue of requests can hold up.
    pub pulse: Option<AnyPool>,
}

impl Location {
    pub fn postgres(url: &str) -> anyhow::Result<Self> {
        let url = url.trim_start_matches('\u{feff}').trim();
        // The cause is dropped, since it may quote the password.
        let parsed =
            reqwest::Url::parse(url).ok().filter(|it| matches!(it.scheme(), "postgres" | "postgresql"));
        let parsed = parsed.filter(|_| url.parse::<sqlx::postgres::PgConnectOptions>().is_ok()).context(
            "a database's URL looks like postgres://user:password@host:5432/name, with any of @ : / ? # % in the \
             password percent-encoded",
        )?;
        ensure!(
            !parsed.host_str().is_some_and(|host| host.contains(',')),
            "a database's URL names one host: give the name or address that follows the primary"
        );
        Ok(Self::Postgres(url.to_owned().into()))
    }

    /// `run` marks this process's sessions, so that others can end them once it is gone.
    pub(super) async fn connect(&self, run: &str) -> anyhow::Result<Pools> {
        sqlx::any::install_default_drivers();
        match self {
            Self::Sqlite(path) => Ok(Pools { main: sqlite(path).await?, pulse: None }),
            Self::Postgres(url) => {
                // A pool would keep trying, and then hide the cause.
                let first = timeout(SIGN_OF_LIFE * 2, AnyConnection::connect(url.expose())).await;
                let mut first = first.map_err(|late| sqlx::Error::Io(late.into()))??;
                require_primary(&mut first).await?;
                first.close().await?;
                let main = postgres(format!("coolmesh {run}"), "60s", "");
                let pulse = postgres("coolmesh lease".into(), "2s", "SET synchronous_commit = off");
                Ok(Pools {
                    main: main.max_connections(10).acquire_timeout(PATIENCE).connect_lazy(url.expose())?,
                    pulse: Some(
                        pulse.max_connections(1).acquire_timeout(SIGN_OF_LIFE).connect_lazy(url.expose())?,
                    ),
                })
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                let url = reqwest::Url::parse(url.expose()).map_err(|_| fmt::Error)?;
                write!(f, "PostgreSQL at {}{}", url.host_str().unwrap_or_default(), url.path())
            }
        }
    }
}

async fn sqlite(path: &Path) -> anyhow::Result<AnyPool> {
    let path = std::path::absolute(path)?;
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.');
    let path = utf8_percent_encode(path.to_str().context("its path is not UTF-8")?, ESCAPED).to_string();
    let pool =
        AnyPoolOptions::new().max_connections(4).acquire_timeout(PATIENCE).after_connect(|connection, _| {
            Box::pin(async move {
                // What is deleted is overwritten, so that a retired master key opens nothing in the file.
                let pragmas =
                    "PRAGMA foreign_keys = ON; PRAGMA busy_timeout = 20000; PRAGMA synchronous = FULL;
                PRAGMA secure_delete = ON";
                sqlx::raw_sql(pragmas).execute(connection).await.map(drop)
            })
        });
    Ok(pool.connect(&format!("sqlite://{path}")).await?)
}

/// The server ends a session that sits in a transaction for `abandoned_after`.
fn postgres(name: String, abandoned_after: &'static str, more: &'static str) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .test_before_acquire(false)
        .before_acquire(|connection, _| Box::pin(is_alive(connection)))
        .after_release(|connection, _| Box::pin(is_alive(connection)))
        .after_connect(move |connection, _| {
            let settings = "SELECT set_config('application_name', $1, false),
                set_config('idle_in_transaction_session_timeout', $2, false),
                set_config('tcp_keepalives_idle', '30', false),
                set_config('tcp_keepalives_interval', '2', false)";
            let settings = sqlx::query(settings).bind(name.clone()).bind(abandoned_after);
            Box::pin(async move {
                require_primary(connection).await?;
                settings.execute(&mut *connection).await?;
                sqlx::raw_sql(more).execute(connection).await.map(drop)
            })
        })
}

/// It is an error, and not `false`, that has the pool drop a connection without waiting for it.
async fn is_alive(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let ping = timeout(SIGN_OF_LIFE, connection.ping()).await;
    ping.map_err(|late| sqlx::Error::Io(late.into()))?.map(|()| true)
}

/// After a failover, a name may lead to a standby for a while.
async fn require_primary(connection: &mut AnyConnection) -> sqlx::Result<()> {
    let sql = "SELECT current_setting('transaction_read_only')";
    match sqlx::query_scalar::<_, String>(sql).fetch_one(connection).await?.as_str() {
        "off" => Ok(()),
        _ => Err(sqlx::Error::Io(std::io::Error::other("it is read-only, and so not the primary"))),
    }
}

impl Pools {
    pub async fn migrate(&self, schema: i64) -> anyhow::Result<()> {
        let migrations =
            MIGRATIONS.iter().filter(|(version, ..)| *version <= schema).map(|&(version, name, sql)| {
                Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
            });
        let mut connection = self.main.acquire().await?;
        match Migrator::with_migrations(migrations.collect()).run_direct(None, &mut *connection, false).await
        {
            Err(MigrateError::VersionMissing(version)) => {
                bail!("a newer coolmesh brought it to schema {version}; run that version or a later one")
            }
            other => other?,
        }
        // Only now, so that a database which is refused stays as it was.
        if self.pulse.is_none() {
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut *connection).await?;
        }
        Ok(())
    }

    pub async fn close(&self) {
        let limit = if self.pulse.is_some() { SIGN_OF_LIFE } else { PATIENCE };
        let all = [&self.main].into_iter().chain(&self.pulse).map(AnyPool::close);
        let _ = timeout(limit, futures_util::future::join_all(all)).await;
    }
}
