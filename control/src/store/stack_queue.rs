//! Deploying a stack is queueing a deployment for each service that differs from what runs, in one
//! transaction, with each waiting for those that it depends on.

use std::collections::BTreeMap;

use super::{
    Application, Cause, Deployment, Stack, Tx,
    revisions::{Content, Revision},
};
use crate::{
    compose::Service,
    error::{Error, Result},
    ids::{AppId, DeploymentId, ReleaseId},
    model::{AppSecrets, Origin, ReleaseEnv, Source, Spec, StackSource},
    types::{Kind, State},
};

/// Which services are given new containers.
#[derive(Clone, Copy, PartialEq)]
pub enum Renewal {
    Changed,
    /// With the images that they have.
    All,
    /// With their tags read, and their sources built, afresh.
    Latest,
}

/// What was done for one service.
pub struct Rollout {
    pub service: String,
    pub app: AppId,
    /// Absent if it stays as it is.
    pub deployment: Option<DeploymentId>,
}

impl Tx {
    /// Gives the stack these services and no others, and deploys nothing. A service that goes leaves its volumes.
    pub async fn set_services(&mut self, stack: &Stack, services: &[Service]) -> Result<Vec<Application>> {
        let mut known = self.services_of(stack).await?;
        for gone in known.extract_if(.., |app| services.iter().all(|it| it.label != app.service)) {
            self.judge_revisions(stack, &gone.uuid).await?;
            self.delete_application(&gone).await?;
        }
        let mut apps = Vec::new();
        for Service { label, spec, env, .. } in services {
            let mut app = match known.iter().find(|app| app.service == *label) {
                Some(app) => app.clone(),
                None => {
                    let made = self
                        .create_application(
                            stack.team_id,
                            &stack.own_environment_uuid,
                            &format!("new {label}"),
                            spec,
                        )
                        .await?;
                    let sql = "UPDATE applications SET stack_uuid = $1, service = $2 WHERE uuid = $3";
                    self.run(sql, &[&stack.uuid, label, &made.uuid]).await?;
                    self.application(stack.team_id, &made.uuid).await?
                }
            };
            (app.name, app.spec) = (stack.name_of_service(label), spec.clone());
            self.update_application(&app).await?;
            self.set_stacked_env(&app, env.clone()).await?;
            match spec.source.build().map(|build| &build.origin) {
                Some(Origin::Upload(upload)) if !self.has_upload(stack.team_id, upload).await? => {}
                Some(Origin::Upload(upload)) => self.use_upload(&app, Some(upload)).await?,
                _ => self.use_upload(&app, None).await?,
            }
            apps.push(self.application(stack.team_id, &app.uuid).await?);
        }
        Ok(apps)
    }

    pub(super) async fn set_stacked_env(&mut self, app: &Application, env: ReleaseEnv) -> Result<()> {
        let secrets = AppSecrets { of_stack: Some(env), ..self.secrets(app)? };
        self.set_secrets(app, &secrets).await
    }

    pub async fn deploy_stack(
        &mut self,
        stack: &Stack,
        source: StackSource,
        services: Vec<Service>,
        renewal: Renewal,
    ) -> Result<Vec<Rollout>> {
        let present = self.stack_revision(stack, stack.revision).await?;
        let (mut previous, mut is_same) = (None, false);
        if let Some(present) = &present {
            let (has_served, before) = (self.has_served(present).await?, self.content(present)?.services);
            previous = if has_served { Some(present.number) } else { present.previous };
            is_same = has_served
                && before.len() == services.len()
                && before.iter().zip(&services).all(|(a, b)| is_alike(a, b));
        }
        let (mut rollouts, mut releases) = (Vec::<Rollout>::new(), BTreeMap::new());
        for (app, service) in self.set_services(stack, &services).await?.iter().zip(&services) {
            let is_replaced =
                |name: &str| rollouts.iter().any(|it| it.service == name && it.deployment.is_some());
            let must_follow = service.after.iter().any(|it| it.restarts && is_replaced(&it.service));
            let deployment = self
                .renew_service(
                    app,
                    service,
                    if renewal == Renewal::Changed && must_follow { Renewal::All } else { renewal },
                )
                .await?;
            releases.extend(self.destined(app).await?.map(|it| (service.name.clone(), it.release_uuid)));
            rollouts.push(Rollout { service: service.name.clone(), app: app.uuid.clone(), deployment });
        }
        self.set_waits(&services, &rollouts, false).await?;
        let has_same_releases = present.is_some_and(|it| it.releases == releases);
        if !has_same_releases && (!is_same || renewal == Renewal::Latest)
            || !is_same && previous == stack.revision
        {
            self.add_revision(stack, previous, &Content { source, services }, &releases).await?;
        }
        Ok(rollouts)
    }

    /// With no number, the last one before the present that served whole.
    pub async fn revision_to_return_to(&mut self, stack: &Stack, number: Option<i64>) -> Result<Revision> {
        let previous = self.stack_revision(stack, stack.revision).await?.and_then(|present| present.previous);
        let number = number
            .or(previous)
            .ok_or_else(|| Error::Refused(format!("{} has no previous revision.", stack.name)))?;
        let revision = self.stack_revision(stack, Some(number)).await?.ok_or(Error::NotFound("Revision"))?;
        match self.has_served(&revision).await? {
            true => Ok(revision),
            false => Err(Error::Refused(format!("Revision {number} has never run whole."))),
        }
    }

    /// Its files become the saved ones again. The saved variables stay, as an application's do.
    pub async fn roll_back_stack(&mut self, stack: &mut Stack, revision: &Revision) -> Result<Vec<Rollout>> {
        let (Content { source, mut services }, mut rollouts) = (self.content(revision)?, Vec::new());
        // Its volumes may have moved since.
        services.iter_mut().for_each(|service| service.spec.server = stack.server_uuid.clone());
        self.update_stack(stack, &source).await?;
        for (app, service) in self.set_services(stack, &services).await?.iter().zip(&services) {
            let deployment = match self.release(revision.releases.get(&service.name)).await? {
                Some(release) if !self.runs_like(app, service, &release.uuid).await? => {
                    Some(self.enqueue(app, Kind::Rollback, &release.uuid, &service.spec).await?)
                }
                // It is as it should be, or else it was removed since, with its releases.
                _ => self.renew_service(app, service, Renewal::Changed).await?,
            };
            rollouts.push(Rollout { service: service.name.clone(), app: app.uuid.clone(), deployment });
        }
        self.set_waits(&services, &rollouts, false).await?;
        self.set_revision(stack, revision.number).await.map(|()| rollouts)
    }

    /// Each service stops before those that it depends on.
    pub async fn stop_stack(&mut self, stack: &Stack) -> Result<Vec<Rollout>> {
        let present = self.stack_revision(stack, stack.revision).await?;
        let services =
            present.map(|it| self.content(&it)).transpose()?.map(|it| it.services).unwrap_or_default();
        let mut rollouts = Vec::new();
        for app in self.services_of(stack).await?.into_iter().rev() {
            let service = services
                .iter()
                .find(|it| it.label == app.service)
                .map_or(app.service.to_string(), |it| it.name.clone());
            rollouts.push(Rollout { service, deployment: self.queue_stop(&app).await?, app: app.uuid });
        }
        self.set_waits(&services, &rollouts, true).await.map(|()| rollouts)
    }

    /// What serves once the queue is empty, if all goes well.
    async fn destined(&mut self, app: &Application) -> Result<Option<Deployment>> {
        match self.coming(app).await? {
            Some(coming) => Ok(Some(coming).filter(|it| it.kind != Kind::Stop)),
            None => self.serving(app).await,
        }
    }

    async fn runs_as(&mut self, destined: &Deployment, service: &Service) -> Result<bool> {
        let is_same = essence(&destined.spec.with_scale(&service.spec.scale)) == essence(&service.spec);
        Ok(is_same && self.release_env(&destined.release_uuid).await?.gives_the_same(&service.env))
    }

    async fn runs_like(&mut self, app: &Application, service: &Service, release: &ReleaseId) -> Result<bool> {
        let (Some(destined), Some(release)) = (self.destined(app).await?, self.release(Some(release)).await?)
        else {
            return Ok(false);
        };
        Ok(destined.artifact.digest == release.artifact.digest && self.runs_as(&destined, service).await?)
    }

    async fn renew_service(
        &mut self,
        app: &Application,
        service: &Service,
        renewal: Renewal,
    ) -> Result<Option<DeploymentId>> {
        let (destined, spec) = (self.destined(app).await?, &service.spec);
        if let Some(destined) = destined.as_ref().filter(|_| renewal == Renewal::Changed)
            && self.runs_as(destined, service).await?
        {
            if destined.spec.scale != spec.scale {
                return self.queue_scale(app).await;
            }
            return Ok(Some(destined.uuid.clone())
                .filter(|_| !destined.state.is_final() && destined.kind != Kind::Heal));
        }
        // A change of settings must not move a database to whatever its tag means by now.
        let last = destined.as_ref().map(|it| &it.release_uuid).or(app.release_uuid.as_ref());
        if let Some(last) =
            self.release(last).await?.filter(|it| it.artifact.digest.is_some() && renewal != Renewal::Latest)
            && origin(&last.spec) == origin(spec)
            && self.release_env(&last.uuid).await?.for_build == service.env.for_build
        {
            let kind = match destined {
                None => Kind::Start,
                Some(_) if renewal == Renewal::All => Kind::Restart,
                Some(_) => Kind::Deploy,
            };
            return self.queue_frozen(app, kind, spec, Some(&last.artifact)).await.map(Some);
        }
        if let Some(Origin::Upload(upload)) = spec.source.build().map(|build| &build.origin)
            && !self.has_upload(app.team_id, upload).await?
        {
            return Err(Error::Refused(format!(
                "The folder that {} is built from is not stored; upload it again.",
                service.name
            )));
        }
        self.queue_deploy(app, Cause::default()).await.map(Some)
    }

    /// What was asked of those that have yet to begin no longer holds, so no two can wait for each other.
    async fn set_waits(
        &mut self,
        services: &[Service],
        rollouts: &[Rollout],
        is_reversed: bool,
    ) -> Result<()> {
        let of = |name: &str| rollouts.iter().find(|it| it.service == name)?.deployment.as_ref();
        for deployment in rollouts.iter().filter_map(|it| it.deployment.as_ref()) {
            self.run("DELETE FROM deployment_waits WHERE deployment_uuid = $1", &[deployment]).await?;
        }
        for service in services {
            for dependency in &service.after {
                let Some((own, other)) = of(&service.name).zip(of(&dependency.service)) else { continue };
                let (later, first) = if is_reversed { (other, own) } else { (own, other) };
                let sql = "INSERT INTO deployment_waits (deployment_uuid, awaited_uuid, is_required) VALUES ($1, $2, $3)";
                self.run(sql, &[later, first, &(dependency.is_required && !is_reversed)]).await?;
                if !is_reversed && self.state_of(later).await? == Some(State::Pending) {
                    self.log(later, false, &format!("Waiting for {}", dependency.service)).await?;
                }
            }
        }
        Ok(())
    }
}

/// Without which upload it is built from, since its digest says what is in that.
fn essence(spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    if let Source::Build(build) = &mut spec.source
        && matches!(build.origin, Origin::Upload(_))
    {
        build.origin = Origin::Nothing;
    }
    spec
}

/// All that its image depends on.
fn origin(spec: &Spec) -> impl PartialEq + use<> {
    let Spec { source, architecture, stacked, .. } = essence(spec);
    (source, architecture, stacked.map(|it| it.context_digest))
}

fn is_alike(one: &Service, other: &Service) -> bool {
    (&one.name, essence(&one.spec)) == (&other.name, essence(&other.spec))
        && one.env.gives_the_same(&other.env)
}
