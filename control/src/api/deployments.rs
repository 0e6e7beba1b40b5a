//! Reading, following and cancelling deployments, and the releases that they leave.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, State},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    applications,
    caller::{Deployer, Reader},
    fields::{Fields, MAX_PAGE},
    id,
    types::{self, Deployment, DeploymentPage, Kind, LogEntry, Release},
};
use crate::{
    clock::Timestamp,
    error::Result,
    serve::Context,
    store::{self, Tx},
};

const MAX_WAIT_SECS: u32 = 60;

pub async fn cancel(
    State(context): State<Context>,
    caller: Deployer,
    Path(uuid): Path<String>,
) -> Result<Json<Value>> {
    let mut tx = context.store.write().await?;
    let deployment = tx.deployment(caller.team, &id(&uuid, "Deployment")?).await?;
    tx.cancel(&deployment).await?;
    tx.commit().await?;
    Ok(Json(
        json!({"message": "Deployment cancelled.", "deployment_uuid": uuid, "status": "cancelled-by-user"}),
    ))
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
    let (skip, take) = fields.page(10)?;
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
    let (skip, take) = fields.page(MAX_PAGE)?;
    let serving = tx.serving(&app).await?.map(|serving| serving.release_uuid);
    let mut releases = Vec::new();
    for release in tx.releases(&app, skip, take).await? {
        releases.push(Release {
            env_keys: tx
                .release_env(&release.uuid)
                .await?
                .variables
                .iter()
                .map(|pair| pair.key().into())
                .collect(),
            serving: serving.as_ref() == Some(&release.uuid),
            served_at: release.served_at.map(Timestamp::rfc3339),
            uuid: release.uuid,
            number: release.number,
            image: release.spec.source.to_string(),
            digest: release.artifact.digest,
            commit: release.artifact.commit_id.map(|commit| commit.to_string()),
            replicas: release.spec.scale.replicas(),
            ports_exposes: release.spec.ports_text(),
            fqdn: release.spec.routing.urls(),
            command: release.spec.command,
            created_at: release.created_at.rfc3339(),
        });
    }
    Ok(Json(releases))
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
        types::State::Running | types::State::Stopped => "finished",
        types::State::Cancelled => "cancelled-by-user",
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
        kind: deployment.kind,
        image: deployment.spec.source.to_string(),
        docker_registry_image_tag: deployment.artifact.version().into(),
        digest: deployment.artifact.digest,
        commit: deployment.artifact.commit_id.map(|commit| commit.to_string()),
        pull_request_id: deployment.pull_request.unwrap_or(0),
        is_api: !deployment.is_webhook,
        is_webhook: deployment.is_webhook,
        restart_only: deployment.kind == Kind::Restart,
        rollback: deployment.kind == Kind::Rollback,
        force_rebuild: deployment.is_forced,
        logs: serde_json::to_string(entries).expect("log entries have only string keys"),
        created_at: deployment.created_at.rfc3339(),
        updated_at: deployment.updated_at.rfc3339(),
        finished_at: deployment.finished_at.map(Timestamp::rfc3339),
    }
}
