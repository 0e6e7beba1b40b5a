//! Teams, their API tokens, and the installation's own keys.

use coolmesh_schema::{
    pki::{Authority, Fingerprint},
    secret::Secret,
};
use serde::{Deserialize, Serialize};

use super::{ClusterSettings, NewEnvironment, Tx, sql::json};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{TeamId, random_text},
    model::Abilities,
};

const INSTALLATION: &str = "the installation";

#[derive(Deserialize)]
pub struct Team {
    pub id: TeamId,
    pub name: String,
    pub created_at: Timestamp,
}

#[derive(Deserialize)]
pub struct Token {
    pub id: i64,
    pub team_id: TeamId,
    pub name: String,
    pub abilities: Abilities,
    pub created_at: Timestamp,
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
        let sql = "INSERT INTO teams (id, name, created_at) VALUES ($1, $2, $3)";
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

    /// Returns its id and `<id>|<secret>`, which is never seen again.
    pub async fn create_token(
        &mut self,
        team: TeamId,
        name: &str,
        abilities: &Abilities,
    ) -> Result<(i64, Secret)> {
        let (id, secret) = (self.next_id().await?, random_text(48));
        self.run(
            "INSERT INTO api_tokens (id, team_id, name, hash, abilities_json, created_at)
             VALUES ($1, $2, $3, $4, $5, $6)",
            &[&id, &team, &name, &hash(&secret), &json(abilities), &Timestamp::now()],
        )
        .await?;
        Ok((id, format!("{id}|{secret}").into()))
    }

    pub async fn authenticate(&mut self, token: &str) -> Result<Option<Token>> {
        let Some((Ok(id), secret)) = token.split_once('|').map(|(id, secret)| (id.parse::<i64>(), secret))
        else {
            return Ok(None);
        };
        self.first("SELECT * FROM api_tokens WHERE id = $1 AND hash = $2", &[&id, &hash(secret)]).await
    }

    pub async fn tokens(&mut self, team: TeamId) -> Result<Vec<Token>> {
        self.all("SELECT * FROM api_tokens WHERE team_id = $1 ORDER BY id", &[&team]).await
    }

    pub async fn delete_token(&mut self, team: TeamId, id: i64) -> Result<()> {
        let deleted =
            self.run("DELETE FROM api_tokens WHERE team_id = $1 AND id = $2", &[&team, &id]).await?;
        if deleted == 0 { Err(Error::NotFound("Token")) } else { Ok(()) }
    }
}
