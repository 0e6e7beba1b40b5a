//! An application's webhook, as its owner sees it. Its secret lets anyone deploy, so reading it takes that right.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    applications,
    caller::{Deployer, Reader},
    fields::Fields,
    types::{Delivery, Webhook},
};
use crate::{error::Result, hooks, model::AppSecrets, serve::Context};

pub async fn show(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
) -> Result<Json<Webhook>> {
    let mut tx = context.store.read().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    Ok(Json(Webhook { path: format!("{}/{}", hooks::PATH, app.uuid), secret: tx.secrets(&app)?.webhook }))
}

pub async fn rotate(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
) -> Result<Json<Webhook>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    let secrets = AppSecrets { webhook: AppSecrets::generate().webhook, ..tx.secrets(&app)? };
    tx.set_secrets(&app, &secrets).await?;
    tx.record(&app.uuid, None, "webhook.rotated", "The webhook has a new secret").await?;
    tx.commit().await?;
    Ok(Json(Webhook { path: format!("{}/{}", hooks::PATH, app.uuid), secret: secrets.webhook }))
}

pub async fn deliveries(
    State(context): State<Context>,
    caller: Reader,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Json<Vec<Delivery>>> {
    let mut tx = context.store.read().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    let (skip, take) = fields.page(20)?;
    let deliveries = tx.deliveries(&app, skip, take).await?.into_iter().map(|delivery| Delivery {
        id: delivery.id,
        forge: delivery.what.forge,
        event: delivery.what.event,
        outcome: delivery.what.outcome,
        message: delivery.what.message,
        deployment_uuid: delivery.what.deployment_uuid,
        created_at: delivery.created_at.rfc3339(),
    });
    Ok(Json(deliveries.collect()))
}
