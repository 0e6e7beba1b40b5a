//! Reading, following and cancelling deployments, and the releases that they leave.

use std::time::Duration;

use axum::Json;
use tokio::time::{Instant, timeout_at};

use super::{
    fields::{Fields, MAX_PAGE},
    gate::{Call, List, Rows},
    types::{self, Cancelled, Deployment, DeploymentPage, Kind, LogEntry, Release},
};
use crate::{clock::Timestamp, error::Result, model::About, store};

const MAX_WAIT_SECS: u32 = 60;

pub async fn cancel(call: Call, _: Fields) -> Result<Json<Cancelled>> {
    let mut change = call.write().await?;
    let deployment = change.deployment(&call.id("deployment", "Deployment")?).await?;
    change.cancel(&deployment).await?;
    let about = About::new("application", &deployment.application_uuid, &deployment.application_name);
    change.commit(about.noting("deployment_uuid", &deployment.uuid)).await?;
    let (message, status) = ("Deployment cancelled.".into(), "cancelled-by-user".into());
    Ok(Json(Cancelled { message, deployment_uuid: deployment.uuid, status }))
}

pub async fn list(call: Call, fields: Fields) -> Result<List<Deployment>> {
    let mut rows = call.read().await?;
    let unfinished = rows.unfinished_deployments().await?;
    render_all(&mut rows, fields.slice(unfinished)?.0, true).await.map(List)
}

pub async fn show(call: Call, mut fields: Fields) -> Result<Json<Deployment>> {
    let uuid = call.id("deployment", "Deployment")?;
    let after = fields.number("after", 0..=u32::MAX).unwrap_or(0);
    let wait = fields.number("wait", 0..=MAX_WAIT_SECS).unwrap_or(0);
    let after = if has_logs(&mut fields) { after } else { u32::MAX };
    fields.finish()?;
    let (deadline, mut commits) = (Instant::now() + Duration::from_secs(wait.into()), call.commits());
    loop {
        let mut rows = call.read().await?;
        let deployment = rows.deployment(&uuid).await?;
        let entries = entries(&mut rows, &deployment, after.into()).await?;
        drop(rows);
        if deployment.state.is_final() || !entries.is_empty() || deadline <= Instant::now() {
            return Ok(Json(render(deployment, &entries)));
        }
        let _ = timeout_at(deadline, commits.changed()).await;
    }
}

pub async fn history(call: Call, mut fields: Fields) -> Result<Json<DeploymentPage>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    let has_logs = has_logs(&mut fields);
    let (skip, take) = fields.page(10)?;
    let (count, deployments) = rows.history(&app, skip, take).await?;
    Ok(Json(DeploymentPage { count, deployments: render_all(&mut rows, deployments, has_logs).await? }))
}

pub async fn releases(call: Call, fields: Fields) -> Result<List<Release>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    let (skip, take) = fields.page(MAX_PAGE)?;
    let serving = rows.serving(&app).await?.map(|serving| serving.release_uuid);
    let mut releases = Vec::new();
    for release in rows.releases(&app, skip, take).await? {
        releases.push(Release {
            env_keys: rows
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
    Ok(List(releases))
}

async fn entries(rows: &mut Rows, deployment: &store::Deployment, after: i64) -> Result<Vec<LogEntry>> {
    let entries = rows.log_lines(deployment, after).await?.into_iter().map(|line| LogEntry {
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

fn has_logs(fields: &mut Fields) -> bool {
    fields.flag("logs").unwrap_or(true)
}

async fn render_all(
    rows: &mut Rows,
    deployments: Vec<store::Deployment>,
    has_logs: bool,
) -> Result<Vec<Deployment>> {
    let mut rendered = Vec::new();
    for deployment in deployments {
        let entries = if has_logs { entries(rows, &deployment, 0).await? } else { Vec::new() };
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
