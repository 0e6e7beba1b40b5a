//! Queueing deployments, and reading them and their logs.

use coolmesh_schema::names::{HostId, Namespace, ServiceName};
use serde::Deserialize;

use super::{Application, Tx};
use crate::{
    api::types::State,
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, ClusterId, DeploymentId, ReleaseId, TeamId},
    model::{Placement, Spec},
};

/// The most unfinished deployments of one application.
const MAX_QUEUE: usize = 25;

/// A deployment, with its release and what it needs of its application.
#[derive(Clone, Deserialize)]
pub struct Deployment {
    pub uuid: DeploymentId,
    pub id: i64,
    pub state: State,
    pub error: Option<String>,
    pub deadline_at: Timestamp,
    pub plan: Vec<Placement>,
    pub is_exposed: bool,
    pub is_restart: bool,
    pub replaced_uuid: Option<DeploymentId>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,

    pub release_uuid: ReleaseId,
    pub number: i64,
    pub spec: Spec,
    pub digest: Option<String>,

    pub application_uuid: AppId,
    pub application_id: i64,
    pub application_name: String,
    pub service: ServiceName,
    pub namespace: Namespace,
    pub cluster_uuid: ClusterId,
    pub serving_uuid: Option<DeploymentId>,
}

impl Deployment {
    pub fn is_serving(&self) -> bool {
        self.serving_uuid.as_ref() == Some(&self.uuid)
    }

    pub fn runs_on(&self, host: &HostId) -> bool {
        self.plan.iter().any(|replica| replica.host == *host)
    }
}

#[derive(Deserialize)]
pub struct LogLine {
    pub seq: i64,
    pub state: State,
    pub is_problem: bool,
    pub output: String,
    pub created_at: Timestamp,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT d.*, r.number, r.spec_json, r.digest, a.id AS application_id, a.name AS application_name,
                    a.service, a.serving_uuid, e.namespace, e.cluster_uuid
             FROM deployments d
             JOIN releases r ON r.uuid = d.release_uuid
             JOIN applications a ON a.uuid = d.application_uuid
             JOIN environments e ON e.uuid = a.environment_uuid ",
            $rest
        )
    };
}
pub(super) use select;

impl Tx {
    /// Freezes the application into a release, and queues it. A restart keeps the serving digest.
    ///
    /// If the same release is last in the queue, that is the answer. One that has begun does not count:
    /// it may have read the tag before the push that this request follows.
    pub async fn queue_deployment(&mut self, app: &Application, restart: bool) -> Result<DeploymentId> {
        let env: Vec<_> = self.variables(app).await?.into_iter().map(|variable| variable.pair).collect();
        let serving =
            self.serving(app).await?.filter(|serving| restart && serving.spec.image == app.spec.image);
        let digest = serving.and_then(|serving| serving.digest);

        let queue = self.unfinished_of(app).await?;
        if let Some(last) = queue.last()
            && (last.state, &last.spec, &last.digest) == (State::Pending, &app.spec, &digest)
            && self.release_env(&last.release_uuid).await? == env
        {
            return Ok(last.uuid.clone());
        }
        if queue.len() >= MAX_QUEUE {
            return Err(Error::Busy(format!("{} already has {MAX_QUEUE} deployments waiting.", app.name)));
        }

        let release = self.create_release(app, &env, digest.as_deref()).await?;
        let (uuid, id) = (DeploymentId::generate(), self.next_id().await?);
        self.run(
            "INSERT INTO deployments (uuid, id, application_uuid, release_uuid, state, deadline_at, plan_json,
                                      is_exposed, is_restart, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, 0, '[]', 0, $6, $7, $7)",
            &[&uuid, &id, &app.uuid, &release, &State::Pending, &restart, &Timestamp::now()],
        )
        .await?;
        let behind = queue.last().map(|last| format!(", behind release {}", last.number)).unwrap_or_default();
        self.log(&uuid, false, &format!("Queued {}{behind}", app.spec.image)).await?;
        Ok(uuid)
    }

    pub async fn deployment(&mut self, team: TeamId, uuid: &DeploymentId) -> Result<Deployment> {
        let found = self.first(select!("WHERE a.team_id = $1 AND d.uuid = $2"), &[&team, uuid]).await?;
        found.ok_or(Error::NotFound("Deployment"))
    }

    /// The team's deployments that serve or have not ended, oldest first.
    pub async fn current_deployments(&mut self, team: TeamId) -> Result<Vec<Deployment>> {
        let sql = select!(
            "WHERE a.team_id = $1 AND d.uuid IN (
                 SELECT uuid FROM deployments WHERE finished_at IS NULL
                 UNION SELECT serving_uuid FROM applications WHERE team_id = $1)
             ORDER BY d.id"
        );
        self.all(sql, &[&team]).await
    }

    pub async fn serving(&mut self, app: &Application) -> Result<Option<Deployment>> {
        self.first(select!("WHERE d.uuid = $1"), &[&app.serving_uuid]).await
    }

    /// Oldest first.
    pub async fn unfinished_of(&mut self, app: &Application) -> Result<Vec<Deployment>> {
        self.all(select!("WHERE a.uuid = $1 AND d.finished_at IS NULL ORDER BY d.id"), &[&app.uuid]).await
    }

    /// How many the application has, and a page of them, newest first.
    pub async fn history(
        &mut self,
        app: &Application,
        skip: i64,
        take: i64,
    ) -> Result<(i64, Vec<Deployment>)> {
        let count = self
            .number("SELECT COUNT(*) AS n FROM deployments WHERE application_uuid = $1", &[&app.uuid])
            .await?;
        let sql = select!("WHERE d.application_uuid = $1 ORDER BY d.id DESC LIMIT $2 OFFSET $3");
        Ok((count, self.all(sql, &[&app.uuid, &take, &skip]).await?))
    }

    pub async fn log_lines(&mut self, deployment: &Deployment, after: i64) -> Result<Vec<LogLine>> {
        let sql = "SELECT * FROM deployment_logs WHERE deployment_uuid = $1 AND seq > $2 ORDER BY seq";
        self.all(sql, &[&deployment.uuid, &after]).await
    }
}
