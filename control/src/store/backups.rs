//! Backups, from their beginning to their deletion.

use serde::Deserialize;

use super::{
    BackupSchedule, Tx,
    sql::{json, printable},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, BackupId, BackupScheduleId, StorageId, TeamId},
    model::{Home, Policy, Stored},
    types::RunStatus,
};

/// Of each schedule.
const FAILURES_KEPT: usize = 20;

#[derive(Deserialize)]
pub struct Backup {
    pub uuid: BackupId,
    pub team_id: TeamId,
    pub schedule_uuid: Option<BackupScheduleId>,
    pub application_uuid: Option<AppId>,
    pub application_name: String,
    pub image: Option<String>,
    #[serde(flatten)]
    pub home: Home,
    pub storage_uuid: StorageId,
    /// As it was when the backup began.
    pub policy: Policy,
    /// Its path in the storage.
    pub object: String,
    pub status: RunStatus,
    pub message: String,
    pub stored: Option<Stored>,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT b.*, h.project_uuid, COALESCE(h.is_protected, 0) AS is_protected
             FROM backups b LEFT JOIN environments h ON h.uuid = b.home_uuid ",
            $rest,
            " ORDER BY b.id DESC"
        )
    };
}

impl Tx {
    /// Newest first, without those that are being deleted.
    pub async fn backups_of_team(&mut self, team: TeamId) -> Result<Vec<Backup>> {
        self.all(select!("WHERE b.team_id = $1 AND b.is_doomed = 0"), &[&team]).await
    }

    pub async fn backups_of(&mut self, schedule: &BackupSchedule) -> Result<Vec<Backup>> {
        self.all(select!("WHERE b.schedule_uuid = $1 AND b.is_doomed = 0"), &[&schedule.uuid]).await
    }

    pub async fn backup_of_team(&mut self, team: TeamId, uuid: &BackupId) -> Result<Backup> {
        let found = self
            .first(select!("WHERE b.team_id = $1 AND b.uuid = $2 AND b.is_doomed = 0"), &[&team, uuid])
            .await?;
        found.ok_or(Error::NotFound("Backup"))
    }

    pub async fn load_backup(&mut self, uuid: &BackupId) -> Result<Option<Backup>> {
        self.first(select!("WHERE b.uuid = $1"), &[uuid]).await
    }

    /// If one of the schedule's is under way, that is the answer.
    pub async fn begin_backup(&mut self, schedule: &BackupSchedule) -> Result<BackupId> {
        let sql = "SELECT uuid AS n FROM backups WHERE schedule_uuid = $1 AND finished_at IS NULL";
        if let Some(running) = self.column(sql, &[&schedule.uuid]).await?.pop() {
            return Ok(running);
        }
        let app = self.any_application(&schedule.application_uuid).await?;
        let (uuid, id, now) = (BackupId::generate(), self.next_id().await?, Timestamp::now());
        let image = app.spec.source.build().is_none().then(|| app.spec.source.to_string());
        let time: String = now.rfc3339().chars().take(19).filter(|c| c.is_ascii_alphanumeric()).collect();
        let object = format!(
            "{}/{}/{time}Z-{uuid}.{}.gz.age",
            app.namespace,
            app.service,
            schedule.policy.subject.extension()
        );
        self.run(
            "INSERT INTO backups (uuid, id, team_id, schedule_uuid, application_uuid, application_name, home_uuid,
                                  storage_uuid, policy_json, object, status, message, stored_json, is_doomed, created_at,
                                  image)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 'running', '', 'null', 0, $11, $12)",
            &[&uuid, &id, &app.team_id, &schedule.uuid, &app.uuid, &app.name, &app.home_uuid, &schedule.storage_uuid,
              &json(&schedule.policy), &object, &now, &image],
        )
        .await?;
        Ok(uuid)
    }

    /// Of every team, oldest first.
    pub async fn unfinished_backups(&mut self) -> Result<Vec<BackupId>> {
        self.column("SELECT uuid AS n FROM backups WHERE finished_at IS NULL ORDER BY id", &[]).await
    }

    /// Old backups go only now, so a schedule that keeps failing loses none.
    pub async fn finish_backup(
        &mut self,
        backup: &Backup,
        stored: Option<&Stored>,
        message: &str,
    ) -> Result<()> {
        let (status, now) =
            (if stored.is_some() { RunStatus::Success } else { RunStatus::Failed }, Timestamp::now());
        let sql = "UPDATE backups SET status = $1, message = $2, stored_json = $3, finished_at = $4 WHERE uuid = $5";
        self.run(sql, &[&status, &printable(message), &json(&stored), &now, &backup.uuid]).await?;
        let Some(uuid) = &backup.schedule_uuid else { return Ok(()) };
        let Some(schedule) = self.load_backup_schedule(uuid).await? else { return Ok(()) };
        let (good, mut failed): (Vec<_>, Vec<_>) =
            self.backups_of(&schedule).await?.into_iter().partition(|it| it.stored.is_some());
        let (mut old, what) = (failed.split_off(failed.len().min(FAILURES_KEPT)), &backup.policy.subject);
        if stored.is_some() {
            let sizes = good.iter().map(|it| (it.created_at, it.stored.as_ref().map_or(0, |it| it.size)));
            let kept = schedule.policy.keeps(now, sizes);
            old.extend(good.into_iter().skip(kept));
            self.run("UPDATE backup_schedules SET owed_at = next_at WHERE uuid = $1", &[uuid]).await?;
            self.record(&schedule.application_uuid, None, "backup.verified", &format!("Backed up {what}"))
                .await?;
        } else {
            let news = format!("The backup of {what} failed: {}", message.lines().next().unwrap_or_default());
            self.record(&schedule.application_uuid, None, "backup.failed", &news).await?;
        }
        for backup in &old {
            self.doom_backup(backup).await?;
        }
        Ok(())
    }

    pub async fn doom_backup(&mut self, backup: &Backup) -> Result<()> {
        self.run("UPDATE backups SET is_doomed = 1 WHERE uuid = $1", &[&backup.uuid]).await.map(drop)
    }

    /// Of every team. One that is being made or restored waits.
    pub async fn doomed_backups(&mut self) -> Result<Vec<Backup>> {
        let sql = select!(
            "WHERE b.is_doomed = 1 AND b.finished_at IS NOT NULL
               AND NOT EXISTS (SELECT 1 FROM transfers t WHERE t.backup_uuid = b.uuid AND t.finished_at IS NULL)"
        );
        self.all(sql, &[]).await
    }

    /// Once its storage no longer has it.
    pub async fn forget_backup(&mut self, backup: &Backup) -> Result<()> {
        self.run("DELETE FROM backups WHERE uuid = $1", &[&backup.uuid]).await.map(drop)
    }
}
