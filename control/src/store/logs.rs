//! Deployments' logs, and the times of their steps.

use serde::Deserialize;

use super::{Deployment, Tx, sql::printable};
use crate::{clock::Timestamp, error::Result, ids::DeploymentId, types::State};

/// Past this many entries, a deployment's log takes only its error and its closing line.
const MAX_ENTRIES: i64 = 20_000;

#[derive(Deserialize)]
pub struct LogLine {
    pub seq: i64,
    pub state: State,
    pub is_problem: bool,
    pub output: String,
    pub created_at: Timestamp,
}

impl Tx {
    /// Adds a line unless the log has it already, so that a repeated step reads as one.
    pub async fn log(&mut self, uuid: &DeploymentId, is_problem: bool, output: &str) -> Result<()> {
        let sql = "SELECT COUNT(*) AS n FROM deployment_logs WHERE deployment_uuid = $1 AND output = $2";
        if self.number(sql, &[uuid, &printable(output)]).await? == 0 {
            self.log_output(uuid, is_problem, output).await?;
        }
        Ok(())
    }

    pub async fn log_output(&mut self, uuid: &DeploymentId, is_problem: bool, output: &str) -> Result<()> {
        match self.state_of(uuid).await?.filter(|state| !state.is_final()) {
            Some(state) if self.last_entry(uuid).await? < MAX_ENTRIES => {
                self.append(uuid, state, is_problem, output).await
            }
            _ => Ok(()),
        }
    }

    pub async fn log_lines(&mut self, deployment: &Deployment, after: i64) -> Result<Vec<LogLine>> {
        let sql = "SELECT * FROM deployment_logs WHERE deployment_uuid = $1 AND seq > $2 ORDER BY seq";
        self.all(sql, &[&deployment.uuid, &after]).await
    }

    /// Each change of state, and when it came.
    pub async fn transitions(&mut self, deployment: &Deployment) -> Result<Vec<(State, Timestamp)>> {
        #[derive(Deserialize)]
        struct Transition {
            state: State,
            created_at: Timestamp,
        }
        let sql = "SELECT * FROM deployment_steps WHERE deployment_uuid = $1 ORDER BY seq";
        let all: Vec<Transition> = self.all(sql, &[&deployment.uuid]).await?;
        Ok(all.into_iter().map(|it| (it.state, it.created_at)).collect())
    }

    pub(super) async fn note_transition(
        &mut self,
        uuid: &DeploymentId,
        state: State,
        at: Timestamp,
    ) -> Result<()> {
        let last = self
            .number("SELECT MAX(seq) AS n FROM deployment_steps WHERE deployment_uuid = $1", &[uuid])
            .await?;
        let sql =
            "INSERT INTO deployment_steps (deployment_uuid, seq, state, created_at) VALUES ($1, $2, $3, $4)";
        self.run(sql, &[uuid, &(last + 1), &state, &at]).await.map(drop)
    }

    pub(super) async fn append(
        &mut self,
        uuid: &DeploymentId,
        state: State,
        is_problem: bool,
        output: &str,
    ) -> Result<()> {
        let seq = self.last_entry(uuid).await? + 1;
        self.run(
            "INSERT INTO deployment_logs (deployment_uuid, seq, state, is_problem, output, created_at)
             VALUES ($1, $2, $3, $4, $5, $6)",
            &[uuid, &seq, &state, &is_problem, &printable(output), &Timestamp::now()],
        )
        .await
        .map(drop)
    }

    async fn last_entry(&mut self, uuid: &DeploymentId) -> Result<i64> {
        self.number("SELECT MAX(seq) AS n FROM deployment_logs WHERE deployment_uuid = $1", &[uuid]).await
    }
}
