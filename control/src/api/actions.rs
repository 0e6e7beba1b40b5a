//! What can be asked of an application. Each is a deployment in its queue.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    applications,
    caller::Deployer,
    configuration,
    fields::{Fields, required},
    types::{DeploymentId, Deployments, Queued},
};
use crate::{
    error::{Error, Result},
    serve::Context,
    store::{Application, Cause, Target, Tx},
};

const MAX_PER_REQUEST: usize = 100;

pub async fn deploy(
    State(context): State<Context>,
    caller: Deployer,
    mut fields: Fields,
) -> Result<Json<Deployments>> {
    let (list, cause) = (fields.parsed::<String>("uuid"), cause(&mut fields));
    let [pr, alias] =
        ["pr", "pull_request_id"].map(|name| fields.number(name, 0..=u32::MAX).filter(|it| *it > 0));
    fields.finish()?;
    let list = required("uuid", list)?;
    let uuids: Vec<_> = list.split(',').map(str::trim).filter(|uuid| !uuid.is_empty()).collect();
    if !(1..=MAX_PER_REQUEST).contains(&uuids.len()) {
        return Err(Error::invalid("uuid", format!("give 1 to {MAX_PER_REQUEST} applications")));
    }
    let (mut tx, mut deployments) = (context.store.write().await?, Vec::new());
    for uuid in uuids {
        let mut app = applications::find(&mut tx, caller.team, uuid).await?;
        if let Some(number) = pr.or(alias) {
            app = tx.preview(&app, number.into()).await?.ok_or(Error::NotFound("Preview"))?;
        }
        deployments.push(queued(&app, Some(tx.queue_deploy(&app, cause).await?)));
    }
    tx.commit().await?;
    Ok(Json(Deployments { deployments }))
}

pub async fn start(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
    mut fields: Fields,
) -> Result<Json<Queued>> {
    let ((mut tx, app), cause) = (begin(&context, &caller, &app).await?, cause(&mut fields));
    fields.finish()?;
    let deployment = tx.queue_start(&app, cause).await?;
    commit(tx, &app, Some(deployment)).await
}

pub async fn restart(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
) -> Result<Json<Queued>> {
    let (mut tx, app) = begin(&context, &caller, &app).await?;
    let deployment = tx.queue_restart(&app).await?;
    commit(tx, &app, Some(deployment)).await
}

pub async fn stop(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
) -> Result<Json<Queued>> {
    let (mut tx, app) = begin(&context, &caller, &app).await?;
    let deployment = tx.queue_stop(&app).await?;
    commit(tx, &app, deployment).await
}

pub async fn rollback(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
    mut fields: Fields,
) -> Result<Json<Queued>> {
    let (mut tx, app) = begin(&context, &caller, &app).await?;
    let (release, version) =
        (fields.parsed("release").map(Target::Release), fields.parsed("commit").map(Target::Version));
    if release.is_some() && version.is_some() {
        fields.refuse("release", "give this or commit, not both");
    }
    fields.finish()?;
    let deployment = tx.queue_rollback(app.clone(), &release.or(version).unwrap_or(Target::Previous)).await?;
    commit(tx, &app, Some(deployment)).await
}

pub async fn scale(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
    mut fields: Fields,
) -> Result<Json<Queued>> {
    let ((mut tx, mut app), scale) =
        (begin(&context, &caller, &app).await?, configuration::scale(&mut fields));
    fields.finish()?;
    app.spec.scale = required("replicas", scale)?;
    tx.update_application(&app).await?;
    let deployment = tx.queue_scale(&app).await?;
    commit(tx, &app, deployment).await
}

fn cause(fields: &mut Fields) -> Cause {
    // It jumps Coolify's queue. Here nothing waits but for the same application.
    fields.ignore(&["instant_deploy"]);
    Cause { is_forced: fields.flag("force").unwrap_or(false), ..Cause::default() }
}

async fn begin(context: &Context, caller: &Deployer, app: &str) -> Result<(Tx, Application)> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, app).await?;
    Ok((tx, app))
}

async fn commit(tx: Tx, app: &Application, deployment: Option<DeploymentId>) -> Result<Json<Queued>> {
    tx.commit().await.map(|()| Json(queued(app, deployment)))
}

fn queued(app: &Application, deployment_uuid: Option<DeploymentId>) -> Queued {
    let what = if deployment_uuid.is_some() { "deployment queued" } else { "is not running" };
    Queued {
        message: format!("Application {} {what}.", app.name),
        resource_uuid: app.uuid.clone(),
        deployment_uuid,
    }
}
