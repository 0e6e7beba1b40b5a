//! A team's logins to private registries.

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Tx, require_fewer};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{RegistryId, TeamId},
    model::RegistryHost,
};

const MAX_REGISTRIES: usize = 100;

#[derive(Deserialize)]
pub struct Registry {
    pub uuid: RegistryId,
    pub host: RegistryHost,
    pub username: String,
    password_sealed: String,
    pub updated_at: Timestamp,
}

impl Tx {
    pub async fn registries(&mut self, team: TeamId) -> Result<Vec<Registry>> {
        self.all("SELECT * FROM registries WHERE team_id = $1 ORDER BY host", &[&team]).await
    }

    pub async fn registry(&mut self, team: TeamId, host: &RegistryHost) -> Result<Option<Registry>> {
        self.first("SELECT * FROM registries WHERE team_id = $1 AND host = $2", &[&team, host]).await
    }

    pub fn password(&self, registry: &Registry) -> Result<Secret> {
        Ok(self.vault().open(registry.uuid.as_str(), &registry.password_sealed)?)
    }

    /// Replaces any login to that host.
    pub async fn set_registry(
        &mut self,
        team: TeamId,
        host: RegistryHost,
        username: String,
        password: &Secret,
    ) -> Result<Registry> {
        let (same, others): (Vec<_>, Vec<_>) =
            self.registries(team).await?.into_iter().partition(|it| it.host == host);
        require_fewer(others.len(), MAX_REGISTRIES, "registry logins")?;
        let uuid = same.into_iter().next().map_or_else(RegistryId::generate, |known| known.uuid);
        let (password_sealed, updated_at) = (self.vault().seal(uuid.as_str(), password)?, Timestamp::now());
        self.run(
            "INSERT INTO registries (uuid, team_id, host, username, password_sealed, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (uuid) DO UPDATE SET username = $4, password_sealed = $5, updated_at = $6",
            &[&uuid, &team, &host, &username, &password_sealed, &updated_at],
        )
        .await?;
        Ok(Registry { uuid, host, username, password_sealed, updated_at })
    }

    pub async fn delete_registry(&mut self, team: TeamId, uuid: &RegistryId) -> Result<()> {
        let deleted =
            self.run("DELETE FROM registries WHERE team_id = $1 AND uuid = $2", &[&team, uuid]).await?;
        if deleted == 0 { Err(Error::NotFound("Registry")) } else { Ok(()) }
    }
}
