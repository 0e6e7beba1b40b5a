//! What services and databases have in common: both are stacks, and are read, deployed and deleted alike.

pub mod databases;
mod deploying;
pub mod links;
pub mod services;
pub mod templates;

use axum::Json;

use self::deploying::Prepared;
use super::{
    applications,
    fields::Fields,
    gate::{Call, Change, List, Rows},
    message,
    types::{self, Message, Queued, Revision, ServiceDeployment, StackChanged},
};
use crate::{
    error::{Error, Result},
    model::{About, Life},
    store::{Application, Renewal, Rollout, Stack},
};

pub fn about(stack: &Stack) -> About {
    About::new(if stack.engine.is_some() { "database" } else { "service" }, &stack.uuid, &stack.name)
}

/// It deploys what has changed, and whatever is stopped.
pub async fn start(call: Call, _: Fields) -> Result<Json<StackChanged>> {
    deploy(call, Renewal::Changed).await
}

pub async fn restart(call: Call, mut fields: Fields) -> Result<Json<StackChanged>> {
    let renewal = if fields.flag("latest") == Some(true) { Renewal::Latest } else { Renewal::All };
    fields.finish()?;
    deploy(call, renewal).await
}

async fn deploy(call: Call, renewal: Renewal) -> Result<Json<StackChanged>> {
    let mut change = call.write().await?;
    let stack = change.stack().await?;
    let source = change.source(&stack)?;
    let answer =
        Prepared::new(&mut change, &stack, source).await?.deploy(&mut change, &stack, renewal).await?;
    commit(change, about(&stack), answer).await.map(Json)
}

/// For `/deploy`, which a pipeline calls once it has pushed an image. A database keeps the one that it has.
pub async fn redeploy(rows: &mut Rows, stack: &Stack) -> Result<(About, Vec<Queued>)> {
    let (source, renewal) =
        (rows.source(stack)?, if stack.engine.is_some() { Renewal::Changed } else { Renewal::Latest });
    let StackChanged { message, deployments, .. } =
        Prepared::new(rows, stack, source).await?.deploy(rows, stack, renewal).await?;
    let queued = |it: ServiceDeployment| Queued {
        message: message.clone(),
        resource_uuid: it.resource_uuid,
        deployment_uuid: it.deployment_uuid,
    };
    Ok((about(stack), deployments.into_iter().map(queued).collect()))
}

pub async fn stop(call: Call, mut fields: Fields) -> Result<Json<StackChanged>> {
    let mut change = call.write().await?;
    let stack = change.stack().await?;
    fields.flag("docker_cleanup");
    fields.finish()?;
    let rollouts = change.stop_stack(&stack).await?;
    commit(change, about(&stack), changed(&stack, "is stopping", rollouts)).await.map(Json)
}

pub async fn rollback(call: Call, mut fields: Fields) -> Result<Json<StackChanged>> {
    let mut change = call.write().await?;
    let (mut stack, number) = (change.stack().await?, fields.serial("revision"));
    fields.finish()?;
    let revision = change.revision_to_return_to(&stack, number).await?;
    let services = change.content(&revision)?.services;
    deploying::require_rights(&mut change, &stack, &services, false).await?;
    let rollouts = change.roll_back_stack(&mut stack, &revision).await?;
    let answer = changed(&stack, &format!("is going back to revision {}", revision.number), rollouts);
    commit(change, about(&stack).noting("revision", revision.number), answer).await.map(Json)
}

pub async fn revisions(call: Call, fields: Fields) -> Result<List<Revision>> {
    let mut rows = call.read().await?;
    let (stack, mut all) = (rows.stack().await?, Vec::new());
    for revision in rows.revisions(&stack).await? {
        all.push(Revision {
            number: revision.number,
            is_current: stack.revision == Some(revision.number),
            has_served: rows.has_served(&revision).await?,
            created_at: revision.created_at.rfc3339(),
            services: revision.releases.into_keys().collect(),
        });
    }
    fields.slice(all)
}

pub async fn delete(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let (stack, with_volumes) = (change.stack().await?, fields.flag("delete_volumes").unwrap_or(false));
    fields.ignore(&["delete_configurations", "delete_connected_networks", "docker_cleanup"]);
    fields.finish()?;
    let linked = links::names(&mut change, &stack).await?;
    if !linked.is_empty() {
        return Err(Error::Refused(format!(
            "{} is linked to {}; unlink it first.",
            stack.name,
            linked.join(", ")
        )));
    }
    change.delete_stack(&stack, with_volumes).await?;
    change.commit(about(&stack).noting_if(with_volumes, "volumes", "deleted")).await?;
    Ok(message("Deletion request queued."))
}

/// The service of this name in the stack that the path names, or else its only one.
pub async fn service(rows: &mut Rows, name: Option<String>) -> Result<Application> {
    let stack = rows.stack().await?;
    let mut apps = rows.services_of(&stack).await?;
    apps.retain(|app| name.as_ref().is_none_or(|name| app.service.as_str().eq_ignore_ascii_case(name)));
    match apps.pop() {
        Some(only) if apps.is_empty() => Ok(only),
        Some(_) => Err(Error::invalid("sub_service_name", "it is required, as there are several")),
        None => Err(Error::Refused("No such service has been deployed.".into())),
    }
}

fn changed(stack: &Stack, what: &str, rollouts: Vec<Rollout>) -> StackChanged {
    let deployment = |it: Rollout| ServiceDeployment {
        name: it.service,
        resource_uuid: it.app,
        deployment_uuid: it.deployment,
    };
    StackChanged {
        message: format!("{} {what}.", stack.name),
        uuid: stack.uuid.clone(),
        domains: Vec::new(),
        missing: Vec::new(),
        notes: Vec::new(),
        deployments: rollouts.into_iter().map(deployment).collect(),
    }
}

async fn commit(change: Change, about: About, answer: StackChanged) -> Result<StackChanged> {
    let queued = answer.deployments.iter().filter_map(|it| Some((&it.name, it.deployment_uuid.as_ref()?)));
    let about =
        queued.fold(about, |about, (name, uuid)| about.noting(format_args!("deployment_uuid.{name}"), uuid));
    change.commit(about).await.map(|()| answer)
}

/// Whether a service counts for its stack's health.
pub fn counts(app: &Application) -> bool {
    app.spec.stacked.as_ref().is_some_and(|it| !it.is_excluded_from_health && it.life == Life::Lasting)
}

/// From the status of each service that [`counts`], or of all if none does.
pub fn status<'a>(services: &[(bool, &'a str)]) -> &'a str {
    let has_counted = services.iter().any(|(counts, _)| *counts);
    let statuses =
        Vec::from_iter(services.iter().filter(|(counts, _)| *counts == has_counted).map(|it| it.1));
    match statuses[..] {
        [] => "exited:unhealthy",
        [first, ..] if statuses.iter().all(|it| *it == first) => first,
        _ if statuses.iter().all(|it| it.starts_with("running")) => "running:unknown",
        _ if statuses.iter().all(|it| it.starts_with("running") || it.starts_with("starting")) => {
            "starting:unknown"
        }
        _ => "degraded:unhealthy",
    }
}

async fn render(rows: &mut Rows, stack: Stack) -> Result<types::Stack> {
    let apps = rows.services_of(&stack).await?;
    let counted = Vec::from_iter(apps.iter().map(counts));
    let applications = applications::render_all(rows, apps).await?;
    let status = status(&Vec::from_iter(counted.into_iter().zip(applications.iter().map(|it| &*it.status))));
    Ok(types::Stack {
        status: status.into(),
        id: stack.id,
        uuid: stack.uuid,
        name: stack.name,
        description: stack.description,
        environment_id: stack.environment_id,
        environment_uuid: stack.environment_uuid,
        server_uuid: stack.server_uuid,
        namespace: stack.namespace,
        revision: stack.revision,
        applications,
        created_at: stack.created_at.rfc3339(),
        updated_at: stack.updated_at.rfc3339(),
    })
}

/// The fields that a service and a database share.
async fn read_common(rows: &mut Rows, fields: &mut Fields, stack: &mut Stack) -> Result<()> {
    super::fields::set(&mut stack.description, fields.description());
    let server = super::saving::server(rows, &stack.cluster_uuid, fields).await?;
    super::fields::set(&mut stack.server_uuid, server);
    Ok(())
}
