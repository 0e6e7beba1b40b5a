//! One attempt at a deployment's present step, and the means that every step uses.

use std::{collections::BTreeSet, time::Duration};

use coolmesh_schema::{
    names::HostId,
    primitives::{EnvVar, Primitive},
};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::redact::redact;
use crate::{
    api::types::State,
    error::{Error, Result},
    fleet::{Part, Presence, SharedView, View},
    flux::CallError,
    ids::DeploymentId,
    serve::Context,
    store::{Deployment, Transition},
};

/// The most commands that one step has in flight, well inside a host's queue at Flux.
const MAX_IN_FLIGHT: usize = 32;
/// A command that is sent at the very deadline still gets this long.
const SHORTEST_CALL: Duration = Duration::from_secs(5);
/// How long a wait lasts before the log says what it is for.
const QUIET: Duration = Duration::from_secs(3);

/// Why an attempt stopped short.
#[derive(Debug)]
pub enum Halt {
    /// Another attempt may succeed.
    Retry(String),
    Fail(String),
}

pub type Attempt<T = ()> = std::result::Result<T, Halt>;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Retry(error.to_string())
    }
}

pub struct Step<'a> {
    pub context: &'a Context,
    pub view: SharedView,
    pub deployment: Deployment,
    pub env: Vec<EnvVar>,
}

impl<'a> Step<'a> {
    /// `None` if the deployment is no longer in `state`.
    pub async fn load(context: &'a Context, id: &DeploymentId, state: State) -> Result<Option<Self>> {
        let mut tx = context.store.read().await?;
        let found = tx.load_deployment(Some(id)).await?.filter(|deployment| deployment.state == state);
        let Some(deployment) = found else { return Ok(None) };
        let env = tx.release_env(&deployment.release_uuid).await?;
        Ok(Some(Self { context, view: context.fleet.view(&deployment.cluster_uuid), deployment, env }))
    }

    pub async fn attempt(&self) -> Attempt<Transition> {
        match self.deployment.state {
            State::Pending => self.place().await,
            State::Pulling => self.pull().await,
            State::Creating => self.create().await,
            State::Starting => self.start().await,
            State::HealthWaiting => self.await_health().await,
            State::Cutover => self.cut_over().await,
            State::Cleanup => self.clean_up().await,
            State::Running | State::Failed => Ok(self.end()),
        }
    }

    pub fn end(&self) -> Transition {
        match self.deployment.error {
            None => Transition::to(State::Running)
                .noting(format!("Release {} is running", self.deployment.number)),
            Some(_) => Transition::to(State::Failed),
        }
    }

    pub fn name(&self, host: &HostId) -> String {
        self.view.read(|view| view.name(host).to_owned())
    }

    pub async fn say(&self, line: String) {
        self.log(false, line).await;
    }

    pub async fn warn(&self, line: String) {
        self.log(true, line).await;
    }

    /// A line that cannot be stored is no reason to stop.
    async fn log(&self, is_problem: bool, line: String) {
        let write = async {
            let mut tx = self.context.store.write().await?;
            tx.log(&self.deployment.uuid, is_problem, &line).await?;
            tx.commit().await
        };
        if let Err(error) = write.await {
            tracing::warn!(deployment = %self.deployment.uuid, %error, "cannot write to its log");
        }
    }

    /// Sends a command, and gives up on it at the deadline or when the mesh loses the host.
    pub async fn send<P: Primitive>(
        &self,
        host: &HostId,
        request: &P,
        limit: Duration,
    ) -> Result<P::Reply, CallError> {
        let limit = limit.min(self.deployment.deadline_at.remaining().max(SHORTEST_CALL));
        tokio::select! {
            biased;
            () = self.view.reaches(|view| view.presence(host) == Presence::Away) => {
                Err(CallError::Unreachable("the host is not connected, or is down in the mesh".into()))
            }
            result = self.context.flux.call(host, request, limit) => result,
        }
    }

    /// `action` completes "cannot ...". What the host said is redacted, since it may quote the command.
    pub fn halt(&self, action: &str, host: &HostId, error: &CallError) -> Halt {
        let cause =
            format!("cannot {action} on {}: {}", self.name(host), redact(&error.to_string(), &self.env));
        if error.is_transient() { Halt::Retry(cause) } else { Halt::Fail(cause) }
    }

    /// Waits for as long as `check` says to retry, up to the deadline.
    pub async fn until<T>(&self, check: impl Fn(&View) -> Attempt<T>) -> Attempt<T> {
        let (mut changes, mut speak_at) = (self.view.changes(), Instant::now() + QUIET);
        loop {
            let checked = check(&changes.borrow_and_update());
            match checked {
                Err(Halt::Retry(cause)) if !self.deployment.deadline_at.has_passed() => {
                    if speak_at <= Instant::now() {
                        self.say(format!("Waiting: {cause}")).await;
                        speak_at = Instant::now() + QUIET;
                    }
                }
                settled => return settled,
            }
            // Presence also changes with time alone.
            let _ = timeout(self.context.timing.poll, changes.changed()).await;
        }
    }

    pub async fn reachable(&self) -> Attempt<BTreeSet<HostId>> {
        self.until(|view| view.reachable().map_err(Halt::Retry)).await
    }

    /// The revision that hosts have once they have been given this state.
    pub async fn revision(&self) -> Attempt<i64> {
        Ok(self.context.store.read().await?.revision(&self.deployment.cluster_uuid).await?)
    }

    /// Waits until every reachable host has these parts of its configuration up to date.
    pub async fn await_configuration(&self, parts: &[Part]) -> Attempt {
        let revision = self.revision().await?;
        self.until(|view| {
            let hosts = view.reachable().map_err(Halt::Retry)?;
            let hosts = hosts.iter().filter(|host| view.runs_containers(host));
            for (host, &part) in hosts.flat_map(|host| parts.iter().map(move |part| (host, part))) {
                let applied = view.applied(host, part);
                if applied.revision < revision {
                    let why = applied.error.map(|error| format!(": {error}")).unwrap_or_default();
                    return Err(Halt::Retry(format!(
                        "{} has not applied the {}{why}",
                        view.name(host),
                        part.name()
                    )));
                }
            }
            Ok(())
        })
        .await
    }
}

/// Runs them all to their ends, so that no command is in flight when the next state begins.
/// A failure outranks a reason to retry.
pub async fn all<T>(attempts: impl IntoIterator<Item = impl Future<Output = Attempt<T>>>) -> Attempt<Vec<T>> {
    let attempts: Vec<_> = attempts.into_iter().collect();
    let mut results: Vec<_> = stream::iter(attempts).buffer_unordered(MAX_IN_FLIGHT).collect().await;
    results.sort_by_key(|result| !matches!(result, Err(Halt::Fail(_))));
    results.into_iter().collect()
}
