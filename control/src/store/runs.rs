//! The runs of schedules.

use serde::{Deserialize, Serialize};

use super::{
    Schedule, Task, Tx,
    sql::{json, printable},
};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::{AppId, ClusterId, DeploymentId, RunId},
    model::Placement,
    types::RunStatus,
};

/// Of each schedule and status, so that many skipped runs do not push out the last that failed.
const KEPT: i64 = 100;

#[derive(Deserialize)]
pub struct Run {
    pub uuid: RunId,
    pub application_uuid: AppId,
    pub cluster_uuid: ClusterId,
    pub job: Option<Job>,
    pub status: RunStatus,
    /// The end of its output, or why it did not run.
    pub message: String,
    pub exit_code: Option<i64>,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub deployment: DeploymentId,
    pub placement: Placement,
    pub task: Task,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT r.*, s.application_uuid, e.cluster_uuid FROM runs r JOIN schedules s ON s.uuid = r.schedule_uuid
             JOIN applications a ON a.uuid = s.application_uuid JOIN environments e ON e.uuid = a.environment_uuid ",
            $rest
        )
    };
}

impl Tx {
    /// With no job, it is a run that was skipped, and why.
    pub async fn add_run(
        &mut self,
        schedule: &Schedule,
        uuid: &RunId,
        job: Result<Job, &str>,
    ) -> Result<Run> {
        let (id, now) = (self.next_id().await?, Timestamp::now());
        let (status, message) =
            job.as_ref().map_or_else(|why| (RunStatus::Skipped, *why), |_| (RunStatus::Running, ""));
        self.run(
            "INSERT INTO runs (uuid, id, schedule_uuid, job_json, status, message, created_at, finished_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            &[
                uuid,
                &id,
                &schedule.uuid,
                &json(&job.as_ref().ok()),
                &status,
                &message,
                &now,
                &job.is_err().then_some(now),
            ],
        )
        .await?;
        let sql = "DELETE FROM runs WHERE schedule_uuid = $1 AND status = $2 AND id <= (
                       SELECT id FROM runs WHERE schedule_uuid = $1 AND status = $2 ORDER BY id DESC LIMIT 1 OFFSET $3)";
        for status in [RunStatus::Success, RunStatus::Failed, RunStatus::Skipped] {
            self.run(sql, &[&schedule.uuid, &status, &KEPT]).await?;
        }
        let run = self.load_run(uuid).await?.ok_or(anyhow::anyhow!("the run is gone"))?;
        if job.is_ok() {
            self.revise(&run.cluster_uuid).await?;
        }
        Ok(run)
    }

    /// Newest first.
    pub async fn runs(&mut self, schedule: &Schedule, skip: i64, take: i64) -> Result<Vec<Run>> {
        self.all(
            select!("WHERE s.uuid = $1 ORDER BY r.id DESC LIMIT $2 OFFSET $3"),
            &[&schedule.uuid, &take, &skip],
        )
        .await
    }

    pub async fn is_running(&mut self, schedule: &Schedule) -> Result<bool> {
        let sql = "SELECT COUNT(*) AS n FROM runs WHERE schedule_uuid = $1 AND finished_at IS NULL";
        Ok(self.number(sql, &[&schedule.uuid]).await? > 0)
    }

    /// Of every team, oldest first.
    pub async fn unfinished_runs(&mut self) -> Result<Vec<RunId>> {
        self.column("SELECT uuid AS n FROM runs WHERE finished_at IS NULL ORDER BY id", &[]).await
    }

    pub(super) async fn runs_in(&mut self, cluster: &ClusterId) -> Result<Vec<Run>> {
        self.all(select!("WHERE r.finished_at IS NULL AND e.cluster_uuid = $1"), &[cluster]).await
    }

    pub async fn load_run(&mut self, uuid: &RunId) -> Result<Option<Run>> {
        self.first(select!("WHERE r.uuid = $1"), &[uuid]).await
    }

    /// Stored before its container is removed, so that a repeat cannot run the command again.
    pub async fn judge_run(&mut self, run: &Run, exit_code: Option<i32>, message: &str) -> Result<()> {
        let status = if exit_code == Some(0) { RunStatus::Success } else { RunStatus::Failed };
        let sql = "UPDATE runs SET status = $1, exit_code = $2, message = $3 WHERE uuid = $4";
        self.run(sql, &[&status, &exit_code.map(i64::from), &printable(message), &run.uuid]).await?;
        if let (RunStatus::Failed, Some(job)) = (status, &run.job) {
            let news = format!("The scheduled task {} failed", job.task.name);
            self.record(&run.application_uuid, None, "schedule.failed", &news).await?;
        }
        Ok(())
    }

    pub async fn finish_run(&mut self, run: &Run) -> Result<()> {
        self.run("UPDATE runs SET finished_at = $1 WHERE uuid = $2", &[&Timestamp::now(), &run.uuid]).await?;
        self.revise(&run.cluster_uuid).await
    }
}
