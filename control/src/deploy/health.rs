//! Judges a release's containers by the facts, and says what is wrong with one that fails.

use std::time::Duration;

use coolmesh_schema::{
    facts::{ContainerFact, ContainerState, Health},
    image::ImageRef,
    primitives::ContainersLogs,
};
use tokio::time::timeout;

use super::step::{Attempt, Halt, Step};
use crate::{
    fleet::View,
    model::{Check, Placement},
    store::{Artifact, Deployment, Transition},
    types::{MeshState, State},
};

const LOG_LINES: u32 = 20;
const LOG_BYTES: usize = 4096;

/// The replica that holds the release back.
struct Laggard<'a> {
    replica: &'a Placement,
    /// Waiting cannot help.
    is_hopeless: bool,
    cause: String,
}

impl Step<'_> {
    pub(super) async fn await_health(&self) -> Attempt<Transition> {
        if self.batch().new.is_empty() {
            return Ok(Transition::to(State::Cutover));
        }
        let check = self.deployment.spec.check();
        self.say(match check {
            Some(Check::Http(port, path)) => format!("Probing GET {path} on port {port}"),
            Some(Check::Tcp(port)) => format!("Probing TCP port {port}"),
            Some(Check::Command(_)) => "Running the health command".into(),
            None => "There is no probe; checking that the containers stay up".into(),
        })
        .await;
        self.require_health().await?;
        if check.is_none() {
            let restarts = |view: &View| {
                self.started().filter_map(|it| view.container(it)).map(|it| it.restarts).sum::<u32>()
            };
            let (before, may_restart) = (self.view.read(restarts), self.deployment.spec.stacked.is_some());
            let faltered = self.view.reaches(|view| {
                restarts(view) != before || self.laggard(view).is_some_and(|it| it.is_hopeless || may_restart)
            });
            let has_faltered = timeout(self.context.timing.settle, faltered).await.is_ok();
            self.require_health().await?;
            if has_faltered {
                return Err(Halt::Retry("a container has not stayed up".into()));
            }
        }
        let healthy = self.started().count();
        self.say(format!("Healthy: {healthy} of {} new replicas", self.new_replicas().len())).await;
        if self.deployment.batch == 0 && !self.deployment.kind.keeps_containers() {
            self.await_certificates().await?;
        }
        Ok(Transition::to(State::Cutover))
    }

    /// Waits for replicas of the earlier release that were stopped. One that never was may have been
    /// unhealthy all along, and is not waited for.
    pub(super) async fn await_return(&self, earlier: &Deployment, replicas: &[Placement]) -> Attempt {
        let is_back = |fact: &ContainerFact| {
            fact.state == ContainerState::Running && fact.health != Health::Starting
                || fact.state == ContainerState::Exited && earlier.spec.life().ends_with(fact.exit_code)
        };
        let missing =
            |view: &View| replicas.iter().find(|replica| !view.container(replica).is_some_and(is_back));
        let deadline = earlier.spec.health_deadline();
        let _ = timeout(deadline, self.view.reaches(|view| missing(view).is_none())).await;
        let Some(Placement { host, container }) = self.view.read(missing) else { return Ok(()) };
        Err(Halt::Fail(format!(
            "{container} on {} is not healthy again after {} s",
            self.name(host),
            deadline.as_secs()
        )))
    }

    /// Those of this batch and of the ones before it.
    fn started(&self) -> impl Iterator<Item = &Placement> {
        self.batches[..=self.deployment.batch].iter().flat_map(|batch| &batch.new)
    }

    /// Waits until every replica that has started may take traffic. One that has exited is not waited for.
    pub(super) async fn require_health(&self) -> Attempt {
        let _ = self
            .until(|view| match self.laggard(view) {
                Some(Laggard { is_hopeless: false, cause, .. }) => Err(Halt::Retry(cause)),
                _ => Ok(()),
            })
            .await;
        let Some(Laggard { replica, is_hopeless, cause }) = self.view.read(|view| self.laggard(view)) else {
            return Ok(());
        };
        if !is_hopeless && !self.deployment.deadline_at.has_passed() {
            return Err(Halt::Retry(cause));
        }
        let budget = self.budget.as_secs();
        let cause = if is_hopeless { cause } else { format!("not healthy after {budget} s: {cause}") };
        Err(Halt::Fail(cause + &self.end_of_log(replica).await))
    }

    fn laggard(&self, view: &View) -> Option<Laggard<'_>> {
        let judge = |replica| {
            let (is_hopeless, problem) = self.problem(view, replica)?;
            let cause = format!("{} on {} {problem}", replica.container, view.name(&replica.host));
            Some(Laggard { replica, is_hopeless, cause })
        };
        self.started().filter_map(judge).min_by_key(|laggard| !laggard.is_hopeless)
    }

    /// Whether it is hopeless, and the problem in words.
    fn problem(&self, view: &View, replica: &Placement) -> Option<(bool, String)> {
        let waiting = |problem: String| Some((false, problem));
        let state = view.mesh_state(&replica.host);
        if state != MeshState::Alive {
            let problem = format!("cannot be seen: its host is {} in the mesh", state.name());
            return Some((view.has_waited_for(&replica.host), problem));
        }
        let Some(fact) = view.container(replica) else { return waiting("is not in the host's facts".into()) };
        let (spec, has_exited) = (&self.deployment.spec, fact.state == ContainerState::Exited);
        let exit = || fact.exit_code.map_or("exited".into(), |code| format!("exited with code {code}"));
        if has_exited && !fact.backing_off && spec.life().ends_with(fact.exit_code) {
            return (fact.exit_code != Some(0)).then(|| (true, exit()));
        }
        if spec.stacked.is_none() && (has_exited || fact.restarts > 0) {
            return Some((true, exit()));
        }
        // Compose files often count on restarts until a neighbour is there.
        if has_exited || fact.backing_off {
            let waited = self.budget.saturating_sub(self.deployment.deadline_at.remaining());
            return Some((
                fact.backing_off && waited >= self.context.timing.crashing,
                format!("keeps restarting, and last {}", exit()),
            ));
        }
        if self.runs_another_image(fact) {
            return Some((true, format!("runs {}, which is not the release's image", fact.image)));
        }
        match self.deployment.spec.check() {
            _ if fact.is_serving() => None,
            Some(check) if fact.state == ContainerState::Running => waiting(self.failed_probe(check, fact)),
            _ => waiting("is not running".into()),
        }
    }

    /// Podman reports a `localhost/` image by any of its names, so only a registry's digest can be compared.
    fn runs_another_image(&self, fact: &ContainerFact) -> bool {
        let Artifact { image, digest, .. } = &self.deployment.artifact;
        let running = fact.image.parse::<ImageRef>().ok().filter(|_| !image.is_local());
        running.is_some_and(|running| running.digest().is_some() && running.digest() != digest.as_deref())
    }

    fn failed_probe(&self, check: Check, fact: &ContainerFact) -> String {
        let last =
            fact.health_detail.as_ref().map(|detail| format!(" (last probe: {})", self.redact(detail)));
        let last = last.unwrap_or_default();
        match check {
            Check::Http(port, path) => {
                format!("does not answer GET {path} on port {port} with success{last}")
            }
            Check::Tcp(port) => format!("is not listening on port {port}{last}"),
            Check::Command(_) => format!("does not pass its health command{last}"),
        }
    }

    async fn end_of_log(&self, Placement { host, container }: &Placement) -> String {
        let request = ContainersLogs::new(container.clone(), LOG_LINES);
        let Ok(logs) = self.send(host, &request, Duration::from_secs(5)).await else { return String::new() };
        // Redacted before it is cut, so that the cut cannot leave half of a value unrecognised.
        let text = self.redact(logs.output.trim_end());
        match &text[text.ceil_char_boundary(text.len().saturating_sub(LOG_BYTES))..] {
            "" => String::new(),
            end => format!(". Its log ends:\n{end}"),
        }
    }
}
