//! The control nodes, and which of them leads.
//!
//! Time only decides when a node may take over. What keeps an earlier leader from writing, here and on
//! hosts, is the epoch.

use std::time::Duration;

use anyhow::Context;
use coolmesh_schema::{VERSION, fence::Fence};
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::{Store, Tx, database::SIGN_OF_LIFE};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::random_text,
};

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Node {
    /// Its enrolment listener, which is also its name.
    pub address: String,
    pub flux_address: String,
    pub version: String,
    /// It has renewed its lease in time.
    pub is_alive: bool,
    pub is_leader: bool,
    pub is_self: bool,
}

/// Who is there, as of one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roll {
    pub nodes: Vec<Node>,
    pub epoch: u64,
}

/// The database's clock, in milliseconds. It is read only on PostgreSQL.
macro_rules! now {
    () => {
        "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
    };
}

/// `$1` is this run, and `$2` how long a lease lasts.
macro_rules! roll {
    ($($is_alive:expr),+) => {
        concat!(
            "SELECT n.address, n.flux_address, n.version, i.epoch, i.revision,
                 CAST(CASE WHEN ", $($is_alive),+, " THEN 1 ELSE 0 END AS BIGINT) AS is_alive,
                 CAST(CASE WHEN n.run = i.leader_run THEN 1 ELSE 0 END AS BIGINT) AS is_leader,
                 CAST(CASE WHEN n.run = $1 THEN 1 ELSE 0 END AS BIGINT) AS is_self
             FROM control_nodes n, installation i ORDER BY n.address"
        )
    };
}

impl Roll {
    pub fn leader(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.is_leader && node.is_alive)
    }

    /// Whether this node may take the lead, or take it again.
    pub fn is_open(&self) -> bool {
        self.leader().is_none_or(|leader| leader.is_self)
    }
}

impl Store {
    /// Makes this run the node at that address. On SQLite it is then the only one.
    pub async fn enlist(&self, address: &str, flux_address: &str, lease: Duration) -> Result<()> {
        // A dead node may have left a write open, and there may be no other node whose beat would end it.
        let clear_the_way = async {
            loop {
                sleep(lease / 10).await;
                if let Err(error) = self.beat(lease).await {
                    return error;
                }
            }
        };
        let mut tx = tokio::select! {
            tx = self.write() => tx?,
            error = clear_the_way, if self.is_shared() => return Err(error),
        };
        if !self.is_shared() {
            tx.run("DELETE FROM control_nodes", &[]).await?;
        }
        let sql = "INSERT INTO control_nodes (address, flux_address, version, run, seen_at) VALUES ($1, $2, $3, $4, 0)
            ON CONFLICT (address) DO UPDATE SET flux_address = $2, version = $3, run = $4, seen_at = 0";
        tx.run(sql, &[&address, &flux_address, &VERSION, &self.shared.run]).await?;
        tx.commit().await
    }

    /// Renews this node's lease, and finds out who else has one. It also gives a number that every commit changes.
    pub async fn beat(&self, lease: Duration) -> Result<(Roll, i64)> {
        let Some(pulse) = &self.shared.pools.pulse else { return self.read().await?.roll(lease).await };
        let beat = async {
            let sql = pulse.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
            self.shared.is_away.send_if_modified(std::mem::take);
            let mut tx = Tx { sql, shared: self.shared.clone(), _turn: None };
            // A renewal that a crash loses harms nobody, and one that waited for a busy disk would cost the lead.
            tx.run("SET LOCAL synchronous_commit = off", &[]).await?;
            let renew = concat!("UPDATE control_nodes SET seen_at = ", now!(), " WHERE run = $1");
            tx.run(renew, &[&self.shared.run]).await?;
            let (roll, revision) = tx.roll(lease).await?;
            if roll.nodes.iter().any(|node| !node.is_alive) {
                tx.end_abandoned_writes(lease).await?;
            }
            tx.sql.commit().await?;
            Ok((roll, revision))
        };
        let beat = timeout(SIGN_OF_LIFE, beat).await.unwrap_or(Err(Error::DatabaseAway));
        if beat.is_err() {
            self.shared.is_away.send_replace(true);
        }
        beat
    }

    /// Wakes whoever waits for a commit, on word that another node has made one.
    pub fn announce_commit(&self) {
        self.shared.commits.send_replace(());
    }

    /// Takes over from the leader of that epoch, unless another node has, or it is back. The store that
    /// is returned can write only while this node leads.
    pub async fn take_lead(&self, epoch: u64, lease: Duration) -> Result<Option<(Self, Fence)>> {
        let mut tx = self.write().await?;
        let (roll, _) = tx.roll(lease).await?;
        if roll.epoch != epoch || !roll.is_open() {
            return Ok(None);
        }
        // Hosts remember the highest epoch for good. Counting alone would lock out a database that was
        // put back to an earlier state, so the epoch also never lags the clock's seconds.
        let sql = "UPDATE installation SET fence_scope = COALESCE(fence_scope, $1), leader_run = $3,
                epoch = CASE WHEN epoch < $2 THEN $2 ELSE epoch + 1 END
            RETURNING fence_scope AS scope, epoch";
        let (scope, floor) = (format!("coolmesh-{}", random_text(24)), Timestamp::now().0 / 1000);
        let fence = tx.first(sql, &[&scope, &floor, &self.shared.run]).await?;
        let fence: Fence = fence.context("the installation has no row")?;
        tx.commit().await?;
        Ok(Some((Self { shared: self.shared.clone(), epoch: Some(fence.epoch.cast_signed()) }, fence)))
    }

    /// Gives the lease up, so that another node need not wait for its end.
    pub async fn resign(&self) -> Result<()> {
        let Some(pulse) = &self.shared.pools.pulse else { return Ok(()) };
        let sql =
            sqlx::query("UPDATE control_nodes SET seen_at = 0 WHERE run = $1").bind(self.shared.run.clone());
        let resigned = timeout(SIGN_OF_LIFE, self.shared.patiently(sql.execute(pulse))).await;
        resigned.unwrap_or(Err(Error::DatabaseAway)).map(drop)
    }
}

impl Tx {
    pub async fn roll(&mut self, lease: Duration) -> Result<(Roll, i64)> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(flatten)]
            node: Node,
            epoch: u64,
            revision: i64,
        }
        // The distance counts both ways, because the clock may be set back.
        let sql = match self.shared.pools.pulse {
            Some(_) => roll!("ABS(", now!(), " - n.seen_at) < $2"),
            None => roll!("$2 > 0"),
        };
        let run = self.shared.run.clone();
        let rows: Vec<Row> = self.all(sql, &[&run, &(lease.as_millis() as i64)]).await?;
        let (epoch, revision) = rows.first().map_or((0, 0), |row| (row.epoch, row.revision));
        Ok((Roll { nodes: rows.into_iter().map(|row| row.node).collect(), epoch }, revision))
    }

    /// A node that died or froze in a transaction would hold up every writer until PostgreSQL gave up on it.
    async fn end_abandoned_writes(&mut self, lease: Duration) -> Result<()> {
        let sql = concat!(
            "SELECT CAST(pg_terminate_backend(pid) AS TEXT) FROM pg_stat_activity
             WHERE datname = current_database() AND usename = current_user AND state = 'idle in transaction'
                 AND backend_xid IS NOT NULL AND application_name IN (
                     SELECT 'coolmesh ' || run FROM control_nodes WHERE ABS(",
            now!(),
            " - seen_at) >= $1)"
        );
        self.run(sql, &[&(lease.as_millis() as i64)]).await.map(drop)
    }

    /// Ends the present term, and has the next one's epoch be above this.
    pub async fn skip_to_epoch(&mut self, epoch: u64) -> Result<()> {
        self.run("UPDATE installation SET epoch = $1 WHERE epoch < $1", &[&epoch.cast_signed()])
            .await
            .map(drop)
    }

    pub async fn forget_node(&mut self, node: &Node) -> Result<()> {
        self.run("DELETE FROM control_nodes WHERE address = $1", &[&node.address]).await.map(drop)
    }
}
