//! Clusters, each with its own certificate authority and addresses.

use coolmesh_schema::{
    enrolment::server_name,
    pki::{Authority, Fingerprint},
    pool::{DEFAULT_POOL, DEFAULT_SUBNET_PREFIX},
};
use ipnet::Ipv4Net;
use serde::Deserialize;
use time::OffsetDateTime;

use super::Tx;
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{ClusterId, TeamId},
};

#[derive(Clone, Deserialize)]
pub struct Cluster {
    pub uuid: ClusterId,
    pub id: i64,
    pub team_id: TeamId,
    pub name: String,
    pub pool: Ipv4Net,
    pub subnet_prefix: u8,
    pub ca_fingerprint: Fingerprint,
    ca_sealed: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy)]
pub struct ClusterSettings {
    pub pool: Ipv4Net,
    pub subnet_prefix: u8,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self { pool: DEFAULT_POOL, subnet_prefix: DEFAULT_SUBNET_PREFIX }
    }
}

impl Tx {
    pub async fn create_cluster(
        &mut self,
        team: TeamId,
        name: &str,
        settings: ClusterSettings,
    ) -> Result<Cluster> {
        if self.clusters(team).await?.iter().any(|cluster| cluster.team_id == team && cluster.name == name) {
            return Err(Error::Conflict(format!("A cluster is already named {name:?}.")));
        }
        let (uuid, id) = (ClusterId::generate(), self.next_id().await?);
        let authority = Authority::generate(&format!("coolmesh cluster {uuid}"), OffsetDateTime::now_utc())?;
        let (fingerprint, sealed) = (authority.fingerprint()?, self.vault().seal(uuid.as_str(), &authority)?);
        self.run(
            "INSERT INTO clusters
                 (uuid, id, team_id, name, pool, subnet_prefix, ca_fingerprint, ca_sealed, tls_name, revision, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 1, $10)",
            &[
                &uuid,
                &id,
                &team,
                &name,
                &settings.pool.to_string(),
                &settings.subnet_prefix,
                &fingerprint.to_string(),
                &sealed,
                &server_name(&fingerprint),
                &Timestamp::now(),
            ],
        )
        .await?;
        self.cluster(team, Some(&uuid)).await
    }

    /// Its own first, and then those that are shared with it.
    pub async fn clusters(&mut self, team: TeamId) -> Result<Vec<Cluster>> {
        let sql = "SELECT * FROM clusters
                   WHERE team_id = $1 OR uuid IN (SELECT cluster_uuid FROM cluster_shares WHERE team_id = $1)
                   ORDER BY team_id <> $1, id";
        self.all(sql, &[&team]).await
    }

    /// The teams that it is shared with.
    pub async fn shares(&mut self, cluster: &ClusterId) -> Result<Vec<TeamId>> {
        let sql = "SELECT team_id AS n FROM cluster_shares WHERE cluster_uuid = $1 ORDER BY team_id";
        self.column(sql, &[cluster]).await
    }

    pub async fn share(&mut self, cluster: &Cluster, with: TeamId) -> Result<()> {
        let sql = "INSERT INTO cluster_shares (cluster_uuid, team_id) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let with = self.team(with).await?.id;
        self.run(sql, &[&cluster.uuid, &with]).await.map(drop)
    }

    pub async fn unshare(&mut self, cluster: &Cluster, with: TeamId) -> Result<()> {
        if self.environments(with).await?.iter().any(|it| it.cluster_uuid == cluster.uuid) {
            return Err(Error::Refused("That team still has environments in the cluster.".into()));
        }
        let sql = "DELETE FROM cluster_shares WHERE cluster_uuid = $1 AND team_id = $2";
        self.run(sql, &[&cluster.uuid, &with]).await.map(drop)
    }

    /// With no `uuid`, the team's first.
    pub async fn cluster(&mut self, team: TeamId, uuid: Option<&ClusterId>) -> Result<Cluster> {
        let mut clusters = self.clusters(team).await?.into_iter();
        clusters
            .find(|cluster| uuid.is_none_or(|uuid| cluster.uuid == *uuid))
            .ok_or(Error::NotFound("Cluster"))
    }

    pub fn authority(&self, cluster: &Cluster) -> Result<Authority> {
        Ok(self.vault().open(cluster.uuid.as_str(), &cluster.ca_sealed)?)
    }

    /// Tells the controllers that what the cluster's hosts should run or route has changed.
    pub(super) async fn revise(&mut self, cluster: &ClusterId) -> Result<()> {
        self.run("UPDATE clusters SET revision = revision + 1 WHERE uuid = $1", &[cluster]).await.map(drop)
    }

    /// Those of the first team. One of their ingresses has port 80 where a control node is a server too.
    pub async fn home_clusters(&mut self) -> Result<Vec<ClusterId>> {
        self.column("SELECT uuid AS n FROM clusters WHERE team_id = (SELECT MIN(id) FROM teams)", &[]).await
    }

    pub(super) async fn revise_team(&mut self, team: TeamId) -> Result<()> {
        let sql = "UPDATE clusters SET revision = revision + 1
                   WHERE team_id = $1 OR uuid IN (SELECT cluster_uuid FROM cluster_shares WHERE team_id = $1)";
        self.run(sql, &[&team]).await.map(drop)
    }
}
