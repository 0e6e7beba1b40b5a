//! Notices what happens to containers without coold's asking: exits, restarts, removal by hand.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use coolmesh_schema::names::ContainerName;
use tokio::{sync::watch, time::MissedTickBehavior};

use super::containers::Containers;
use crate::{
    podman::{Event, Service},
    wait::Backoff,
};

/// Events can be lost, so the list of containers is compared this often anyway.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(3);

/// `recoveries` moves when peers give back rows that this host had lost, which may be of containers long gone.
pub async fn run(service: Service, containers: Arc<Containers>, mut recoveries: watch::Receiver<u64>) {
    let mut backoff = Backoff::up_to(Duration::from_secs(10));
    loop {
        let Err(error) = follow(&service, &containers, &mut recoveries, &mut backoff).await;
        tracing::warn!("cannot follow Podman: {error:#}");
        backoff.pause().await;
    }
}

async fn follow(
    service: &Service,
    containers: &Arc<Containers>,
    recoveries: &mut watch::Receiver<u64>,
    backoff: &mut Backoff,
) -> Result<Infallible> {
    service.ensure().await?;
    let mut events = service.podman.container_events().await?;
    let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let outcome = tokio::select! {
            event = events.next() => {
                let event = event?.context("its event stream ended")?;
                let Some(name) = changed_by(&event) else { continue };
                if event.action == "restart" {
                    containers.note_restart(name.clone());
                }
                containers.refresh(&name).await
            }
            _ = sweeps.tick() => containers.sweep().await,
            Ok(()) = recoveries.changed() => containers.refresh_all().await,
        };
        match outcome {
            Ok(()) => backoff.reset(),
            Err(error) => {
                tracing::warn!("cannot publish this host's containers: {error:#}");
                sweeps.reset_after(RETRY_PAUSE);
            }
        }
    }
}

/// The container whose state the event may have changed.
fn changed_by(Event { action, actor }: &Event) -> Option<ContainerName> {
    let changes_state =
        ["start", "restart", "died", "stop", "pause", "unpause", "remove"].contains(&action.as_str());
    actor.attributes.get("name").filter(|_| changes_state)?.parse().ok()
}
