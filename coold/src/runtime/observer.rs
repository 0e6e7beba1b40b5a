//! Notices what happens to containers without coold's asking: exits, restarts, removal by hand.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use coolmesh_schema::{failure::FailureKind, names::ContainerName};
use serde::Deserialize;

use super::containers::Containers;
use crate::{executor::kind_of, podman::Service, wait::Backoff};

/// Events can be lost, so every container is looked at this often anyway.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    action: String,
    actor: Actor,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Actor {
    attributes: Attributes,
}

#[derive(Deserialize)]
struct Attributes {
    #[serde(default)]
    name: String,
}

pub async fn run(service: Service, containers: Arc<Containers>) {
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    loop {
        match follow(&service, &containers).await {
            Err(error) if kind_of(&error) != FailureKind::Timeout => {
                tracing::warn!("cannot follow Podman: {error:#}");
                backoff.pause().await;
            }
            _ => backoff.reset(),
        }
    }
}

/// One sweep, and then events until the next is due.
async fn follow(service: &Service, containers: &Containers) -> Result<()> {
    service.ensure().await?;
    let mut events = service.podman.container_events(SWEEP_INTERVAL).await?;
    containers.refresh_all().await?;
    loop {
        let Event { action, actor } = events.next().await?.context("its event stream ended")?;
        let changes_state =
            ["start", "restart", "died", "stop", "pause", "unpause", "remove"].contains(&&*action);
        if let Some(name) = actor.attributes.name.parse::<ContainerName>().ok().filter(|_| changes_state) {
            containers.refresh(&name).await?;
        }
    }
}
