//! What an application's containers are doing, and what they have written.

use std::time::Duration;

use axum::Json;
use coolmesh_schema::{facts::Health, primitives::ContainersLogs};
use futures_util::{StreamExt, stream};

use super::{
    applications::about,
    fields::Fields,
    gate::{Call, Rows},
    types::{Logs, Replica, ReplicaLogs},
};
use crate::{
    error::{Error, Result},
    fleet::{Presence, SharedView},
    model::{Need, Placement, Redactor},
    store::{Application, Deployment},
};

const UNKNOWN: &str = "unknown";
const LOGS_TIMEOUT: Duration = Duration::from_secs(10);
/// Shared between the replicas of one answer.
const MAX_LOG_BYTES: usize = 8 << 20;

pub fn status(call: &Call, deployment: &Deployment) -> Vec<Replica> {
    call.fleet().view(&deployment.cluster_uuid).read(|view| {
        let describe = |replica: &Placement| {
            let is_alive = view.witness(&replica.host).is_some();
            let fact = view.container(replica);
            let state = fact.and_then(|fact| serde_json::to_value(fact.state).ok()).unwrap_or_default();
            let state = if fact.is_some_and(|fact| fact.backing_off) { "backing_off".into() } else { state };
            Replica {
                container: replica.container.clone(),
                server_uuid: replica.host.clone(),
                server_name: view.name(&replica.host).into(),
                region: view.servers.get(&replica.host).map(|server| server.region.clone()),
                address: fact.map(|fact| fact.address),
                state: if is_alive { state.as_str().unwrap_or("missing") } else { UNKNOWN }.into(),
                health: fact.filter(|_| is_alive).map(|fact| fact.health),
                restarts: fact.map_or(0, |fact| fact.restarts),
                serving: is_alive && fact.is_some_and(|fact| fact.is_serving()),
            }
        };
        deployment.plan.iter().map(describe).collect()
    })
}

/// Coolify's `state:health`.
pub fn summary(replicas: &[Replica], is_deploying: bool) -> &'static str {
    let all = |holds: fn(&Replica) -> bool| replicas.iter().all(holds);
    match replicas {
        [] if is_deploying => "starting:unknown",
        [] => "exited:unhealthy",
        _ if all(|replica| replica.serving && replica.health == Some(Health::Healthy)) => "running:healthy",
        _ if all(|replica| replica.serving) => "running:unknown",
        _ if all(|replica| replica.state == UNKNOWN) => "unknown:unknown",
        _ if all(|replica| replica.state != "running") => "exited:unhealthy",
        _ => "degraded:unhealthy",
    }
}

pub async fn logs(call: Call, mut fields: Fields) -> Result<Json<Logs>> {
    let mut rows = call.read().await?;
    let app = match call.param("service") {
        Some(_) => super::stacks::service(&mut rows, fields.parsed("sub_service_name")).await?,
        None => rows.holder().await?,
    };
    let tail = fields.number("lines", 0..=1_000_000).unwrap_or(100);
    let timestamps = fields.flag("show_timestamps").unwrap_or(false);
    fields.finish()?;
    let serving =
        rows.serving(&app).await?.ok_or_else(|| Error::Refused("Application is not running.".into()))?;
    let is_raw = call.rights().allows(Need::REVEAL, app.place());
    let redactor = redactor(&mut rows, &serving, is_raw).await?;
    drop(rows);
    note_raw(&call, &app, is_raw).await?;

    let (view, limit) = (call.fleet().view(&app.cluster_uuid), MAX_LOG_BYTES / serving.plan.len().max(1));
    let reads = serving.plan.into_iter().map(|replica| {
        let request = ContainersLogs { timestamps, ..ContainersLogs::new(replica.container.clone(), tail) };
        read(&call, &view, replica, request, &redactor, limit)
    });
    let replicas: Vec<ReplicaLogs> = stream::iter(Vec::from_iter(reads)).buffered(16).collect().await;
    let logs = match replicas.as_slice() {
        [only] => only.logs.clone(),
        all => {
            let lines = all
                .iter()
                .flat_map(|own| own.logs.lines().map(move |line| format!("[{}] {line}\n", own.container)));
            lines.collect()
        }
    };
    Ok(Json(Logs { logs, replicas }))
}

/// An application may print its own variables. Whoever may read those anyway gets its log as it is.
pub async fn redactor(rows: &mut Rows, deployment: &Deployment, sees_secrets: bool) -> Result<Redactor> {
    Ok(if sees_secrets {
        Redactor::default()
    } else {
        rows.release_env(&deployment.release_uuid).await?.redactor()
    })
}

pub async fn note_raw(call: &Call, app: &Application, is_raw: bool) -> Result<()> {
    if is_raw { call.note_reveal(about(app).noting("logs", "shown as written")).await } else { Ok(()) }
}

async fn read(
    call: &Call,
    view: &SharedView,
    replica: Placement,
    request: ContainersLogs,
    redactor: &Redactor,
    limit: usize,
) -> ReplicaLogs {
    let Placement { host, container } = replica;
    let (server_name, presence) = view.read(|view| (view.name(&host).to_owned(), view.presence(&host)));
    let read = match presence {
        Presence::Away => Err("the server is away".to_owned()),
        _ => call.flux().ask(&host, &request, LOGS_TIMEOUT).await.map_err(|error| error.to_string()),
    };
    let text = redactor.redact(read.as_ref().map_or("", |read| &read.output));
    let logs = text[text.ceil_char_boundary(text.len().saturating_sub(limit))..].to_owned();
    ReplicaLogs { container, server_name, logs, error: read.err() }
}
