//! When an application's data is backed up, and where to.

use serde::Deserialize;

use super::{Application, Storage, Tx, sql::json};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, BackupScheduleId, StorageId, TeamId},
    model::Policy,
};

/// Of one application.
const MAX_SCHEDULES: usize = 20;

#[derive(Deserialize)]
pub struct BackupSchedule {
    pub uuid: BackupScheduleId,
    pub team_id: TeamId,
    pub application_uuid: AppId,
    pub application_name: String,
    pub storage_uuid: StorageId,
    pub policy: Policy,
    pub next_at: Option<Timestamp>,
    /// The first of its times that no verified backup has yet made good.
    pub owed_at: Option<Timestamp>,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT s.*, a.team_id, a.name AS application_name
             FROM backup_schedules s JOIN applications a ON a.uuid = s.application_uuid ",
            $rest,
            " ORDER BY s.id"
        )
    };
}

impl Tx {
    pub async fn backup_schedules(&mut self, app: &Application) -> Result<Vec<BackupSchedule>> {
        self.all(select!("WHERE a.uuid = $1"), &[&app.uuid]).await
    }

    pub async fn backup_schedule(
        &mut self,
        app: &Application,
        uuid: &BackupScheduleId,
    ) -> Result<BackupSchedule> {
        let found = self.first(select!("WHERE a.uuid = $1 AND s.uuid = $2"), &[&app.uuid, uuid]).await?;
        found.ok_or(Error::NotFound("Backup schedule"))
    }

    pub async fn every_backup_schedule(&mut self) -> Result<Vec<BackupSchedule>> {
        self.all(select!(""), &[]).await
    }

    /// Saving one again does not make up for a backup that it owes.
    pub async fn save_backup_schedule(
        &mut self,
        app: &Application,
        before: Option<&BackupSchedule>,
        storage: &Storage,
        policy: &Policy,
    ) -> Result<BackupSchedule> {
        if before.is_none() && self.backup_schedules(app).await?.len() >= MAX_SCHEDULES {
            return Err(Error::Refused(format!("An application may have {MAX_SCHEDULES} backup schedules.")));
        }
        let (uuid, id) =
            (before.map_or_else(BackupScheduleId::generate, |it| it.uuid.clone()), self.next_id().await?);
        let (now, next) = (Timestamp::now(), policy.next_after(Timestamp::now()));
        let owed =
            before.and_then(|it| it.owed_at).filter(|owed| owed.has_passed() && next.is_some()).or(next);
        self.run(
            "INSERT INTO backup_schedules (uuid, id, application_uuid, storage_uuid, policy_json, next_at, owed_at, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
             ON CONFLICT (uuid) DO UPDATE SET storage_uuid = $4, policy_json = $5, next_at = $6, owed_at = $7",
            &[&uuid, &id, &app.uuid, &storage.uuid, &json(policy), &next, &owed, &now],
        )
        .await?;
        self.backup_schedule(app, &uuid).await
    }

    pub async fn delete_backup_schedule(
        &mut self,
        schedule: &BackupSchedule,
        with_backups: bool,
    ) -> Result<()> {
        if with_backups {
            self.run("UPDATE backups SET is_doomed = 1 WHERE schedule_uuid = $1", &[&schedule.uuid]).await?;
        }
        self.run("DELETE FROM backup_schedules WHERE uuid = $1", &[&schedule.uuid]).await.map(drop)
    }

    /// Of every team.
    pub async fn next_backup_at(&mut self) -> Result<Option<Timestamp>> {
        Ok(self.column("SELECT MIN(next_at) AS n FROM backup_schedules", &[]).await?.pop().flatten())
    }

    /// However many times a schedule has missed, one backup makes up for them.
    pub async fn begin_due_backups(&mut self) -> Result<()> {
        let now = Timestamp::now();
        for schedule in self.all::<BackupSchedule>(select!("WHERE s.next_at <= $1"), &[&now]).await? {
            let next = schedule.policy.next_after(now);
            self.run("UPDATE backup_schedules SET next_at = $1 WHERE uuid = $2", &[&next, &schedule.uuid])
                .await?;
            self.begin_backup(&schedule).await?;
        }
        Ok(())
    }

    pub(super) async fn load_backup_schedule(
        &mut self,
        uuid: &BackupScheduleId,
    ) -> Result<Option<BackupSchedule>> {
        self.first(select!("WHERE s.uuid = $1"), &[uuid]).await
    }
}
