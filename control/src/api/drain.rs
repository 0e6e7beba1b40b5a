//! Taking a server out of service, and putting it back.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    caller::{Reader, Writer},
    servers,
    types::{Drain, Duty, Remaining, TeamId},
};
use crate::{deploy::Survey, error::Result, serve::Context};

pub async fn cordon(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Drain>> {
    set(&context, caller.team, &uuid, Duty::Cordoned).await
}

pub async fn uncordon(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Drain>> {
    set(&context, caller.team, &uuid, Duty::Open).await
}

pub async fn begin(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Drain>> {
    set(&context, caller.team, &uuid, Duty::Draining).await
}

pub async fn progress(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<Drain>> {
    describe(&context, caller.team, &uuid).await
}

async fn set(context: &Context, team: TeamId, uuid: &str, duty: Duty) -> Result<Json<Drain>> {
    let mut tx = context.store.write().await?;
    let mut server = servers::find(&mut tx, team, uuid).await?;
    server.duty = duty;
    tx.update_server(&mut server).await?;
    tx.commit().await?;
    describe(context, team, uuid).await
}

async fn describe(context: &Context, team: TeamId, uuid: &str) -> Result<Json<Drain>> {
    let mut tx = context.store.read().await?;
    let server = servers::find(&mut tx, team, uuid).await?;
    let (view, mut remaining) = (context.fleet.view(&server.cluster_uuid), Vec::<Remaining>::new());
    let live = tx.intent(&server.cluster_uuid).await?.deployments;
    for deployment in live.iter().filter(|it| server.duty == Duty::Draining && it.runs_on(&server.uuid)) {
        if remaining.iter().any(|it| it.application_uuid == deployment.application_uuid) {
            continue;
        }
        let mut obstacle = None;
        if tx.is_settled(deployment).await? {
            let survey = Survey::healing(&mut tx, &view, deployment).await?;
            obstacle = survey.obstacle.or(survey.plan.misfit.map(|misfit| misfit.to_string()));
        }
        let (application_uuid, application_name) =
            (deployment.application_uuid.clone(), deployment.application_name.clone());
        remaining.push(Remaining { application_uuid, application_name, obstacle });
    }
    Ok(Json(Drain { duty: server.duty, remaining }))
}
