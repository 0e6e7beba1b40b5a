//! An application's webhook, as its owner sees it. Its secret lets anyone deploy, so reading it takes that right.

use axum::Json;
use coolmesh_schema::secret::Secret;

use super::{
    applications::about,
    fields::Fields,
    gate::{Call, List},
    types::{AppId, Delivery, Webhook},
};
use crate::{error::Result, hooks, model::AppSecrets};

pub async fn show(call: Call, _: Fields) -> Result<Json<Webhook>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    let secret = rows.secrets(&app)?.webhook;
    drop(rows);
    call.note_reveal(about(&app).noting("webhook_secret", "shown")).await?;
    Ok(render(&call, &app.uuid, secret))
}

pub async fn rotate(call: Call, _: Fields) -> Result<Json<Webhook>> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    let secrets = AppSecrets { webhook: AppSecrets::generate().webhook, ..change.secrets(&app)? };
    change.set_secrets(&app, &secrets).await?;
    change.record(&app.uuid, None, "webhook.rotated", "The webhook has a new secret").await?;
    change.commit(about(&app).noting("webhook_secret", "set")).await?;
    Ok(render(&call, &app.uuid, secrets.webhook))
}

pub async fn deliveries(call: Call, fields: Fields) -> Result<List<Delivery>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    let (skip, take) = fields.page(20)?;
    let deliveries = rows.deliveries(&app, skip, take).await?.into_iter().map(|delivery| Delivery {
        id: delivery.id,
        forge: delivery.what.forge,
        event: delivery.what.event,
        outcome: delivery.what.outcome,
        message: delivery.what.message,
        deployment_uuid: delivery.what.deployment_uuid,
        created_at: delivery.created_at.rfc3339(),
    });
    Ok(deliveries.collect())
}

fn render(call: &Call, app: &AppId, secret: Secret) -> Json<Webhook> {
    let path = format!("{}/{app}", hooks::PATH);
    Json(Webhook {
        url: call.settings().public_url.as_ref().map(|base| format!("{base}{path}")),
        path,
        secret,
    })
}
