//! A team's deploy keys.

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Tx, require_fewer};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{KeyId, TeamId},
    model::DeployKey,
};

const MAX_KEYS: usize = 1000;

#[derive(Deserialize)]
pub struct PrivateKey {
    pub uuid: KeyId,
    pub id: i64,
    pub team_id: TeamId,
    pub name: String,
    pub description: Option<String>,
    pub public_key: Option<String>,
    key_sealed: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Tx {
    pub async fn private_keys(&mut self, team: TeamId) -> Result<Vec<PrivateKey>> {
        self.all("SELECT * FROM private_keys WHERE team_id = $1 ORDER BY id", &[&team]).await
    }

    pub async fn private_key(&mut self, team: TeamId, uuid: &KeyId) -> Result<PrivateKey> {
        let sql = "SELECT * FROM private_keys WHERE team_id = $1 AND uuid = $2";
        self.first(sql, &[&team, uuid]).await?.ok_or(Error::NotFound("Private key"))
    }

    pub fn private_half(&self, key: &PrivateKey) -> Result<Secret> {
        Ok(self.vault().open(key.uuid.as_str(), &key.key_sealed)?)
    }

    pub async fn add_private_key(
        &mut self,
        team: TeamId,
        name: &str,
        description: Option<&str>,
        key: &DeployKey,
    ) -> Result<PrivateKey> {
        require_fewer(self.private_keys(team).await?.len(), MAX_KEYS, "private keys")?;
        let (uuid, id) = (KeyId::generate(), self.next_id().await?);
        let sealed = self.vault().seal(uuid.as_str(), &key.private)?;
        self.run(
            "INSERT INTO private_keys (uuid, id, team_id, name, description, public_key, key_sealed, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $8)",
            &[&uuid, &id, &team, &name, &description, &key.public, &sealed, &Timestamp::now()],
        )
        .await?;
        self.private_key(team, &uuid).await
    }

    pub async fn update_private_key(&mut self, key: &mut PrivateKey, new: Option<&DeployKey>) -> Result<()> {
        if let Some(new) = new {
            (key.key_sealed, key.public_key) =
                (self.vault().seal(key.uuid.as_str(), &new.private)?, new.public.clone());
        }
        key.updated_at = Timestamp::now();
        let sql = "UPDATE private_keys SET name = $1, description = $2, public_key = $3, key_sealed = $4, updated_at = $6
                   WHERE uuid = $5";
        self.run(
            sql,
            &[&key.name, &key.description, &key.public_key, &key.key_sealed, &key.uuid, &key.updated_at],
        )
        .await
        .map(drop)
    }

    pub async fn delete_private_key(&mut self, key: &PrivateKey) -> Result<()> {
        let apps = self.applications(key.team_id).await?;
        if let Some(app) = apps.iter().find(|app| app.settings.private_key.as_ref() == Some(&key.uuid)) {
            return Err(Error::Refused(format!("The application {} uses this key.", app.name)));
        }
        self.run("DELETE FROM private_keys WHERE uuid = $1", &[&key.uuid]).await.map(drop)
    }
}
