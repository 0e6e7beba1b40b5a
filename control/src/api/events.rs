//! A resource's history, and a live stream of it.

use std::convert::Infallible;

use tokio::{sync::mpsc, time::timeout};

use super::{
    clusters,
    fields::Fields,
    follow::HEARTBEAT,
    gate::{Call, Lines, List, Rows},
    servers,
    types::Event,
};
use crate::{error::Result, store};

pub async fn list(call: Call, fields: Fields) -> Result<List<Event>> {
    let mut rows = call.read().await?;
    let resource = resource(&mut rows).await?;
    let (skip, take) = fields.page(50)?;
    Ok(rows.events(&resource, skip, take).await?.into_iter().map(Into::into).collect())
}

/// From after the event that is named, or else from now.
pub async fn follow(call: Call, mut fields: Fields) -> Result<Lines<Event>> {
    let mut rows = call.read().await?;
    let (resource, after) = (resource(&mut rows).await?, fields.serial("after"));
    fields.finish()?;
    let after = after.unwrap_or(rows.events(&resource, 0, 1).await?.first().map_or(0, |last| last.id));
    let (session, (lines, body)) = (call.hold()?, mpsc::channel(64));
    tokio::spawn(async move {
        tokio::select! {
            () = lines.closed() => {}
            Err(error) = stream(&call, after, &lines) => tracing::debug!(%error, "a stream of events has ended"),
        }
        drop(session);
    });
    Ok(Lines::new(body))
}

async fn stream(call: &Call, mut after: i64, lines: &mpsc::Sender<String>) -> Result<Infallible> {
    let (mut commits, mut beat) = (call.commits(), tokio::time::interval(HEARTBEAT));
    loop {
        let mut rows = call.read_again().await?;
        let resource = resource(&mut rows).await?;
        let events = rows.events_after(&resource, after).await?;
        drop(rows);
        for event in events {
            after = event.id;
            let line = format!("{}\n", serde_json::json!(Event::from(event)));
            let _ = timeout(HEARTBEAT * 4, lines.send(line)).await.map_err(anyhow::Error::new)?;
        }
        // Every commit wakes every stream, so a busy database must not have each one reading all the time.
        tokio::time::sleep(call.timing().poll).await;
        tokio::select! {
            _ = commits.changed() => {}
            _ = beat.tick() => drop(lines.try_send("\n".into())),
        }
    }
}

/// The uuid of whatever the path names.
async fn resource(rows: &mut Rows) -> Result<String> {
    let call = rows.call().clone();
    if call.param("service").or(call.param("database")).is_some() {
        return Ok(rows.stack().await?.uuid.to_string());
    }
    Ok(match ["app", "environment", "project", "server"].map(|name| call.param(name).is_some()) {
        [true, ..] => rows.app().await?.uuid.to_string(),
        [_, true, ..] => rows.environment().await?.uuid.to_string(),
        [_, _, true, _] => rows.project().await?.uuid.to_string(),
        [.., true] => servers::find(rows).await?.uuid.to_string(),
        _ => clusters::own(rows, call.param("cluster")).await?.uuid.to_string(),
    })
}

impl From<store::Event> for Event {
    fn from(store::Event { id, kind, message, deployment_uuid, created_at }: store::Event) -> Self {
        Self { id, kind, message, deployment_uuid, created_at: created_at.rfc3339() }
    }
}
