//! Teams, and the installation's own keys.

use coolmesh_schema::{
    pki::{Authority, Fingerprint},
    secret::Secret,
};
use serde::{Deserialize, Serialize};

use super::{ClusterSettings, NewEnvironment, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::TeamId,
};

const INSTALLATION: &str = "the installation";

#[derive(Clone, Deserialize)]
pub struct Team {
    pub id: TeamId,
    pub name: String,
    pub description: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// What hosts and Flux trust each other by, in every cluster.
#[derive(Serialize, Deserialize)]
pub struct Keys {
    /// P-256, as PKCS#8 PEM.
    pub jwt: Secret,
    pub flux_ca: Authority,
}

/// The secrets are long and random, so a fast hash is enough, and comparing hashes leaks nothing by timing.
pub(super) fn hash(secret: &str) -> String {
    Fingerprint::of(secret.as_bytes()).to_string()
}

impl Tx {
    pub async fn keys(&mut self) -> Result<Option<Keys>> {
        let sealed: Vec<Option<String>> =
            self.column("SELECT keys_sealed AS n FROM installation", &[]).await?;
        Ok(sealed
            .iter()
            .flatten()
            .next()
            .map(|sealed| self.vault().open(INSTALLATION, sealed))
            .transpose()?)
    }

    pub async fn set_keys(&mut self, keys: &Keys) -> Result<()> {
        let sealed = self.vault().seal(INSTALLATION, keys)?;
        self.run("UPDATE installation SET keys_sealed = $1", &[&sealed]).await.map(drop)
    }

    /// Makes a team that can deploy at once: it has a cluster, a project and an environment.
    pub async fn create_team(&mut self, name: &str) -> Result<TeamId> {
        let team = TeamId(self.next_id().await?);
        let sql = "INSERT INTO teams (id, name, created_at, updated_at) VALUES ($1, $2, $3, $3)";
        self.run(sql, &[&team, &name, &Timestamp::now()]).await?;
        let cluster = self.create_cluster(team, "default", ClusterSettings::default()).await?;
        let project = self.create_project(team, "default", None).await?;
        let environment =
            NewEnvironment { namespace: Some(Default::default()), ..NewEnvironment::production() };
        self.create_environment(&project, &cluster, environment).await?;
        Ok(team)
    }

    pub async fn first_team(&mut self) -> Result<TeamId> {
        self.number("SELECT MIN(id) AS n FROM teams", &[]).await.map(TeamId)
    }

    pub async fn team(&mut self, team: TeamId) -> Result<Team> {
        self.first("SELECT * FROM teams WHERE id = $1", &[&team]).await?.ok_or(Error::NotFound("Team"))
    }

    pub async fn all_teams(&mut self) -> Result<Vec<Team>> {
        self.all("SELECT * FROM teams ORDER BY id", &[]).await
    }

    pub async fn update_team(&mut self, team: &mut Team) -> Result<()> {
        team.updated_at = Timestamp::now();
        let sql = "UPDATE teams SET name = $1, description = $2, updated_at = $3 WHERE id = $4";
        self.run(sql, &[&team.name, &team.description, &team.updated_at, &team.id]).await.map(drop)
    }
}
