//! Starting, stopping and following deployments, and the releases that they leave.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, State},
};
use tokio::time::{Instant, timeout_at};

use super::{
    applications,
    caller::{Deployer, Reader},
    fields::{Fields, required},
    id, message,
    types::{self, Deployment, DeploymentPage, Deployments, LogEntry, Message, Queued, Release, TeamId},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    model::Domain,
    serve::Context,
    store::{self, Tx},
};

const MAX_WAIT_SECS: u32 = 60;
const MAX_PAGE: u32 = 100;
const MAX_PER_REQUEST: usize = 100;
/// These steer Coolify's builds and its queue. Here a tag is always looked up afresh, at once.
const HARMLESS: &[&str] = &["force", "instant_deploy"];

pub async fn deploy(
    State(context): State<Context>,
    caller: Deployer,
    mut fields: Fields,
) -> Result<Json<Deployments>> {
    let list: Option<String> = fields.parsed("uuid");
    fields.ignore(HARMLESS);
    fields.finish()?;
    let list = required("uuid", list)?;
    let uuids: Vec<_> = list.split(',').map(str::trim).filter(|uuid| !uuid.is_empty()).collect();
    if !(1..=MAX_PER_REQUEST).contains(&uuids.len()) {
        return Err(Error::invalid("uuid", format!("give 1 to {MAX_PER_REQUEST} applications")));
    }
    let mut tx = context.store.write().await?;
    let mut deployments = Vec::new();
    for uuid in uuids {
        deployments.push(queue(&mut tx, caller.team, uuid, false).await?);
    }
    tx.commit().await?;
    Ok(Json(Deployments { deployments }))
}

pub async fn start(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Json<Queued>> {
    queue_one(&context, caller.team, &app, fields, false).await
}

pub async fn restart(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Json<Queued>> {
    queue_one(&context, caller.team, &app, fields, true).await
}

pub async fn stop(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    tx.stop_application(&app).await?;
    tx.commit().await?;
    Ok(message("Application stopping request queued."))
}

async fn queue_one(
    context: &Context,
    team: TeamId,
    app: &str,
    mut fields: Fields,
    restart: bool,
) -> Result<Json<Queued>> {
    fields.ignore(HARMLESS);
    fields.finish()?;
    let mut tx = context.store.write().await?;
    let queued = queue(&mut tx, team, app, restart).await?;
    tx.commit().await?;
    Ok(Json(queued))
}

async fn queue(tx: &mut Tx, team: TeamId, app: &str, restart: bool) -> Result<Queued> {
    let app = applications::find(tx, team, app).await?;
    let deployment_uuid = tx.queue_deployment(&app, restart).await?;
    Ok(Queued {
        message: format!("Application {} deployment queued.", app.name),
        resource_uuid: app.uuid,
        deployment_uuid,
    })
}

pub async fn list(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<Deployment>>> {
    let mut tx = context.store.read().await?;
    let mut current = tx.current_deployments(caller.team).await?;
    current.retain(|deployment| !deployment.state.is_final());
    Ok(Json(render_all(&mut tx, current).await?))
}

pub async fn show(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
    mut fields: Fields,
) -> Result<Json<Deployment>> {
    let uuid = id(&uuid, "Deployment")?;
    let after = fields.number("after", 0..=u32::MAX).unwrap_or(0);
    let wait = fields.number("wait", 0..=MAX_WAIT_SECS).unwrap_or(0);
    fields.finish()?;
    let (deadline, mut commits) =
        (Instant::now() + Duration::from_secs(wait.into()), context.store.commits());
    loop {
        let mut tx = context.store.read().await?;
        let deployment = tx.deployment(caller.team, &uuid).await?;
        let entries = entries(&mut tx, &deployment, after.into()).await?;
        drop(tx);
        if deployment.state.is_final() || !entries.is_empty() || deadline <= Instant::now() {
            return Ok(Json(render(deployment, &entries)));
        }
        let _ = timeout_at(deadline, commits.changed()).await;
    }
}

pub async fn history(
    State(context): State<Context>,
    caller: Reader,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Json<DeploymentPage>> {
    let mut tx = context.store.read().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    let (skip, take) = page(fields, 10)?;
    let (count, deployments) = tx.history(&app, skip, take).await?;
    Ok(Json(DeploymentPage { count, deployments: render_all(&mut tx, deployments).await? }))
}

pub async fn releases(
    State(context): State<Context>,
    caller: Reader,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Json<Vec<Release>>> {
    let mut tx = context.store.read().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    let (skip, take) = page(fields, MAX_PAGE)?;
    let serving = tx.serving(&app).await?.map(|serving| serving.release_uuid);
    let mut releases = Vec::new();
    for release in tx.releases(&app, skip, take).await? {
        releases.push(Release {
            env_keys: tx.release_env(&release.uuid).await?.iter().map(|pair| pair.key().into()).collect(),
            serving: serving.as_ref() == Some(&release.uuid),
            uuid: release.uuid,
            number: release.number,
            image: release.spec.image.to_string(),
            digest: release.digest,
            replicas: release.spec.replicas,
            ports_exposes: release.spec.ports_text(),
            fqdn: Domain::urls(&release.spec.domains),
            command: release.spec.command,
            created_at: release.created_at.rfc3339(),
        });
    }
    Ok(Json(releases))
}

fn page(mut fields: Fields, default: u32) -> Result<(i64, i64)> {
    let skip = fields.number("skip", 0..=u32::MAX).unwrap_or(0);
    let take = fields.number("take", 1..=MAX_PAGE).unwrap_or(default);
    fields.finish().map(|()| (skip.into(), take.into()))
}

async fn entries(tx: &mut Tx, deployment: &store::Deployment, after: i64) -> Result<Vec<LogEntry>> {
    let entries = tx.log_lines(deployment, after).await?.into_iter().map(|line| LogEntry {
        order: line.seq,
        state: line.state,
        output: line.output,
        r#type: if line.is_problem { "stderr" } else { "stdout" }.into(),
        timestamp: line.created_at.rfc3339(),
        hidden: false,
        batch: line.state as i64 + 1,
    });
    Ok(entries.collect())
}

async fn render_all(tx: &mut Tx, deployments: Vec<store::Deployment>) -> Result<Vec<Deployment>> {
    let mut rendered = Vec::new();
    for deployment in deployments {
        let entries = entries(tx, &deployment, 0).await?;
        rendered.push(render(deployment, &entries));
    }
    Ok(rendered)
}

fn render(deployment: store::Deployment, entries: &[LogEntry]) -> Deployment {
    let status = match deployment.state {
        types::State::Pending => "queued",
        types::State::Running => "finished",
        types::State::Failed => "failed",
        _ => "in_progress",
    };
    Deployment {
        id: deployment.id,
        deployment_uuid: deployment.uuid,
        application_id: deployment.application_id.to_string(),
        application_uuid: deployment.application_uuid,
        application_name: deployment.application_name,
        status: status.into(),
        state: deployment.state,
        error: deployment.error,
        release: deployment.number,
        image: deployment.spec.image.to_string(),
        digest: deployment.digest,
        docker_registry_image_tag: deployment.spec.image_version().into(),
        pull_request_id: 0,
        is_api: true,
        is_webhook: false,
        restart_only: deployment.is_restart,
        logs: serde_json::to_string(entries).expect("log entries have only string keys"),
        created_at: deployment.created_at.rfc3339(),
        updated_at: deployment.updated_at.rfc3339(),
        finished_at: deployment.finished_at.map(Timestamp::rfc3339),
    }
}
