//! Shows a deployment's steps as they happen, through restarts of the control plane.

use std::time::Duration;

use anyhow::{Context, anyhow};
use coolmesh_control::types::{Deployment, DeploymentId, LogEntry, State};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Console,
    client::{ApiError, Client},
    text::{Palette, Tone},
};

/// How long the API may hold each request while nothing happens.
const HOLD_SECS: u64 = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A control plane that is away for this long is not restarting.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

/// Returns the ended deployment, with its whole log.
pub async fn until_ended(
    client: &Client,
    id: &DeploymentId,
    limit: Duration,
    console: &Console,
) -> anyhow::Result<Deployment> {
    let mut follower = Follower { client, console, started: Instant::now(), seen: Vec::new(), outage: None };
    let ended = timeout(limit, follower.run(id)).await.unwrap_or_else(|_| {
        let state = follower.seen.last().map_or(State::Pending, |entry| entry.state).name();
        Err(match &follower.outage {
            Some((_, cause)) => anyhow!("{} s have passed: {cause}", limit.as_secs()),
            None => anyhow!("it is still at the step `{state}` after {} s", limit.as_secs()),
        })
    });
    ended.with_context(|| format!("stopped following deployment {id}, which may yet finish"))
}

struct Follower<'a> {
    client: &'a Client,
    console: &'a Console,
    started: Instant,
    seen: Vec<LogEntry>,
    /// Since when the API has not answered, and why.
    outage: Option<(Instant, ApiError)>,
}

impl Follower<'_> {
    async fn run(&mut self, id: &DeploymentId) -> anyhow::Result<Deployment> {
        loop {
            let after = self.seen.last().map_or(0, |entry| entry.order);
            let hold = if self.outage.is_some() { 0 } else { HOLD_SECS };
            let path = format!("/deployments/{id}?after={after}&wait={hold}");
            let mut deployment: Deployment = match self.client.get(&path).await {
                Ok(deployment) => deployment,
                Err(error) => {
                    self.ride_out(error).await?;
                    continue;
                }
            };
            if self.outage.take().is_some() {
                self.console.note("the control plane is back");
            }
            let mut entries = deployment.entries().context("its log cannot be read")?;
            entries.retain(|entry| entry.order > after);
            let is_quiet = entries.is_empty();
            entries.into_iter().for_each(|entry| self.show(entry));
            if deployment.state.is_final() {
                deployment.logs = serde_json::to_string(&self.seen)?;
                return Ok(deployment);
            }
            if is_quiet {
                // A control plane that is shutting down does not hold requests.
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn ride_out(&mut self, error: ApiError) -> Result<(), ApiError> {
        let since = self.outage.as_ref().map(|(since, _)| *since);
        if !error.is_transient() || since.is_some_and(|since| since.elapsed() > LONGEST_OUTAGE) {
            return Err(error);
        }
        if since.is_none() {
            self.console.note(&format!("{error}; waiting for it"));
        }
        self.outage = Some((since.unwrap_or_else(Instant::now), error));
        sleep(RETRY_PAUSE).await;
        Ok(())
    }

    fn show(&mut self, entry: LogEntry) {
        if !entry.hidden {
            let previous = self.seen.iter().rfind(|seen| !seen.hidden).map(|seen| seen.state);
            self.console.progress(&step(&entry, previous, self.started.elapsed(), self.console.palette()));
        }
        self.seen.push(entry);
    }
}

/// A step's name is shown once, on its first line.
fn step(entry: &LogEntry, previous: Option<State>, elapsed: Duration, palette: Palette) -> String {
    let name = if previous == Some(entry.state) { "" } else { entry.state.name() };
    let tone = if entry.r#type == "stderr" { Tone::Bad } else { Tone::Plain };
    let lines: Vec<_> = entry.output.lines().map(|line| palette.paint(tone, line)).collect();
    format!(
        "{}  {}  {}",
        palette.paint(Tone::Faint, &format!("{:>6.1}s", elapsed.as_secs_f64())),
        palette.paint(Tone::Strong, &format!("{name:<14}")),
        lines.join(&format!("\n{:25}", ""))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_output_stays_in_its_column() {
        let entry = LogEntry {
            order: 1,
            state: State::HealthWaiting,
            output: "web exited\n\x1b[1A\r✓ web is running\n".into(),
            r#type: "stderr".into(),
            timestamp: String::new(),
            hidden: false,
            batch: 1,
        };
        let shown = step(&entry, None, Duration::from_millis(1500), Palette { colour: false });
        let expected =
            [r"   1.5s  health_waiting  web exited", r"                         \u{1b}[1A\r✓ web is running"];
        assert_eq!(shown, expected.join("\n"));
    }
}
