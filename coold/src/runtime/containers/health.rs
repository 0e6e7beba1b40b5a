//! Health checks that are commands, and checks on demand.
//!
//! coold sets the schedule and the time limit. The command goes through Podman's own health check
//! and not through an exec, each of which leaves a monitor process behind for five minutes.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::ContainerName,
    primitives::{Checked, ContainersHealthcheckRun},
};
use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::{
    Containers,
    session::{self, Run},
};
use crate::{
    call::Call,
    discovery::probe::{self, Attempt, Check},
    executor::kind_of,
    podman::Podman,
    runtime::record::Found,
};

/// For an image's check that states none, as in Docker.
const DEFAULT_LIMIT: Duration = Duration::from_secs(30);
/// How long a check that must end is given to do so.
const ENDING_LIMIT: Duration = Duration::from_secs(30);
const ENDING_PAUSE: Duration = Duration::from_millis(200);

impl Containers {
    pub async fn check_health(&self, request: &ContainersHealthcheckRun, call: &Call) -> Result<Checked> {
        let found = self.require_running(&request.id).await?;
        let attempt = match &found.record.check {
            Some(check) if check.command.is_empty() => {
                let attempt = probe::try_port(found.record.probe_address(), check);
                call.unless_cancelled(attempt.map(Ok)).await?
            }
            Some(check) => {
                self.run_aloud(&found, Duration::from_millis(check.timeout_ms.into()), call).await?
            }
            None => self.run_aloud(&found, image_limit(&found)?, call).await?,
        };
        Ok(Checked {
            healthy: attempt.is_ok(),
            output: attempt.map_or_else(|cause| format!("unhealthy: {cause}"), |()| "healthy".into()),
        })
    }

    /// A failure comes with what the command printed, which is for the caller and never for the facts.
    async fn run_aloud(&self, found: &Found, limit: Duration, call: &Call) -> Result<Attempt> {
        let Err(cause) = run(&self.podman, &found.id, limit, call).await? else { return Ok(Ok(())) };
        let after = self.require(&found.id).await?.inspected;
        Ok(Err(format!("{cause}\n{}", after.last_health_output().unwrap_or_default()).trim_end().into()))
    }
}

/// What the registry is to probe while the container runs.
pub fn scheduled(podman: &Podman, found: &Found) -> Option<Check> {
    let check = found.record.check.clone()?;
    if check.command.is_empty() {
        return Some(Check::Port(found.record.probe_address(), check));
    }
    let (podman, id, limit) =
        (podman.clone(), found.id.clone(), Duration::from_millis(check.timeout_ms.into()));
    let runner = move || attempt(podman.clone(), id.clone(), limit).boxed();
    Some(Check::Command(Arc::new(runner), check))
}

async fn attempt(podman: Podman, id: ContainerName, limit: Duration) -> Option<Attempt> {
    match run(&podman, &id, limit, &Call::plain()).await {
        Ok(attempt) => Some(attempt),
        // Podman's absence says nothing about a container.
        Err(error) if kind_of(&error) == FailureKind::Unavailable => None,
        Err(error) => {
            tracing::debug!(container = %id, "cannot run a health check: {error:#}");
            Some(Err("the command could not be run".into()))
        }
    }
}

fn image_limit(found: &Found) -> Result<Duration, Failure> {
    let config = found.inspected.config.healthcheck.as_ref().filter(|config| config.test.len() > 1);
    let lacks =
        || Failure::new(FailureKind::Invalid, format!("container {} has no health check", found.name));
    let nanoseconds = config.ok_or_else(lacks)?.timeout;
    Ok(if nanoseconds == 0 { DEFAULT_LIMIT } else { Duration::from_nanos(nanoseconds) })
}

async fn run(podman: &Podman, id: &ContainerName, limit: Duration, call: &Call) -> Result<Attempt> {
    let mut check = Box::pin(podman.run_health_check(id, limit + ENDING_LIMIT));
    let unfinished = match call.unless_cancelled(timeout(limit, &mut check).map(Ok)).await {
        Ok(Ok(passed)) => return Ok(if passed? { Ok(()) } else { Err("the command failed".into()) }),
        Ok(Err(_)) => Ok(Err(format!("the command did not end in {} ms", limit.as_millis()))),
        Err(cancelled) => Err(cancelled),
    };
    // Podman answers once the command has ended, and it may not even have begun.
    tokio::select! {
        _ = timeout(ENDING_LIMIT, check) => unfinished,
        never = keep_ending(id) => match never {},
    }
}

async fn keep_ending(id: &ContainerName) -> Infallible {
    loop {
        if let Err(error) = session::end(id, Run::HealthCheck).await {
            tracing::warn!(container = %id, "cannot end a health check: {error:#}");
        }
        sleep(ENDING_PAUSE).await;
    }
}
