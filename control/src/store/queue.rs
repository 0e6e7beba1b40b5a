//! An application's queue: at most one deployment under way, and one that waits behind it.

use super::{Application, Artifact, Deployment, Release, Transition, Tx, sql::json};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{DeploymentId, ReleaseId},
    model::Spec,
    types::{Kind, State},
};

/// The release that a rollback is to.
pub enum Target {
    Previous,
    /// Its number or uuid.
    Release(String),
    /// The start of its commit's id, or its image's tag or digest.
    Version(String),
}

/// How a deployment was asked for.
#[derive(Clone, Copy, Default)]
pub struct Cause {
    pub is_webhook: bool,
    /// Its build is to use no cache.
    pub is_forced: bool,
}

impl Tx {
    /// Deploys the application as it is saved, and reads its image's tag or its branch afresh.
    pub async fn queue_deploy(&mut self, app: &Application, cause: Cause) -> Result<DeploymentId> {
        let uuid = self.queue_frozen(app, Kind::Deploy, &app.spec, None).await?;
        let sql = "UPDATE deployments SET is_webhook = $1, is_forced = is_forced | $2 WHERE uuid = $3";
        self.run(sql, &[&cause.is_webhook, &cause.is_forced, &uuid]).await?;
        Ok(uuid)
    }

    /// Deploys the saved settings and variables with the very image that runs, or is about to.
    pub async fn queue_restart(&mut self, app: &Application) -> Result<DeploymentId> {
        let coming = self.coming(app).await?.filter(|coming| coming.kind.replaces_containers());
        let release = coming.map(|coming| coming.release_uuid).or(app.release_uuid.clone());
        match self.release(release.as_ref()).await? {
            Some(Release { spec, artifact, .. }) if artifact.digest.is_some() => {
                let spec = Spec { source: spec.source, ..app.spec.clone() };
                self.queue_frozen(app, Kind::Restart, &spec, Some(&artifact)).await
            }
            _ => self.queue_deploy(app, Cause::default()).await,
        }
    }

    /// A stopped application comes back with the image that it had, unless it was given another source.
    pub async fn queue_start(&mut self, app: &Application, cause: Cause) -> Result<DeploymentId> {
        // A repeat of this request must not replace it with one that reads the tag.
        let is_starting = self.coming(app).await?.is_some_and(|coming| coming.kind == Kind::Start);
        let is_stopped = is_starting || !self.is_to_run(app).await?;
        match self.release(app.release_uuid.as_ref()).await? {
            Some(last) if is_stopped && !cause.is_forced && last.spec.source == app.spec.source => {
                self.queue_frozen(app, Kind::Start, &app.spec, Some(&last.artifact)).await
            }
            _ => self.queue_deploy(app, cause).await,
        }
    }

    /// Deploys an earlier release as it was, but for the number of replicas. Its settings also become the
    /// saved ones, so that the next deployment does not bring back by accident what was rolled back.
    pub async fn queue_rollback(&mut self, mut app: Application, target: &Target) -> Result<DeploymentId> {
        let coming = self.coming(&app).await?.filter(|coming| coming.kind.replaces_containers());
        let release = self.rollback_target(&app, target).await?;
        match coming {
            Some(same) if (same.kind, &same.release_uuid) == (Kind::Rollback, &release.uuid) => {
                return Ok(same.uuid);
            }
            Some(other) if matches!(target, Target::Previous) => {
                return Err(Error::Refused(format!(
                    "Release {} is being deployed, so it is unclear which is the previous one. Cancel that \
                     deployment, or name a release.",
                    other.number
                )));
            }
            _ => {}
        }
        let spec = release.spec.with_scale(&app.spec.scale);
        // How to build is about the next commit, and an earlier upload is gone.
        let is_built = app.spec.source.build().or(spec.source.build()).is_some();
        app.spec =
            Spec { source: if is_built { app.spec.source } else { spec.source.clone() }, ..spec.clone() };
        self.update_application(&app).await?;
        if app.stack_uuid.is_some() {
            let env = self.release_env(&release.uuid).await?;
            self.set_stacked_env(&app, env).await?;
        }
        self.enqueue(&app, Kind::Rollback, &release.uuid, &spec).await
    }

    /// Brings whichever release serves to the saved number of replicas. `None` if none is going to serve.
    pub async fn queue_scale(&mut self, app: &Application) -> Result<Option<DeploymentId>> {
        if !self.is_to_run(app).await? {
            return Ok(None);
        }
        let base = match self.coming(app).await? {
            Some(coming) => Some(coming),
            None => self.serving(app).await?,
        };
        let Some(base) = base else { return Ok(None) };
        // One that waits is replaced by its like, so that its release is not lost.
        let kind =
            if base.state == State::Pending && base.kind != Kind::Heal { base.kind } else { Kind::Scale };
        let spec = base.spec.with_scale(&app.spec.scale);
        if base.state == State::Pending && spec == base.spec {
            return Ok(Some(base.uuid));
        }
        self.enqueue(app, kind, &base.release_uuid, &spec).await.map(Some)
    }

    /// Whether it serves, and no other deployment of its application is under way or waiting.
    pub async fn is_settled(&mut self, serving: &Deployment) -> Result<bool> {
        let sql = "SELECT COUNT(*) AS n FROM applications a WHERE a.serving_uuid = $1 AND NOT EXISTS (
            SELECT 1 FROM deployments d WHERE d.application_uuid = a.uuid AND d.finished_at IS NULL)";
        Ok(self.number(sql, &[&serving.uuid]).await? == 1)
    }

    /// Has a settled deployment brought back to its number of replicas. It never displaces what a user asked for.
    pub async fn queue_heal(&mut self, serving: &Deployment, why: &str) -> Result<()> {
        if self.is_settled(serving).await? {
            let app = self.any_application(&serving.application_uuid).await?;
            let uuid = self.enqueue(&app, Kind::Heal, &serving.release_uuid, &serving.spec).await?;
            self.log(&uuid, false, why).await?;
            self.record(&app.uuid, Some(&uuid), "heal.started", why).await?;
        }
        Ok(())
    }

    /// Ends what is under way, and queues the removal of what serves. `None` if nothing does.
    pub async fn queue_stop(&mut self, app: &Application) -> Result<Option<DeploymentId>> {
        if let Some(same) = self.coming(app).await?.filter(|coming| coming.kind == Kind::Stop) {
            return Ok(Some(same.uuid));
        }
        for deployment in self.unfinished_of(app).await? {
            if deployment.state < State::Rollback {
                // There is no point in bringing the earlier release back first.
                let next = if deployment.state < State::Creating { State::Cancelled } else { State::Cleanup };
                self.transition(&deployment, Transition::to(next).cancelling("the application was stopped"))
                    .await?;
            }
        }
        let Some(serving) = self.serving(app).await? else { return Ok(None) };
        self.enqueue(app, Kind::Stop, &serving.release_uuid, &serving.spec).await.map(Some)
    }

    pub async fn cancel(&mut self, deployment: &Deployment) -> Result<()> {
        if deployment.is_cancelled {
            return Ok(());
        }
        if deployment.state >= State::Rollback {
            let state = deployment.state.name();
            return Err(Error::Refused(format!("The deployment is at `{state}`, and too far on to cancel.")));
        }
        self.transition(deployment, Transition::abandon(deployment).cancelling("it was cancelled"))
            .await
            .map(drop)
    }

    /// Points a scaling or a healing whose turn has come at what serves by then.
    pub async fn rebase(&mut self, scaling: &Deployment) -> Result<()> {
        let Some(serving) = self.load_deployment(scaling.serving_uuid.as_ref()).await? else { return Ok(()) };
        let spec = json(&serving.spec.with_scale(&scaling.spec.scale));
        let sql = "UPDATE deployments SET release_uuid = $1, spec_json = $2, generation = $3 WHERE uuid = $4";
        self.run(sql, &[&serving.release_uuid, &spec, &serving.generation, &scaling.uuid]).await.map(drop)
    }

    /// The last in the queue that has not failed or been cancelled.
    pub(super) async fn coming(&mut self, app: &Application) -> Result<Option<Deployment>> {
        Ok(self.unfinished_of(app).await?.into_iter().rfind(|deployment| deployment.error.is_none()))
    }

    /// Whether something serves once the queue is empty, if all goes well.
    async fn is_to_run(&mut self, app: &Application) -> Result<bool> {
        Ok(self.coming(app).await?.map_or(app.serving_uuid.is_some(), |coming| coming.kind != Kind::Stop))
    }

    /// If the same release waits already, that is the answer. One that has begun does not count: it may
    /// have read the tag before the push that this request follows.
    pub(super) async fn queue_frozen(
        &mut self,
        app: &Application,
        kind: Kind,
        spec: &Spec,
        artifact: Option<&Artifact>,
    ) -> Result<DeploymentId> {
        let env = self.resolve_variables(app).await?;
        if let Some(last) = self.coming(app).await?
            && (last.kind, last.state, &last.spec) == (kind, State::Pending, spec)
            && last.artifact.digest.as_ref() == artifact.and_then(|it| it.digest.as_ref())
            && self.release_env(&last.release_uuid).await? == env
        {
            return Ok(last.uuid);
        }
        let release = self.create_release(app, spec, &env, artifact).await?;
        self.enqueue(app, kind, &release, spec).await
    }

    pub(super) async fn enqueue(
        &mut self,
        app: &Application,
        kind: Kind,
        release: &ReleaseId,
        spec: &Spec,
    ) -> Result<DeploymentId> {
        let (uuid, id) = (DeploymentId::generate(), self.next_id().await?);
        let (mut behind, others) = (String::new(), self.unfinished_of(app).await?);
        self.run(
            "INSERT INTO deployments (uuid, id, application_uuid, release_uuid, kind, spec_json, generation, state, batch,
                                      is_cancelled, deadline_at, plan_json, is_exposed, is_webhook, is_forced, created_at, updated_at,
                                      traceparent)
             VALUES ($1, $2, $3, $4, $5, $6, $2, $7, 0, 0, 0, '[]', 0, 0, 0, $8, $8, $9)",
            &[&uuid, &id, &app.uuid, release, &kind, &json(spec), &State::Pending, &Timestamp::now(), &coolmesh_ops::trace::current()],
        )
        .await?;
        for other in others {
            if other.state == State::Pending {
                let cause = format!("it was replaced by the newer deployment {uuid}");
                self.transition(&other, Transition::to(State::Cancelled).cancelling(cause)).await?;
            } else {
                behind = format!(", behind release {}", other.number);
            }
        }
        self.claim_domains(&app.uuid).await?;
        let number = self.number("SELECT number AS n FROM releases WHERE uuid = $1", &[release]).await?;
        let what = match kind {
            Kind::Deploy | Kind::Start => format!("release {number}, {}", spec.source),
            Kind::Restart => format!("a restart, as release {number}"),
            Kind::Rollback => format!("a rollback to release {number}, {}", spec.source),
            Kind::Scale => format!("scaling to {}", spec.scale),
            Kind::Heal => format!("the replacement of replicas of release {number}"),
            Kind::Stop => format!("the stop of release {number}"),
        };
        let line = format!("Queued {what}{behind}");
        self.log(&uuid, false, &line).await?;
        self.record(&app.uuid, Some(&uuid), "deployment.queued", &line).await?;
        Ok(uuid)
    }

    /// Only a release that has served is one to go back to, and such a one has its digest.
    async fn rollback_target(&mut self, app: &Application, target: &Target) -> Result<Release> {
        let found = match target {
            Target::Previous => {
                let present = self.release(app.release_uuid.as_ref()).await?;
                let previous =
                    self.release(present.and_then(|present| present.previous_uuid).as_ref()).await?;
                previous.ok_or_else(|| Error::Refused(format!("{} has no previous release.", app.name)))?
            }
            Target::Release(name) => {
                self.release_named(app, name).await?.ok_or(Error::NotFound("Release"))?
            }
            Target::Version(version) => {
                let mut releases = self.releases(app, 0, i64::MAX).await?;
                let is_commit = |it: &Artifact| {
                    it.commit_id.is_some() && version.len() >= 7 && it.version().starts_with(version)
                };
                releases.retain(|Release { artifact: it, .. }| {
                    is_commit(it) || it.version() == version || it.digest.as_ref() == Some(version)
                });
                // A tag that has moved names several. Going back to the one that serves would change nothing.
                let rank =
                    |it: &Release| (it.served_at.is_none(), app.release_uuid.as_ref() == Some(&it.uuid));
                releases.into_iter().min_by_key(rank).ok_or(Error::NotFound("Release"))?
            }
        };
        match found.served_at {
            Some(_) => Ok(found),
            None => Err(Error::Refused(format!("Release {} has never served.", found.number))),
        }
    }
}
