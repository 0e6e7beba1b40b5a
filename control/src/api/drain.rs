//! Taking a server out of service, and putting it back.

use axum::Json;

use super::{
    fields::Fields,
    gate::Call,
    servers,
    types::{Drain, Duty, Remaining},
};
use crate::{deploy::Survey, error::Result};

pub async fn cordon(call: Call, _: Fields) -> Result<Json<Drain>> {
    set(call, Duty::Cordoned).await
}

pub async fn uncordon(call: Call, _: Fields) -> Result<Json<Drain>> {
    set(call, Duty::Open).await
}

pub async fn begin(call: Call, _: Fields) -> Result<Json<Drain>> {
    set(call, Duty::Draining).await
}

async fn set(call: Call, duty: Duty) -> Result<Json<Drain>> {
    let mut change = call.write().await?;
    let mut server = servers::find(&mut change).await?;
    let before = servers::audited(&server);
    server.duty = duty;
    change.update_server(&mut server).await?;
    change.commit(servers::about(&server).changed(&before, &servers::audited(&server))).await?;
    progress(call, Fields::default()).await
}

pub async fn progress(call: Call, _: Fields) -> Result<Json<Drain>> {
    let mut rows = call.read().await?;
    let server = servers::find(&mut rows).await?;
    let (view, mut remaining) = (call.fleet().view(&server.cluster_uuid), Vec::<Remaining>::new());
    let live = rows.intent(&server.cluster_uuid).await?.deployments;
    for deployment in live.iter().filter(|it| server.duty == Duty::Draining && it.runs_on(&server.uuid)) {
        if remaining.iter().any(|it| it.application_uuid == deployment.application_uuid) {
            continue;
        }
        let mut obstacle = None;
        if rows.is_settled(deployment).await? {
            let survey = Survey::healing(&mut rows, &view, deployment).await?;
            obstacle = survey.obstacle.or(survey.plan.misfit.map(|misfit| misfit.to_string()));
        }
        let (application_uuid, application_name) =
            (deployment.application_uuid.clone(), deployment.name_for(server.team_id).into());
        remaining.push(Remaining { application_uuid, application_name, obstacle });
    }
    Ok(Json(Drain { duty: server.duty, remaining, volumes: rows.data_on(&server).await? }))
}
