//! Restores, and moves of volumes. A stack or an application has one at a time.

use std::{collections::BTreeSet, time::Duration};

use coolmesh_schema::names::{HostId, VolumeName};
use serde::{Deserialize, Serialize};

use super::{
    Application, Backup, Server, Tx, Volume,
    sql::{json, printable},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, BackupId, EnvironmentId, TeamId, TransferId, VolumeId, random_text},
    model::{Home, MountName, Spec, Subject},
    types::RunStatus,
};

#[derive(Deserialize)]
pub struct Transfer {
    pub uuid: TransferId,
    owner: String,
    #[serde(flatten)]
    pub home: Home,
    pub backup_uuid: Option<BackupId>,
    pub work: Work,
    pub status: RunStatus,
    pub message: String,
    pub deadline_at: Timestamp,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// With no volume, it is of a dump.
    Restore { app: AppId, volume: Option<VolumeId> },
    /// Each volume with its name there. That is a new one, so no old copy's deletion can take it.
    Move { to: HostId, volumes: Vec<(VolumeId, VolumeName)> },
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT t.*, h.project_uuid, COALESCE(h.is_protected, 0) AS is_protected
             FROM transfers t LEFT JOIN environments h ON h.uuid = t.home_uuid ",
            $rest
        )
    };
}

impl Tx {
    pub async fn transfer_of_team(&mut self, team: TeamId, uuid: &TransferId) -> Result<Transfer> {
        self.first(select!("WHERE t.team_id = $1 AND t.uuid = $2"), &[&team, uuid])
            .await?
            .ok_or(Error::NotFound("Transfer"))
    }

    pub async fn load_transfer(&mut self, uuid: &TransferId) -> Result<Option<Transfer>> {
        self.first(select!("WHERE t.uuid = $1"), &[uuid]).await
    }

    /// Of every team, oldest first.
    pub async fn unfinished_transfers(&mut self) -> Result<Vec<TransferId>> {
        self.column("SELECT uuid AS n FROM transfers WHERE finished_at IS NULL ORDER BY id", &[]).await
    }

    pub async fn require_no_transfer(&mut self, owner: &str) -> Result<()> {
        match self
            .number("SELECT COUNT(*) AS n FROM transfers WHERE owner = $1 AND finished_at IS NULL", &[&owner])
            .await?
        {
            0 => Ok(()),
            _ => Err(Error::Conflict("Its data is being restored or moved; wait for that to end.".into())),
        }
    }

    /// `volume` is the application's that a backup of a volume is to replace, if not the one of the same name.
    pub async fn begin_restore(
        &mut self,
        backup: &Backup,
        app: &Application,
        volume: Option<&MountName>,
        limit: Duration,
    ) -> Result<Transfer> {
        let volume = match &backup.policy.subject {
            Subject::Dump { .. } => None,
            Subject::Volume(own) => {
                let volume = self.only_copy(&app.uuid, volume.unwrap_or(own)).await?;
                self.require_idle(&volume).await?;
                Some(volume.uuid)
            }
        };
        let work = Work::Restore { app: app.uuid.clone(), volume };
        self.add_transfer(
            (app.team_id, app.data_owner(), Some(app.home_uuid.clone())),
            Some(backup.uuid.clone()),
            &work,
            limit,
        )
        .await
    }

    pub async fn only_copy(&mut self, app: &AppId, name: &MountName) -> Result<Volume> {
        let mut copies = self.volumes_of(app).await?;
        copies.retain(|volume| volume.name == *name);
        match copies.pop() {
            Some(only) if copies.is_empty() => Ok(only),
            Some(_) => Err(Error::Refused(format!(
                "Several servers have a volume {name} of this application, each with its own data."
            ))),
            None => Err(Error::Refused(format!(
                "No server has a volume {name} of this application; deploy it first."
            ))),
        }
    }

    /// With it go the volumes that must be on one server with it.
    pub async fn begin_move(&mut self, volume: &Volume, to: &Server, limit: Duration) -> Result<Transfer> {
        let owner = volume.owner().filter(|_| !volume.is_doomed);
        let owner = owner.ok_or_else(|| Error::Refused("The volume belongs to nothing any more.".into()))?;
        let sql = "SELECT spec_json AS n_json FROM applications WHERE stack_uuid = $1";
        let specs: Vec<Spec> = self.column(sql, &[&volume.stack_uuid]).await?;
        let sharing = specs.iter().filter(|spec| spec.data().any(|name| *name == volume.name));
        let group = BTreeSet::from_iter(sharing.flat_map(Spec::data).chain([&volume.name]));
        let mut own = self.volumes(volume.team_id).await?;
        own.retain(|it| {
            it.owner() == Some(owner)
                && !it.is_doomed
                && (it.stack_uuid.is_none() || group.contains(&it.name))
        });
        let (leaving, mut volumes) =
            (own.iter().filter(|it| it.server_uuid == volume.server_uuid), Vec::new());
        for volume in leaving {
            if own.iter().any(|it| it.server_uuid == to.uuid && it.name == volume.name) {
                return Err(Error::Conflict(format!(
                    "{} already has its own volume {}.",
                    to.name(),
                    volume.name
                )));
            }
            self.require_idle(volume).await?;
            let stem = volume.name_on_host.as_str().rsplit_once('-').map_or("volume", |(stem, _)| stem);
            volumes.push((
                volume.uuid.clone(),
                format!("{stem}-{}", random_text(12)).parse().map_err(anyhow::Error::new)?,
            ));
        }
        let work = Work::Move { to: to.uuid.clone(), volumes };
        self.add_transfer((volume.team_id, owner, volume.home.home_uuid.clone()), None, &work, limit).await
    }

    async fn add_transfer(
        &mut self,
        (team, owner, home): (TeamId, &str, Option<EnvironmentId>),
        backup: Option<BackupId>,
        work: &Work,
        limit: Duration,
    ) -> Result<Transfer> {
        self.require_no_transfer(owner).await?;
        let (uuid, id, now) = (TransferId::generate(), self.next_id().await?, Timestamp::now());
        let is_exclusive = !matches!(work, Work::Restore { volume: None, .. });
        self.run(
            "INSERT INTO transfers (uuid, id, team_id, owner, home_uuid, backup_uuid, work_json, is_exclusive, status,
                                    message, deadline_at, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 'running', '', $9, $10)",
            &[&uuid, &id, &team, &owner, &home, &backup, &json(work), &is_exclusive, &(now + limit), &now],
        )
        .await?;
        self.transfer_of_team(team, &uuid).await
    }

    /// A move takes effect here, for all of its volumes or for none.
    pub async fn finish_transfer(&mut self, transfer: &Transfer, mut error: Option<String>) -> Result<()> {
        match &transfer.work {
            Work::Move { to, volumes } => {
                if !self.joined_servers().await?.iter().any(|server| server.uuid == *to) {
                    error = error.or(Some("the server has been removed".into()));
                }
                for (uuid, name) in volumes {
                    let Some(volume) = self.load_volume(uuid).await? else { continue };
                    match error {
                        Some(_) => self.discard_copy(&volume, to, name).await?,
                        None => self.relocate(&volume, to, name).await?,
                    }
                }
            }
            Work::Restore { app, .. } if self.any_application(app).await.is_ok() => match &error {
                Some(error) => {
                    let news = format!("A restore failed: {}", error.lines().next().unwrap_or_default());
                    self.record(app, None, "restore.failed", &news).await?;
                }
                None => self.record(app, None, "restore.finished", "A backup has been restored").await?,
            },
            Work::Restore { .. } => {}
        }
        let status = if error.is_some() { RunStatus::Failed } else { RunStatus::Success };
        if matches!(transfer.work, Work::Move { .. }) {
            let news = error
                .as_ref()
                .map_or("Its volumes have moved".into(), |error| format!("A move failed: {error}"));
            self.add_event(&transfer.owner, None, "volumes.moved", &news).await?;
        }
        let sql = "UPDATE transfers SET status = $1, message = $2, finished_at = $3 WHERE uuid = $4";
        self.run(sql, &[&status, &printable(&error.unwrap_or_default()), &Timestamp::now(), &transfer.uuid])
            .await
            .map(drop)
    }

    /// Whatever was pinned to the old server is then pinned to the new.
    async fn relocate(&mut self, volume: &Volume, to: &HostId, name: &VolumeName) -> Result<()> {
        let from = &volume.server_uuid;
        let sql = "UPDATE volumes SET server_uuid = $1, name_on_host = $2 WHERE uuid = $3";
        self.run(sql, &[to, &name.as_str(), &volume.uuid]).await?;
        self.discard_copy(volume, from, &volume.name_on_host).await?;
        self.run(
            "UPDATE stacks SET server_uuid = $1 WHERE uuid = $2 AND server_uuid = $3",
            &[to, &volume.stack_uuid, from],
        )
        .await?;
        let sql = super::applications::select!("WHERE a.uuid = $1 OR a.stack_uuid = $2");
        for mut app in self.all::<Application>(sql, &[&volume.application_uuid, &volume.stack_uuid]).await? {
            if app.spec.server.as_ref() == Some(from) {
                app.spec.server = Some(to.clone());
                self.update_application(&app).await?;
            }
        }
        Ok(())
    }
}
