//! Volumes, which outlive their applications.

use axum::Json;

use super::{
    fields::Fields,
    gate::{Call, List},
    message,
    types::{Message, Volume, VolumeId},
};
use crate::{
    error::{Error, Result},
    model::{About, Need, Place},
};

pub async fn list(call: Call, fields: Fields) -> Result<List<Volume>> {
    fields.slice(call.read().await?.volumes().await?.into_iter().map(|(volume, _)| Volume {
        uuid: volume.uuid,
        name: volume.name.to_string(),
        name_on_host: volume.name_on_host.to_string(),
        application_uuid: volume.application_uuid,
        application_name: volume.application_name,
        server_uuid: volume.server_uuid,
        server_name: volume.server_name,
        is_being_deleted: volume.is_doomed,
        created_at: volume.created_at.rfc3339(),
    }))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let (mut change, uuid) = (call.write().await?, call.id::<VolumeId>("volume", "Volume")?);
    let found = change.volumes().await?.into_iter().find(|(volume, _)| volume.uuid == uuid);
    let (volume, app) = found.ok_or(Error::NotFound("Volume"))?;
    match &app {
        Some(app) => change.admit(app.place(), "Volume")?,
        // It may hold a protected environment's data.
        None => call.rights().require(Need::Manage, Place::TEAM)?,
    }
    change.doom_volume(&volume).await?;
    change.commit(About::new("volume", uuid, volume.name_on_host)).await?;
    Ok(message("Volume deletion request queued."))
}
