//! What the controllers read and write, for every team.

use coolmesh_schema::names::HostId;

use super::{
    Connection, Deployment, Run, Server, Tx,
    deployments::select,
    sql::{json, printable},
};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::{AppId, ClusterId, DeploymentId},
    model::Placement,
    types::{Kind, State},
};

/// Everything that may have containers in one cluster.
pub struct Intent {
    pub revision: i64,
    /// Those that serve, have not ended, or are being replaced. One that drops out never returns.
    pub deployments: Vec<Deployment>,
    pub connections: Vec<Connection>,
    /// Those that have not ended.
    pub runs: Vec<Run>,
}

impl Intent {
    /// Every container that should be there, with its application. One may come twice.
    pub fn containers(&self) -> impl Iterator<Item = (&AppId, Placement)> {
        let deployed = self.deployments.iter().flat_map(|live| {
            live.plan.iter().cloned().chain(live.hook_containers()).map(|it| (&live.application_uuid, it))
        });
        deployed.chain(
            self.runs
                .iter()
                .filter_map(|run| Some((&run.application_uuid, run.job.as_ref()?.placement.clone()))),
        )
    }
}

pub struct Transition {
    state: State,
    batch: Option<usize>,
    error: Option<String>,
    is_cancelled: bool,
}

impl Transition {
    pub fn to(state: State) -> Self {
        Self { state, batch: None, error: None, is_cancelled: false }
    }

    /// To wherever undoing what the deployment has done so far begins.
    pub fn abandon(deployment: &Deployment) -> Self {
        Self::to(match deployment.state {
            state if state < State::Creating => State::Failed,
            state if state > State::Creating && deployment.serving_uuid.is_some() => State::Rollback,
            _ => State::Cleanup,
        })
    }

    pub fn at_batch(self, batch: usize) -> Self {
        Self { batch: Some(batch), ..self }
    }

    pub fn failing(self, cause: impl Into<String>) -> Self {
        Self { error: Some(printable(&cause.into())), ..self }
    }

    pub fn cancelling(self, cause: impl Into<String>) -> Self {
        let state = if self.state == State::Failed { State::Cancelled } else { self.state };
        Self { state, is_cancelled: true, ..self.failing(cause) }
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

    /// Of every cluster: those that had joined, and were removed after `since`.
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
        let deployments = self.all(sql, &[cluster]).await?;
        Ok(Intent {
            revision,
            deployments,
            connections: self.connections_in(cluster).await?,
            runs: self.runs_in(cluster).await?,
        })
    }

    /// The oldest unfinished deployment of each application, unless it waits for another or for a transfer.
    pub async fn due_deployments(&mut self) -> Result<Vec<DeploymentId>> {
        let sql = "SELECT d.uuid AS n FROM deployments d JOIN applications a ON a.uuid = d.application_uuid
                   WHERE d.id IN (SELECT MIN(id) FROM deployments WHERE finished_at IS NULL GROUP BY application_uuid)
                     AND NOT (d.state = 'pending' AND (
                       EXISTS (SELECT 1 FROM deployment_waits w JOIN deployments other ON other.uuid = w.awaited_uuid
                               WHERE w.deployment_uuid = d.uuid AND other.finished_at IS NULL)
                       OR d.kind NOT IN ('heal', 'stop') AND COALESCE(a.stack_uuid, a.uuid) IN (
                               SELECT owner FROM transfers WHERE finished_at IS NULL AND is_exclusive = 1)))
                   ORDER BY d.id";
        self.column(sql, &[]).await
    }

    /// The name of an application that it had to wait for, and whose deployment has not succeeded.
    pub async fn failed_dependency(&mut self, deployment: &Deployment) -> Result<Option<String>> {
        let sql =
            "SELECT a.service AS n FROM deployment_waits w JOIN deployments d ON d.uuid = w.awaited_uuid
                   JOIN applications a ON a.uuid = d.application_uuid
                   WHERE w.deployment_uuid = $1 AND w.is_required = 1 AND d.error IS NOT NULL";
        Ok(self.column(sql, &[&deployment.uuid]).await?.pop())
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
        let now = Timestamp::now();
        let [batch, next_batch] = [from.batch, to.batch.unwrap_or(from.batch)].map(|batch| batch as i64);
        let changed = self
            .run(
                "UPDATE deployments SET state = $1, batch = $2, error = COALESCE(error, $3), is_cancelled = $4,
                                        deadline_at = 0, is_exposed = $5, updated_at = $6, finished_at = $7
                 WHERE uuid = $8 AND state = $9 AND batch = $10",
                &[
                    &to.state,
                    &next_batch,
                    &to.error,
                    &(from.is_cancelled || to.is_cancelled),
                    &(from.is_exposed || to.state == State::Cutover),
                    &now,
                    &to.state.is_final().then_some(now),
                    &from.uuid,
                    &from.state,
                    &batch,
                ],
            )
            .await?;
        let moved = self.load_deployment(Some(&from.uuid)).await?.filter(|_| changed == 1);
        let Some(moved) = moved else { return Ok(false) };
        if let Some(error) = &to.error {
            self.append(&moved.uuid, from.state, true, error).await?;
        }
        self.note_transition(&moved.uuid, moved.state, now).await?;
        self.enter(from.state, &moved).await?;
        self.revise(&moved.cluster_uuid).await?;
        Ok(true)
    }

    /// What else holds from the moment that the deployment is in its new state.
    async fn enter(&mut self, left: State, deployment: &Deployment) -> Result<()> {
        let Deployment { uuid, application_uuid: app, number, state, .. } = deployment;
        let cause = deployment.error.as_deref().and_then(|error| error.lines().next()).unwrap_or_default();
        let news = match state {
            State::Creating => return self.allot_volumes(deployment).await,
            State::Cleanup if deployment.has_succeeded() => return self.hand_over(deployment).await,
            State::Rollback if left != State::Rollback => {
                format!("Release {number} is being taken back: {cause}")
            }
            State::Running => format!("Release {number} is running"),
            State::Stopped => format!("Release {number} has stopped"),
            State::Failed => format!("The deployment of release {number} failed: {cause}"),
            State::Cancelled => format!("The deployment of release {number} did not finish: {cause}"),
            _ => return Ok(()),
        };
        if deployment.has_succeeded() {
            self.append(uuid, *state, false, &news).await?;
        }
        if state.is_final() {
            self.claim_domains(app).await?;
            self.forget_uploads().await?;
        }
        self.record(app, Some(uuid), &format!("deployment.{}", state.name()), &news).await
    }

    /// The point of no return: from here on, it is the earlier deployment that is removed.
    async fn hand_over(&mut self, deployment: &Deployment) -> Result<()> {
        let Deployment { uuid, application_uuid: app, serving_uuid, kind, .. } = deployment;
        self.run("UPDATE deployments SET replaced_uuid = $1 WHERE uuid = $2", &[serving_uuid, uuid]).await?;
        // A job has ended by now, and the sweep takes its container.
        if deployment.spec.life() == crate::model::Life::Job {
            self.run("UPDATE deployments SET plan_json = '[]' WHERE uuid = $1", &[uuid]).await?;
        }
        let serving = (*kind != Kind::Stop).then(|| uuid.clone());
        self.run("UPDATE applications SET serving_uuid = $1 WHERE uuid = $2", &[&serving, app]).await?;
        if serving.is_some() { self.promote(deployment).await } else { Ok(()) }
    }
}
