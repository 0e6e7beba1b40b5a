//! Volumes, which outlive their applications.

use axum::Json;

use super::{
    fields::Fields,
    gate::{Call, List, Rows},
    message,
    types::{Message, Volume, VolumeId},
};
use crate::{
    error::{Error, Result},
    model::About,
};

pub async fn list(call: Call, fields: Fields) -> Result<List<Volume>> {
    fields.slice(call.read().await?.volumes().await?.into_iter().map(|volume| Volume {
        uuid: volume.uuid,
        name: volume.name.to_string(),
        name_on_host: volume.name_on_host.to_string(),
        application_uuid: volume.application_uuid,
        application_name: volume.application_name,
        service_uuid: volume.stack_uuid,
        server_uuid: volume.server_uuid,
        server_name: volume.server_name,
        is_being_deleted: volume.is_doomed,
        created_at: volume.created_at.rfc3339(),
    }))
}

/// The one that the path names.
pub async fn find(rows: &mut Rows) -> Result<crate::store::Volume> {
    let uuid = rows.call().id::<VolumeId>("volume", "Volume")?;
    let volume = rows
        .volumes()
        .await?
        .into_iter()
        .find(|volume| volume.uuid == uuid)
        .ok_or(Error::NotFound("Volume"))?;
    rows.admit(volume.home.place(), "Volume").map(|()| volume)
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let volume = find(&mut change).await?;
    change.doom_volume(&volume).await?;
    change.commit(About::new("volume", volume.uuid, volume.name_on_host)).await?;
    Ok(message("Volume deletion request queued."))
}
