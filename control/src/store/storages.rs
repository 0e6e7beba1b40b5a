//! The places that a team's backups go to.

use serde::Deserialize;

use super::Tx;
use crate::{
    data::Access,
    error::{Error, Result},
    ids::{StorageId, TeamId},
};

#[derive(Deserialize)]
pub struct Storage {
    pub uuid: StorageId,
    pub name: String,
    access_sealed: String,
}

impl Tx {
    pub async fn storages(&mut self, team: TeamId) -> Result<Vec<Storage>> {
        self.all("SELECT * FROM storages WHERE team_id = $1 ORDER BY id", &[&team]).await
    }

    pub async fn storage(&mut self, team: TeamId, uuid: &StorageId) -> Result<Storage> {
        let found =
            self.first("SELECT * FROM storages WHERE team_id = $1 AND uuid = $2", &[&team, uuid]).await?;
        found.ok_or(Error::NotFound("Storage"))
    }

    pub fn access(&self, storage: &Storage) -> Result<Access> {
        Ok(self.vault().open(storage.uuid.as_str(), &storage.access_sealed)?)
    }

    pub async fn save_storage(
        &mut self,
        team: TeamId,
        uuid: &StorageId,
        name: &str,
        access: &Access,
    ) -> Result<Storage> {
        if self.storages(team).await?.iter().any(|other| other.name == name && other.uuid != *uuid) {
            return Err(Error::Conflict(format!("The team already has a storage named {name:?}.")));
        }
        let (id, sealed) = (self.next_id().await?, self.vault().seal(uuid.as_str(), access)?);
        self.run(
            "INSERT INTO storages (uuid, id, team_id, name, access_sealed) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (uuid) DO UPDATE SET name = $4, access_sealed = $5",
            &[uuid, &id, &team, &name, &sealed],
        )
        .await?;
        self.storage(team, uuid).await
    }

    /// Its key goes with it, so only `forgets` lets it go while it holds backups. Their objects stay.
    pub async fn delete_storage(&mut self, storage: &Storage, forgets: bool) -> Result<()> {
        let (uuid, name) = (&storage.uuid, &storage.name);
        if self.number("SELECT COUNT(*) AS n FROM backup_schedules WHERE storage_uuid = $1", &[uuid]).await?
            > 0
        {
            return Err(Error::Refused(format!(
                "Backups are scheduled to {name}; delete those schedules first."
            )));
        }
        let sql = "SELECT COUNT(*) AS n FROM backups WHERE storage_uuid = $1 AND status <> 'failed'";
        if !forgets && self.number(sql, &[uuid]).await? > 0 {
            return Err(Error::Refused(format!(
                "{name} holds backups; delete them first, or save its key and use force."
            )));
        }
        self.run("DELETE FROM backups WHERE storage_uuid = $1", &[uuid]).await?;
        self.run("DELETE FROM storages WHERE uuid = $1", &[uuid]).await.map(drop)
    }
}
