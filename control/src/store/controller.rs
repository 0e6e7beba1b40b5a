//! What the controllers read and write, for every team.

use coolmesh_schema::names::HostId;

use super::{Deployment, Server, Tx, deployments::select, sql::json};
use crate::{
    api::types::State,
    clock::Timestamp,
    error::Result,
    ids::{ClusterId, DeploymentId},
    model::Placement,
};

/// Past this many lines, a deployment's log takes only its transitions.
const MAX_LOG_LINES: i64 = 5000;

/// Everything that may have containers in one cluster.
pub struct Intent {
    pub revision: i64,
    /// Those that serve, have not ended, or are being replaced. One that drops out never returns.
    pub deployments: Vec<Deployment>,
}

pub struct Transition {
    state: State,
    error: Option<String>,
    note: Option<String>,
}

impl Transition {
    pub fn to(state: State) -> Self {
        Self { state, error: None, note: None }
    }

    pub fn failing(self, cause: impl Into<String>) -> Self {
        Self { error: Some(printable(&cause.into())), ..self }
    }

    /// The first line that is logged in the new state.
    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }
}

impl Tx {
    pub async fn joined_servers(&mut self) -> Result<Vec<Server>> {
        self.all("SELECT * FROM servers WHERE subnet IS NOT NULL AND removed_at IS NULL ORDER BY id", &[])
            .await
    }

    /// Those that had joined, and so hold a certificate.
    pub async fn removed_servers(&mut self, cluster: &ClusterId) -> Result<Vec<Server>> {
        let sql = "SELECT * FROM servers WHERE cluster_uuid = $1 AND key_fingerprint IS NOT NULL AND removed_at IS NOT NULL";
        self.all(sql, &[cluster]).await
    }

    pub async fn servers_removed_since(&mut self, since: Timestamp) -> Result<Vec<HostId>> {
        let sql = "SELECT uuid AS n FROM servers WHERE key_fingerprint IS NOT NULL AND removed_at > $1";
        self.column(sql, &[&since]).await
    }

    pub async fn revision(&mut self, cluster: &ClusterId) -> Result<i64> {
        self.number("SELECT revision AS n FROM clusters WHERE uuid = $1", &[cluster]).await
    }

    pub async fn intent(&mut self, cluster: &ClusterId) -> Result<Intent> {
        // The revision is read first, so the rows are never older than it says.
        let revision = self.revision(cluster).await?;
        let sql = select!(
            "WHERE e.cluster_uuid = $1 AND d.uuid IN (
                 SELECT uuid FROM deployments WHERE finished_at IS NULL
                 UNION SELECT replaced_uuid FROM deployments WHERE finished_at IS NULL
                 UNION SELECT serving_uuid FROM applications)
             ORDER BY d.id"
        );
        Ok(Intent { revision, deployments: self.all(sql, &[cluster]).await? })
    }

    /// The oldest unfinished deployment of each application.
    pub async fn due_deployments(&mut self) -> Result<Vec<DeploymentId>> {
        let sql = "SELECT uuid AS n FROM deployments WHERE id IN (
                       SELECT MIN(id) FROM deployments WHERE finished_at IS NULL GROUP BY application_uuid)
                   ORDER BY id";
        self.column(sql, &[]).await
    }

    pub async fn load_deployment(&mut self, uuid: Option<&DeploymentId>) -> Result<Option<Deployment>> {
        self.first(select!("WHERE d.uuid = $1"), &[&uuid.cloned()]).await
    }

    pub async fn state_of(&mut self, uuid: &DeploymentId) -> Result<Option<State>> {
        Ok(self.column("SELECT state AS n FROM deployments WHERE uuid = $1", &[uuid]).await?.pop())
    }

    /// Gives the present step until `deadline` at least.
    pub async fn extend_deadline(&mut self, deployment: &Deployment, deadline: Timestamp) -> Result<()> {
        let sql =
            "UPDATE deployments SET deadline_at = $1 WHERE uuid = $2 AND state = $3 AND deadline_at < $1";
        self.run(sql, &[&deadline, &deployment.uuid, &deployment.state]).await.map(drop)
    }

    /// Returns false, and changes nothing, if the deployment has moved on since it was read.
    pub async fn set_plan(&mut self, deployment: &Deployment, plan: &[Placement]) -> Result<bool> {
        let sql = "UPDATE deployments SET plan_json = $1 WHERE uuid = $2 AND state = $3";
        Ok(self.run(sql, &[&json(&plan), &deployment.uuid, &deployment.state]).await? == 1)
    }

    /// Returns false, and changes nothing, if the deployment has moved on since it was read.
    /// The new step has no deadline until [`Self::extend_deadline`] gives it one.
    pub async fn transition(&mut self, from: &Deployment, to: Transition) -> Result<bool> {
        let Deployment { uuid, application_uuid: app, .. } = from;
        let now = Timestamp::now();
        let exposed = from.is_exposed || to.state == State::Cutover;
        let changed = self
            .run(
                "UPDATE deployments SET state = $1, error = COALESCE(error, $2), deadline_at = 0, is_exposed = $3,
                                        updated_at = $4, finished_at = $5
                 WHERE uuid = $6 AND state = $7",
                &[&to.state, &to.error, &exposed, &now, &to.state.is_final().then_some(now), uuid, &from.state],
            )
            .await?;
        if changed == 0 {
            return Ok(false);
        }
        if let Some(error) = &to.error {
            self.append(uuid, from.state, true, error).await?;
        }
        if let Some(note) = &to.note {
            self.append(uuid, to.state, false, note).await?;
        }
        // The point of no return: from here on, it is the earlier release that is removed.
        if to.state == State::Cleanup && to.error.is_none() {
            let sql = "UPDATE deployments SET replaced_uuid = (SELECT serving_uuid FROM applications WHERE uuid = $1)
                       WHERE uuid = $2";
            self.run(sql, &[app, uuid]).await?;
            self.run("UPDATE applications SET serving_uuid = $1 WHERE uuid = $2", &[uuid, app]).await?;
        }
        if to.state.is_final() {
            self.claim_domains(app).await?;
        }
        self.revise(&from.cluster_uuid).await?;
        Ok(true)
    }

    /// Adds a line unless the log has it already, so that a repeated step reads as one.
    pub async fn log(&mut self, uuid: &DeploymentId, is_problem: bool, output: &str) -> Result<()> {
        let Some(state) = self.state_of(uuid).await?.filter(|state| !state.is_final()) else { return Ok(()) };
        let sql = "SELECT COUNT(*) AS n FROM deployment_logs WHERE deployment_uuid = $1 AND (output = $2 OR seq = $3)";
        if self.number(sql, &[uuid, &printable(output), &MAX_LOG_LINES]).await? == 0 {
            self.append(uuid, state, is_problem, output).await?;
        }
        Ok(())
    }

    async fn append(
        &mut self,
        uuid: &DeploymentId,
        state: State,
        is_problem: bool,
        output: &str,
    ) -> Result<()> {
        let last = self
            .number("SELECT MAX(seq) AS n FROM deployment_logs WHERE deployment_uuid = $1", &[uuid])
            .await?;
        self.run(
            "INSERT INTO deployment_logs (deployment_uuid, seq, state, is_problem, output, created_at)
             VALUES ($1, $2, $3, $4, $5, $6)",
            &[uuid, &(last + 1), &state, &is_problem, &printable(output), &Timestamp::now()],
        )
        .await
        .map(drop)
    }
}

/// Hosts and containers write some of this text. PostgreSQL refuses NUL, and terminals obey escapes.
fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).take(16 << 10).collect()
}
