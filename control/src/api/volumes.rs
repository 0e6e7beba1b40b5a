//! Volumes, which outlive their applications.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    caller::{Reader, Writer},
    id, message,
    types::{Message, Volume},
};
use crate::{error::Result, serve::Context};

pub async fn list(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<Volume>>> {
    let volumes = context.store.read().await?.volumes(caller.team).await?.into_iter().map(|volume| Volume {
        uuid: volume.uuid,
        name: volume.name.to_string(),
        name_on_host: volume.name_on_host.to_string(),
        application_uuid: volume.application_uuid,
        application_name: volume.application_name,
        server_uuid: volume.server_uuid,
        server_name: volume.server_name,
        is_being_deleted: volume.is_doomed,
        created_at: volume.created_at.rfc3339(),
    });
    Ok(Json(volumes.collect()))
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    tx.doom_volume(caller.team, &id(&uuid, "Volume")?).await?;
    tx.commit().await?;
    Ok(message("Volume deletion request queued."))
}
