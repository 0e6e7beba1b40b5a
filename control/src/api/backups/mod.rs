//! Backups that have been made, their restores, and moves of volumes.

pub mod schedules;
pub mod storages;

use std::time::Duration;

use axum::Json;

use super::{
    applications,
    fields::{Fields, required},
    gate::{Call, Created, List},
    message,
    types::{Backup, Message, Transfer},
    volumes,
};
use crate::{
    error::{Error, Result},
    model::{About, Engine, Need, Source, Subject},
    store::{self, Application},
};

const DEFAULT_TRANSFER_SECS: u32 = 6 * 3600;
const MAX_SECS: u32 = 7 * 24 * 3600;

pub async fn list(call: Call, fields: Fields) -> Result<List<Backup>> {
    fields.slice(call.read().await?.backups().await?.into_iter().map(Into::into))
}

pub async fn show(call: Call, _: Fields) -> Result<Json<Backup>> {
    Ok(Json(call.read().await?.backup().await?.into()))
}

pub async fn delete(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let backup = change.backup().await?;
    if call.param("schedule").is_some()
        && Some(schedules::find(&mut change).await?.1.uuid) != backup.schedule_uuid
    {
        return Err(Error::NotFound("Backup"));
    }
    // A backup has one copy.
    fields.ignore(&["delete_s3"]);
    fields.finish()?;
    change.doom_backup(&backup).await?;
    change.commit(About::new("backup", &backup.uuid, &backup.object)).await?;
    Ok(message("Backup deletion request queued."))
}

pub async fn restore(call: Call, mut fields: Fields) -> Result<Created<Transfer>> {
    let mut change = call.write().await?;
    let backup = change.backup().await?;
    let target =
        fields.parsed::<String>("target_uuid").or(backup.application_uuid.as_ref().map(ToString::to_string));
    let volume = if let Subject::Volume(_) = backup.policy.subject { fields.parsed("volume") } else { None };
    let limit = limit(&mut fields);
    fields.finish()?;
    let app = change.named_holder(&required("target_uuid", target)?).await?;
    // Whoever may deploy there can then read all of it.
    if backup.home.home_uuid.as_ref() != Some(&app.home_uuid) {
        call.rights().require(Need::REVEAL, backup.home.place())?;
    }
    if backup.stored.is_none() {
        return Err(Error::Refused("Only a backup that has succeeded can be restored.".into()));
    }
    if let Subject::Dump { engine, .. } = backup.policy.subject {
        let own = engine_of(&mut change, &app).await?;
        if own.is_some_and(|own| !own.is_kin_of(engine)) {
            return Err(Error::invalid("target_uuid", format!("it does not run {}", engine.name())));
        }
    }
    let transfer = change.begin_restore(&backup, &app, volume.as_ref(), limit).await?;
    change.commit(applications::about(&app).noting("backup", &backup.uuid)).await?;
    Ok(Created(transfer.into()))
}

pub async fn move_volume(call: Call, mut fields: Fields) -> Result<Created<Transfer>> {
    let mut change = call.write().await?;
    let volume = volumes::find(&mut change).await?;
    let (server, limit) = (fields.parsed::<String>("server_uuid"), limit(&mut fields));
    fields.finish()?;
    let server = change.named_server(&required("server_uuid", server)?).await?;
    if server.cluster_uuid != volume.cluster_uuid
        || server.uuid == volume.server_uuid
        || server.subnet.is_none()
    {
        return Err(Error::invalid(
            "server_uuid",
            "give another server that has joined the volume's cluster",
        ));
    }
    let transfer = change.begin_move(&volume, &server, limit).await?;
    change
        .commit(About::new("volume", volume.uuid, volume.name_on_host).noting("server_uuid", &server.uuid))
        .await?;
    Ok(Created(transfer.into()))
}

pub async fn transfer(call: Call, _: Fields) -> Result<Json<Transfer>> {
    Ok(Json(call.read().await?.transfer().await?.into()))
}

fn limit(fields: &mut Fields) -> Duration {
    Duration::from_secs(fields.number("timeout", 1..=MAX_SECS).unwrap_or(DEFAULT_TRANSFER_SECS).into())
}

/// A database's own, or else what its image's name says.
async fn engine_of(rows: &mut super::gate::Rows, app: &Application) -> Result<Option<Engine>> {
    let stack = match &app.stack_uuid {
        Some(uuid) => rows.stack_of(app.team_id, uuid).await?,
        None => None,
    };
    let by_image = if let Source::Image(image) = &app.spec.source { Engine::of_image(image) } else { None };
    Ok(stack.and_then(|stack| stack.engine).or(by_image))
}

impl From<store::Backup> for Backup {
    fn from(backup: store::Backup) -> Self {
        let subject = &backup.policy.subject;
        Self {
            uuid: backup.uuid,
            application_uuid: backup.application_uuid,
            application_name: backup.application_name,
            subject: subject.to_string(),
            engine: if let Subject::Dump { engine, .. } = subject {
                Some(engine.name().into())
            } else {
                None
            },
            s3_storage_uuid: backup.storage_uuid,
            filename: backup.object,
            image: backup.image,
            status: backup.status,
            message: backup.message,
            size: backup.stored.as_ref().map(|it| it.size),
            sha256: backup.stored.map(|it| it.sha256),
            created_at: backup.created_at.rfc3339(),
            finished_at: backup.finished_at.map(|time| time.rfc3339()),
        }
    }
}

impl From<store::Transfer> for Transfer {
    fn from(store::Transfer { uuid, status, message, created_at, finished_at, .. }: store::Transfer) -> Self {
        Self {
            uuid,
            status,
            message,
            created_at: created_at.rfc3339(),
            finished_at: finished_at.map(|time| time.rfc3339()),
        }
    }
}
