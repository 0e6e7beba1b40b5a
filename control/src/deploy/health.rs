//! Judges a release's containers by the facts, and says what is wrong with one that fails.

use std::time::Duration;

use coolmesh_schema::{
    facts::{ContainerFact, ContainerState},
    primitives::{ContainersLogs, HealthCheck},
};
use tokio::time::timeout;

use super::{
    redact::redact,
    step::{Attempt, Halt, Step},
};
use crate::{
    api::types::{MeshState, State},
    fleet::View,
    model::Placement,
    store::Transition,
};

const LOG_LINES: u32 = 20;
const LOG_BYTES: usize = 4096;

/// The replica that holds the release back.
struct Laggard<'a> {
    replica: &'a Placement,
    has_exited: bool,
    cause: String,
}

impl Step<'_> {
    pub(super) async fn await_health(&self) -> Attempt<Transition> {
        let check = self.deployment.spec.health_check();
        self.say(match &check {
            Some(HealthCheck { port: Some(port), path: Some(path), .. }) => {
                format!("Probing GET {path} on port {port}")
            }
            Some(HealthCheck { port: Some(port), .. }) => format!("Probing TCP port {port}"),
            Some(_) => "Probing with a command".into(),
            None => "There is no probe; checking that the containers stay up".into(),
        })
        .await;
        self.require_health().await?;
        if check.is_none() {
            let faltered = self.view.reaches(|view| self.laggard(view).is_some_and(|it| it.has_exited));
            let _ = timeout(self.context.timing.settle, faltered).await;
            self.require_health().await?;
        }
        self.say("Every replica is healthy".into()).await;
        Ok(Transition::to(State::Cutover))
    }

    /// Waits until every replica may take traffic. One that has exited is not waited for.
    pub(super) async fn require_health(&self) -> Attempt {
        let _ = self
            .until(|view| match self.laggard(view) {
                Some(Laggard { has_exited: false, cause, .. }) => Err(Halt::Retry(cause)),
                _ => Ok(()),
            })
            .await;
        let Some(Laggard { replica, has_exited, cause }) = self.view.read(|view| self.laggard(view)) else {
            return Ok(());
        };
        if !has_exited && !self.deployment.deadline_at.has_passed() {
            return Err(Halt::Retry(cause));
        }
        let budget = self.context.timing.budget(self.deployment.state, &self.deployment.spec).as_secs();
        let cause = if has_exited { cause } else { format!("not healthy after {budget} s: {cause}") };
        Err(Halt::Fail(cause + &self.end_of_log(replica).await))
    }

    fn laggard(&self, view: &View) -> Option<Laggard<'_>> {
        let judge = |replica| {
            let (has_exited, problem) = self.problem(view, replica)?;
            let cause = format!("{} on {} {problem}", replica.container, view.name(&replica.host));
            Some(Laggard { replica, has_exited, cause })
        };
        self.deployment.plan.iter().filter_map(judge).min_by_key(|laggard| !laggard.has_exited)
    }

    /// Whether it has exited, and the problem in words.
    fn problem(&self, view: &View, replica: &Placement) -> Option<(bool, String)> {
        let waiting = |problem: String| Some((false, problem));
        let state = view.mesh_state(&replica.host);
        if state != MeshState::Alive {
            return waiting(format!("cannot be seen: its host is {} in the mesh", state.name()));
        }
        let Some(fact) = view.container(replica) else { return waiting("is not in the host's facts".into()) };
        if fact.state == ContainerState::Exited || fact.restarts > 0 {
            return Some((
                true,
                fact.exit_code.map_or("exited".into(), |code| format!("exited with code {code}")),
            ));
        }
        match self.deployment.spec.health_check() {
            _ if fact.is_serving() => None,
            Some(check) if fact.state == ContainerState::Running => waiting(self.failed_probe(&check, fact)),
            _ => waiting("is not running".into()),
        }
    }

    fn failed_probe(&self, HealthCheck { port, path, .. }: &HealthCheck, fact: &ContainerFact) -> String {
        let last =
            fact.health_detail.as_ref().map(|detail| format!(" (last probe: {})", redact(detail, &self.env)));
        let last = last.unwrap_or_default();
        match (port, path) {
            (Some(port), Some(path)) => {
                format!("does not answer GET {path} on port {port} with success{last}")
            }
            (Some(port), None) => format!("is not listening on port {port}{last}"),
            (None, _) => format!("does not pass its probe{last}"),
        }
    }

    async fn end_of_log(&self, Placement { host, container }: &Placement) -> String {
        let request = ContainersLogs::new(container.clone(), LOG_LINES);
        let Ok(logs) = self.send(host, &request, Duration::from_secs(5)).await else { return String::new() };
        // Redacted before it is cut, so that the cut cannot leave half of a value unrecognised.
        let text = redact(logs.output.trim_end(), &self.env);
        match &text[text.ceil_char_boundary(text.len().saturating_sub(LOG_BYTES))..] {
            "" => String::new(),
            end => format!(". Its log ends:\n{end}"),
        }
    }
}
