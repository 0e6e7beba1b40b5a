//! Commands that run by the clock.

use serde::{Deserialize, Serialize};

use super::{Application, Tx, sql::json};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, ScheduleId},
    model::{Frequency, Script},
};

/// Of one application.
const MAX_SCHEDULES: usize = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    pub command: Script,
    pub frequency: String,
    pub timezone: String,
    pub timeout_secs: u32,
    pub is_enabled: bool,
}

impl Task {
    /// From now, so that however many times were missed, one run makes up for them.
    pub fn next_at(&self) -> Option<Timestamp> {
        self.frequency.parse::<Frequency>().ok()?.next_after(Timestamp::now(), &self.timezone.parse().ok()?)
    }
}

#[derive(Deserialize)]
pub struct Schedule {
    pub uuid: ScheduleId,
    pub id: i64,
    pub application_uuid: AppId,
    pub task: Task,
    pub next_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Tx {
    pub async fn schedules(&mut self, app: &Application) -> Result<Vec<Schedule>> {
        self.all("SELECT * FROM schedules WHERE application_uuid = $1 ORDER BY id", &[&app.uuid]).await
    }

    pub async fn schedule(&mut self, app: &Application, uuid: &ScheduleId) -> Result<Schedule> {
        let sql = "SELECT * FROM schedules WHERE application_uuid = $1 AND uuid = $2";
        self.first(sql, &[&app.uuid, uuid]).await?.ok_or(Error::NotFound("Scheduled task"))
    }

    /// With no `uuid`, a new one.
    pub async fn save_schedule(
        &mut self,
        app: &Application,
        uuid: Option<ScheduleId>,
        task: &Task,
    ) -> Result<Schedule> {
        if uuid.is_none() && self.schedules(app).await?.len() >= MAX_SCHEDULES {
            return Err(Error::Refused(format!("An application may have {MAX_SCHEDULES} scheduled tasks.")));
        }
        let (uuid, id) = (uuid.unwrap_or_else(ScheduleId::generate), self.next_id().await?);
        self.run(
            "INSERT INTO schedules (uuid, id, application_uuid, task_json, next_at, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $6)
             ON CONFLICT (uuid) DO UPDATE SET task_json = $4, next_at = $5, updated_at = $6",
            &[
                &uuid,
                &id,
                &app.uuid,
                &json(task),
                &task.next_at().filter(|_| task.is_enabled),
                &Timestamp::now(),
            ],
        )
        .await?;
        self.schedule(app, &uuid).await
    }

    /// The container of a run that is under way is left to the sweep.
    pub async fn delete_schedule(&mut self, app: &Application, schedule: &Schedule) -> Result<()> {
        self.run("DELETE FROM schedules WHERE uuid = $1", &[&schedule.uuid]).await?;
        self.revise(&app.cluster_uuid).await
    }

    /// Of every team.
    pub async fn next_due(&mut self) -> Result<Option<Timestamp>> {
        Ok(self.column("SELECT MIN(next_at) AS n FROM schedules", &[]).await?.pop().flatten())
    }

    /// Gives those that are due, and moves each on to its next time. So a time is taken once, by whoever commits.
    pub async fn take_due(&mut self) -> Result<Vec<Schedule>> {
        let sql = "SELECT * FROM schedules WHERE next_at <= $1 ORDER BY next_at LIMIT 100";
        let due: Vec<Schedule> = self.all(sql, &[&Timestamp::now()]).await?;
        for Schedule { uuid, task, .. } in &due {
            self.run("UPDATE schedules SET next_at = $1 WHERE uuid = $2", &[&task.next_at(), uuid]).await?;
        }
        Ok(due)
    }
}
