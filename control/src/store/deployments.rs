//! A deployment as it is stored, and what follows from its row.

use std::ops::RangeInclusive;

use coolmesh_schema::names::{HostId, Namespace, ServiceName};
use serde::Deserialize;

use super::{Application, Artifact, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, ClusterId, DeploymentId, ReleaseId, TeamId},
    model::{Batch, Hook, Placement, Script, Spec, Strategy, batches, container_name},
    types::{Kind, State},
};

/// A deployment, with its release and what it needs of its application.
#[derive(Clone, Deserialize)]
pub struct Deployment {
    pub uuid: DeploymentId,
    pub id: i64,
    pub kind: Kind,
    pub is_webhook: bool,
    pub is_forced: bool,
    /// Its release's, but for the number of replicas.
    pub spec: Spec,
    pub generation: i64,
    pub state: State,
    pub batch: usize,
    pub error: Option<String>,
    pub is_cancelled: bool,
    pub deadline_at: Timestamp,
    pub plan: Vec<Placement>,
    pub is_exposed: bool,
    pub replaced_uuid: Option<DeploymentId>,
    pub traceparent: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub finished_at: Option<Timestamp>,

    pub release_uuid: ReleaseId,
    pub number: i64,
    #[serde(flatten)]
    pub artifact: Artifact,

    pub team_id: TeamId,
    pub application_uuid: AppId,
    pub application_id: i64,
    pub application_name: String,
    pub service: ServiceName,
    pub namespace: Namespace,
    pub cluster_uuid: ClusterId,
    pub pull_request: Option<i64>,
    pub stack_uuid: Option<crate::ids::StackId>,
    pub serving_uuid: Option<DeploymentId>,
}

impl Deployment {
    pub fn is_serving(&self) -> bool {
        self.serving_uuid.as_ref() == Some(&self.uuid)
    }

    /// Its application's name, as far as that team may know it.
    pub fn name_for(&self, team: TeamId) -> &str {
        if team == self.team_id { &self.application_name } else { "another team's application" }
    }

    pub fn needs_build(&self) -> bool {
        self.spec.source.build().is_some() && self.artifact.digest.is_none()
    }

    /// Whether it has passed the point of no return.
    pub fn has_succeeded(&self) -> bool {
        self.state >= State::Cleanup && self.error.is_none()
    }

    /// The deployment that served when this one's turn came. Only this one can change that until it ends.
    pub fn earlier_uuid(&self) -> Option<&DeploymentId> {
        if self.has_succeeded() { self.replaced_uuid.as_ref() } else { self.serving_uuid.as_ref() }
    }

    pub fn batches(&self, earlier: Option<&Self>) -> Vec<Batch> {
        // Scaling replaces nothing that works, so there is nothing to pace.
        let strategy = if self.kind.keeps_containers() { Strategy::BlueGreen } else { self.spec.strategy };
        let clashes = earlier.is_some_and(|earlier| earlier.spec.clashes_with(&self.spec));
        batches(strategy, clashes, earlier.map_or(&[], |earlier| &earlier.plan), &self.plan)
    }

    /// The command, and the container that it runs in. Only a new image's deployment runs any: a restart or
    /// a rollback must not migrate a database again.
    pub fn hook(&self, hook: Hook) -> Option<(&Script, Placement)> {
        let script = self.spec.hook(hook).filter(|_| self.kind == Kind::Deploy)?;
        let container = container_name(&self.service, self.uuid.as_str(), hook.name());
        Some((script, Placement { host: self.plan.first()?.host.clone(), container }))
    }

    pub fn hook_containers(&self) -> impl Iterator<Item = Placement> {
        let hooks = [Hook::Pre, Hook::Post].into_iter().filter(|_| !self.state.is_final());
        hooks.filter_map(|hook| Some(self.hook(hook)?.1))
    }

    pub fn runs_on(&self, host: &HostId) -> bool {
        self.plan.iter().any(|replica| replica.host == *host)
    }
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT d.*, r.number, r.image, r.digest, r.commit_id, r.architecture, r.builder_uuid,
                    a.team_id, a.id AS application_id, a.name AS application_name, a.pull_request, a.stack_uuid,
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
    pub async fn deployment(&mut self, team: TeamId, uuid: &DeploymentId) -> Result<Deployment> {
        let found = self.first(select!("WHERE a.team_id = $1 AND d.uuid = $2"), &[&team, uuid]).await?;
        found.ok_or(Error::NotFound("Deployment"))
    }

    /// Those that serve or have not ended, of the team's applications with an id in `ids`. Oldest first.
    pub async fn current_deployments(
        &mut self,
        team: TeamId,
        ids: RangeInclusive<i64>,
    ) -> Result<Vec<Deployment>> {
        let sql = select!(
            "WHERE d.uuid IN (
                 SELECT uuid FROM deployments WHERE finished_at IS NULL
                 UNION SELECT serving_uuid FROM applications WHERE team_id = $1 AND id BETWEEN $2 AND $3)
             AND a.team_id = $1 AND a.id BETWEEN $2 AND $3 ORDER BY d.id"
        );
        self.all(sql, &[&team, ids.start(), ids.end()]).await
    }

    pub async fn unfinished_deployments(&mut self, team: TeamId) -> Result<Vec<Deployment>> {
        self.all(select!("WHERE d.finished_at IS NULL AND a.team_id = $1 ORDER BY d.id"), &[&team]).await
    }

    pub async fn serving(&mut self, app: &Application) -> Result<Option<Deployment>> {
        self.first(select!("WHERE d.uuid = $1"), &[&app.serving_uuid]).await
    }

    /// The last of its application's that succeeded before it.
    pub async fn served_before(&mut self, deployment: &Deployment) -> Result<Option<Deployment>> {
        let sql = select!("WHERE a.uuid = $1 AND d.id < $2 AND d.state = $3 ORDER BY d.id DESC LIMIT 1");
        self.first(sql, &[&deployment.application_uuid, &deployment.id, &State::Running]).await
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
}
