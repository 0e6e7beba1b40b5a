//! What can be asked of an application. Each is a deployment in its queue.

use axum::Json;

use super::{
    applications::about,
    configuration,
    fields::{Fields, required},
    gate::{Call, Change},
    types::{DeploymentId, Deployments, Queued},
};
use crate::{
    error::{Error, Result},
    store::{Application, Cause, Target},
};

const MAX_PER_REQUEST: usize = 100;

pub async fn deploy(call: Call, mut fields: Fields) -> Result<Json<Deployments>> {
    let (list, cause) = (fields.parsed::<String>("uuid"), cause(&mut fields));
    let [pr, alias] =
        ["pr", "pull_request_id"].map(|name| fields.number(name, 0..=u32::MAX).filter(|it| *it > 0));
    fields.finish()?;
    let list = required("uuid", list)?;
    let uuids: Vec<_> = list.split(',').map(str::trim).filter(|uuid| !uuid.is_empty()).collect();
    if !(1..=MAX_PER_REQUEST).contains(&uuids.len()) {
        return Err(Error::invalid("uuid", format!("give 1 to {MAX_PER_REQUEST} applications")));
    }
    let (mut change, mut deployments, mut last) = (call.write().await?, Vec::new(), None);
    for uuid in uuids {
        if let Some(stack) = change.stack_by_uuid(uuid).await?.filter(|_| pr.or(alias).is_none()) {
            let (about, queued) = super::stacks::redeploy(&mut change, &stack).await?;
            if let Some(earlier) = last.replace(about) {
                change.note(earlier).await?;
            }
            deployments.extend(queued);
            continue;
        }
        let mut app = change.application(uuid).await?;
        if let Some(number) = pr.or(alias) {
            app = change.preview(&app, number.into()).await?.ok_or(Error::NotFound("Preview"))?;
        }
        let deployment = change.queue_deploy(&app, cause).await?;
        if let Some(earlier) = last.replace(about(&app).noting("deployment_uuid", &deployment)) {
            change.note(earlier).await?;
        }
        deployments.push(queued(&app, Some(deployment)));
    }
    change.commit(required("uuid", last)?).await?;
    Ok(Json(Deployments { deployments }))
}

pub async fn start(call: Call, mut fields: Fields) -> Result<Json<Queued>> {
    let ((mut change, app), cause) = (begin(&call).await?, cause(&mut fields));
    fields.finish()?;
    let deployment = change.queue_start(&app, cause).await?;
    commit(change, &app, Some(deployment)).await
}

pub async fn restart(call: Call, _: Fields) -> Result<Json<Queued>> {
    let (mut change, app) = begin(&call).await?;
    let deployment = change.queue_restart(&app).await?;
    commit(change, &app, Some(deployment)).await
}

pub async fn stop(call: Call, mut fields: Fields) -> Result<Json<Queued>> {
    // Images are collected when a disk needs the room.
    fields.flag("docker_cleanup");
    fields.finish()?;
    let (mut change, app) = begin(&call).await?;
    let deployment = change.queue_stop(&app).await?;
    commit(change, &app, deployment).await
}

pub async fn rollback(call: Call, mut fields: Fields) -> Result<Json<Queued>> {
    let (mut change, app) = begin(&call).await?;
    let (release, version) =
        (fields.parsed("release").map(Target::Release), fields.parsed("commit").map(Target::Version));
    if release.is_some() && version.is_some() {
        fields.refuse("release", "give this or commit, not both");
    }
    fields.finish()?;
    let deployment =
        change.queue_rollback(app.clone(), &release.or(version).unwrap_or(Target::Previous)).await?;
    commit(change, &app, Some(deployment)).await
}

pub async fn scale(call: Call, mut fields: Fields) -> Result<Json<Queued>> {
    let ((mut change, mut app), scale) = (begin(&call).await?, configuration::scale(&mut fields));
    fields.finish()?;
    app.require_own_settings()?;
    let before = std::mem::replace(&mut app.spec.scale, required("replicas", scale)?);
    let [before, after] =
        [&before, &app.spec.scale].map(|scale| serde_json::json!({"replicas": scale.to_string()}));
    change.update_application(&app).await?;
    let deployment = change.queue_scale(&app).await?;
    change.commit(about(&app).changed(&before, &after).noting("deployment_uuid", &deployment)).await?;
    Ok(Json(queued(&app, deployment)))
}

fn cause(fields: &mut Fields) -> Cause {
    // It jumps Coolify's queue. Here nothing waits but for the same application.
    fields.ignore(&["instant_deploy"]);
    Cause { is_forced: fields.flag("force").unwrap_or(false), ..Cause::default() }
}

async fn begin(call: &Call) -> Result<(Change, Application)> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    Ok((change, app))
}

async fn commit(change: Change, app: &Application, deployment: Option<DeploymentId>) -> Result<Json<Queued>> {
    change
        .commit(about(app).noting("deployment_uuid", &deployment))
        .await
        .map(|()| Json(queued(app, deployment)))
}

fn queued(app: &Application, deployment_uuid: Option<DeploymentId>) -> Queued {
    let what = if deployment_uuid.is_some() { "deployment queued" } else { "is not running" };
    Queued {
        message: format!("Application {} {what}.", app.name),
        resource_uuid: app.uuid.clone(),
        deployment_uuid,
    }
}
