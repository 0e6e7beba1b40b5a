//! Notices what happens to containers without coold's asking: exits, restarts, removal by hand.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use coolmesh_schema::{failure::FailureKind, names::ContainerName};
use tokio::sync::watch;

use super::containers::Containers;
use crate::{
    executor::kind_of,
    podman::{Event, Service},
    wait::Backoff,
};

/// Events can be lost, so every container is looked at this often anyway.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// `recoveries` moves when peers give back rows that this host had lost, which may be of containers long gone.
pub async fn run(service: Service, containers: Arc<Containers>, mut recoveries: watch::Receiver<u64>) {
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    loop {
        let ended = tokio::select! {
            ended = follow(&service, &containers) => ended,
            Ok(()) = recoveries.changed() => Ok(()),
        };
        match ended {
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
        let name = actor.attributes.get("name").and_then(|name| name.parse::<ContainerName>().ok());
        if let Some(name) = name.filter(|_| changes_state) {
            containers.refresh(&name).await?;
        }
    }
}
