//! Intent, in SQL that serves SQLite and PostgreSQL alike.
//!
//! Whatever the API can ask for takes a [`TeamId`](crate::ids::TeamId), or a row that was found through
//! one, and only the API's gate gives out either. The methods that take neither span every team, and are for controllers.

mod alarms;
mod applications;
mod audit;
mod backup_schedules;
mod backups;
mod census;
mod certificates;
mod channels;
mod cloud;
mod clusters;
mod connections;
mod controller;
mod customers;
mod database;
mod deliveries;
mod deployments;
mod dump;
mod enrolment;
mod events;
mod expiry;
mod images;
mod invitations;
mod keys;
mod lease;
mod logs;
mod members;
mod orders;
mod outbox;
mod previews;
mod projects;
mod providers;
mod queue;
mod registries;
mod releases;
mod replays;
mod revisions;
mod rotation;
mod runs;
mod schedules;
mod servers;
mod sessions;
mod settings;
mod sql;
mod stack_queue;
mod stacks;
mod storages;
mod teams;
mod templates;
mod tickets;
mod tokens;
mod transfers;
mod uploads;
mod users;
mod variables;
mod volumes;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
pub use applications::Application;
pub use audit::{AuditFilter, AuditRow};
pub use backup_schedules::BackupSchedule;
pub use backups::Backup;
pub use certificates::Tls;
pub use channels::Channel;
pub use cloud::{CloudAccount, Fate, Machine};
pub use clusters::{Cluster, ClusterSettings};
pub use connections::Connection;
pub use controller::{Intent, Transition};
pub use database::{Location, SCHEMA};
pub use deliveries::NewDelivery;
pub use deployments::Deployment;
pub use dump::Record;
pub use enrolment::Applicant;
pub use events::Event;
pub use invitations::Invitation;
pub use keys::PrivateKey;
pub use lease::Roll;
pub use members::Member;
pub use orders::Order;
pub use projects::{Environment, NewEnvironment, Project};
pub use providers::Registration;
pub use queue::{Cause, Target};
pub use registries::Registry;
pub use releases::{Artifact, Release};
pub use replays::Replay;
pub use runs::{Job, Run};
pub use schedules::{Schedule, Task};
use serde::Deserialize;
pub use servers::Server;
pub use sessions::Session;
use sqlx::{Any, AnyPool, Transaction};
pub use stack_queue::{Renewal, Rollout};
pub use stacks::Stack;
pub use storages::Storage;
pub use teams::{Keys, Team};
pub use tokens::{NewToken, Token};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
pub use transfers::{Transfer, Work};
pub use users::User;
pub use variables::{Scope, SharedVariables, Variable, VariableChange};
pub use volumes::Volume;

use self::database::Pools;
use crate::{
    error::{Error, Result},
    ids::random_text,
    vault::Vault,
};

/// The longest wait for a connection, for a turn to write, or for a statement.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    /// A leader's. Once it is over, this handle can write nothing.
    epoch: Option<i64>,
}

struct Shared {
    pools: Pools,
    vault: Vault,
    /// Tells this process from every other.
    run: String,
    /// This process's writers queue here in order, rather than at the database's lock.
    writer: Arc<Mutex<()>>,
    commits: watch::Sender<()>,
    /// Set while the lease's connection fails, so that nobody else waits to find that out.
    is_away: watch::Sender<bool>,
}

/// A transaction. Dropping it rolls it back.
pub struct Tx {
    sql: Transaction<'static, Any>,
    shared: Arc<Shared>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Store {
    /// Opens the database, which may be empty, and brings it to this schema.
    pub async fn open(location: &Location, vault: Vault, schema: i64) -> anyhow::Result<Self> {
        let run = random_text(24);
        let pools = location.connect(&run).await?;
        if let Err(error) = pools.migrate(schema).await {
            pools.close().await;
            return Err(error);
        }
        let (commits, is_away) = (watch::Sender::new(()), watch::Sender::new(false));
        let shared = Shared { pools, vault, run, writer: Arc::default(), commits, is_away };
        Ok(Self { shared: shared.into(), epoch: None })
    }

    /// Whether other control nodes may use it too.
    pub fn is_shared(&self) -> bool {
        self.shared.pools.pulse.is_some()
    }

    /// Fails while the database is known to be away.
    pub fn require_present(&self) -> Result<()> {
        if *self.shared.is_away.borrow() { Err(Error::DatabaseAway) } else { Ok(()) }
    }

    /// It sees the database as of one moment.
    pub async fn read(&self) -> Result<Tx> {
        self.begin(&self.shared.pools.main, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", None).await
    }

    /// Writers run one at a time, so whatever one reads still holds when it commits.
    pub async fn write(&self) -> Result<Tx> {
        #[derive(Deserialize)]
        struct Terms {
            epoch: i64,
            key_fingerprint: Option<String>,
        }
        let turn = tokio::time::timeout(PATIENCE, self.shared.writer.clone().lock_owned()).await;
        let turn = turn.map_err(|_| Error::Busy("The database is busy.".into()))?;
        let mut tx =
            self.begin(&self.shared.pools.main, "BEGIN ISOLATION LEVEL READ COMMITTED", Some(turn)).await?;
        // A write comes first: SQLite fails, without waiting, a transaction that read and is then overtaken.
        let sql = "UPDATE installation SET revision = revision + 1 RETURNING epoch, key_fingerprint";
        let terms: Terms = tx.first(sql, &[]).await?.context("the installation has no row")?;
        if self.epoch.is_some_and(|own| own != terms.epoch) {
            return Err(anyhow!("this node no longer leads").into());
        }
        // What it sealed now, no other node could open.
        if terms.key_fingerprint.is_some_and(|key| !tx.vault().fingerprints().contains(&key)) {
            return Err(anyhow!("the master key has been rotated; give this node the new one").into());
        }
        Ok(tx)
    }

    async fn begin(
        &self,
        pool: &AnyPool,
        on_postgres: &'static str,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Result<Tx> {
        let sql = if self.is_shared() {
            self.shared.patiently(pool.begin_with(on_postgres)).await?
        } else {
            pool.begin().await?
        };
        Ok(Tx { sql, shared: self.shared.clone(), _turn: turn })
    }

    /// For what a browser carries between two requests, which any node may get.
    pub fn vault(&self) -> &Vault {
        &self.shared.vault
    }

    /// Changes after each commit of this process, and soon after any of another node.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.shared.commits.subscribe()
    }

    pub async fn close(&self) {
        self.shared.pools.close().await;
    }
}

impl Shared {
    /// Gives up on a database across the network that has stopped answering.
    async fn patiently<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        if self.pools.pulse.is_none() {
            return Ok(work.await?);
        }
        let mut is_away = self.is_away.subscribe();
        tokio::select! {
            biased;
            () = async { drop(is_away.wait_for(|is_away| *is_away).await) } => Err(Error::DatabaseAway),
            done = tokio::time::timeout(PATIENCE, work) => Ok(done.map_err(|_| Error::DatabaseAway)??),
        }
    }
}

impl Tx {
    pub async fn commit(self) -> Result<()> {
        // In a task of its own, so that a caller who goes away cannot leave a commit unannounced.
        let commit = tokio::spawn(async move {
            let Self { sql, shared, _turn } = self;
            shared.patiently(sql.commit()).await.map(|()| shared.commits.send_replace(()))
        });
        commit.await.context("the commit was interrupted")?
    }

    /// Coolify's integer ids, from one sequence for all tables.
    async fn next_id(&mut self) -> Result<i64> {
        self.number("UPDATE installation SET last_id = last_id + 1 RETURNING last_id AS n", &[]).await
    }

    fn vault(&self) -> &Vault {
        &self.shared.vault
    }
}

/// For before a team is given one more.
fn require_fewer(count: usize, most: usize, what: &str) -> Result<()> {
    (count < most).then_some(()).ok_or_else(|| Error::Refused(format!("A team may have {most} {what}.")))
}
