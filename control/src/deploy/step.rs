//! One attempt at a deployment's present step, and the means that every step uses.

use std::{collections::BTreeSet, time::Duration};

use coolmesh_schema::{names::HostId, primitives::Primitive};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use crate::{
    error::{Error, Result},
    fleet::{Part, SharedView, View},
    flux::CallError,
    model::{Batch, Placement, Redactor, ReleaseEnv},
    serve::Context,
    store::{Deployment, Transition},
    types::{Kind, Standing, State},
    workload::Workload,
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

impl Halt {
    /// A failure ends with the output that led to it. A reason to retry stays one line.
    pub fn quoting(self, output: &str) -> Self {
        match self {
            Self::Fail(cause) if !output.is_empty() => {
                Self::Fail(format!("{cause}. Its output ends:\n{output}"))
            }
            other => other,
        }
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Retry(error.to_string())
    }
}

pub struct Step<'a> {
    pub context: &'a Context,
    pub view: SharedView,
    pub deployment: Deployment,
    /// The one that it replaces, or that it leaves serving if it fails.
    pub earlier: Option<Deployment>,
    pub batches: Vec<Batch>,
    pub env: ReleaseEnv,
    /// How long the step may take in all.
    pub budget: Duration,
    pub redactor: Redactor,
}

impl<'a> Step<'a> {
    /// `None` if the deployment is no longer in the state that it was taken up in.
    pub async fn load(context: &'a Context, taken: &Deployment, budget: Duration) -> Result<Option<Self>> {
        let mut tx = context.store.read().await?;
        let found = tx.load_deployment(Some(&taken.uuid)).await?;
        let Some(deployment) = found.filter(|now| (now.state, now.batch) == (taken.state, taken.batch))
        else {
            return Ok(None);
        };
        let earlier = tx.load_deployment(deployment.earlier_uuid()).await?;
        let env = tx.release_env(&deployment.release_uuid).await?;
        let mut redactor = env.redactor();
        if let Some(earlier) = &earlier {
            redactor.merge(tx.release_env(&earlier.release_uuid).await?.redactor());
        }
        let (view, batches) =
            (context.fleet.view(&deployment.cluster_uuid), deployment.batches(earlier.as_ref()));
        Ok(Some(Self { context, view, deployment, earlier, batches, env, budget, redactor }))
    }

    pub async fn attempt(&self) -> Attempt<Transition> {
        if (State::Creating..=State::Cutover).contains(&self.deployment.state) {
            self.view.read(|view| self.require_hosts(view))?;
        }
        match self.deployment.state {
            State::Pending => self.place().await,
            State::Building => self.build().await,
            State::Pulling => self.pull().await,
            State::Creating => self.create().await,
            State::Starting => self.start().await,
            State::HealthWaiting => self.await_health().await,
            State::Cutover => self.cut_over().await,
            State::Rollback => self.take_back().await,
            State::Cleanup => self.clean_up().await,
            State::Running | State::Stopped | State::Failed | State::Cancelled => Ok(self.end()),
        }
    }

    /// Waiting out the step's deadline for a host that is lost would also hold up the application's healing.
    fn require_hosts(&self, view: &View) -> Attempt {
        for Placement { host, .. } in self.batches.iter().flat_map(|batch| &batch.new) {
            let standing = view.standing(host);
            if !matches!(standing, Standing::Present | Standing::Missing) && view.has_waited_for(host) {
                return Err(Halt::Fail(format!("{} {}", view.name(host), standing.describe())));
            }
        }
        Ok(())
    }

    pub fn end(&self) -> Transition {
        Transition::to(match &self.deployment {
            Deployment { is_cancelled: true, .. } => State::Cancelled,
            Deployment { error: Some(_), .. } => State::Failed,
            Deployment { kind: Kind::Stop, .. } => State::Stopped,
            _ => State::Running,
        })
    }

    pub fn batch(&self) -> &Batch {
        &self.batches[self.deployment.batch]
    }

    /// The replicas that this deployment makes, as against those that it keeps.
    pub fn new_replicas(&self) -> Vec<Placement> {
        self.batches.iter().flat_map(|batch| batch.new.clone()).collect()
    }

    /// For whatever a host or a container wrote.
    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    pub fn name(&self, host: &HostId) -> String {
        self.view.read(|view| view.name(host).to_owned())
    }

    pub async fn workload(&self) -> Attempt<Workload<'_>> {
        let volumes = self.context.store.read().await?.volumes_of(&self.deployment.application_uuid).await?;
        Ok(Workload { deployment: &self.deployment, env: &self.env, volumes })
    }

    pub async fn say(&self, line: String) {
        self.log(Entry::News, vec![line]).await;
    }

    pub async fn warn(&self, line: String) {
        self.log(Entry::Problem, vec![line]).await;
    }

    pub async fn output(&self, pieces: Vec<String>) {
        if !pieces.is_empty() {
            self.log(Entry::Output, pieces).await;
        }
    }

    /// A line that cannot be stored is no reason to stop.
    async fn log(&self, entry: Entry, texts: Vec<String>) {
        let uuid = &self.deployment.uuid;
        let write = async {
            let mut tx = self.context.store.write().await?;
            for text in &texts {
                match entry {
                    Entry::Output => tx.log_output(uuid, false, text).await?,
                    _ => tx.log(uuid, entry == Entry::Problem, text).await?,
                }
            }
            tx.commit().await
        };
        if let Err(error) = write.await {
            tracing::warn!(deployment = %uuid, %error, "cannot write to its log");
        }
    }

    pub async fn send<P: Primitive>(
        &self,
        host: &HostId,
        request: &P,
        limit: Duration,
    ) -> Result<P::Reply, CallError> {
        self.view.unless_away(host, self.context.flux.call(host, request, limit.min(self.time_left()))).await
    }

    /// Gives up on work with a host at the deadline, or when the mesh loses the host.
    pub async fn guard<T>(
        &self,
        host: &HostId,
        work: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let late = |_| Err(CallError::Unreachable("it has not ended".into()));
        timeout(self.time_left(), self.view.unless_away(host, work)).await.unwrap_or_else(late)
    }

    fn time_left(&self) -> Duration {
        self.deployment.deadline_at.remaining().max(SHORTEST_CALL)
    }

    /// `action` completes "cannot ...". What the host said is redacted, since it may quote the command.
    pub fn halt(&self, action: &str, host: &HostId, error: &CallError) -> Halt {
        let cause = format!("cannot {action} on {}: {}", self.name(host), self.redact(&error.to_string()));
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

    /// The rest are on hosts that are away, and are the sweep's when those return.
    pub async fn within_reach(&self, replicas: &[Placement]) -> Attempt<Vec<Placement>> {
        if replicas.is_empty() {
            return Ok(Vec::new());
        }
        let hosts = self.reachable().await?;
        Ok(replicas.iter().filter(|replica| hosts.contains(&replica.host)).cloned().collect())
    }

    /// The revision that hosts have once they have been given this state.
    pub async fn revision(&self) -> Attempt<i64> {
        Ok(self.context.store.read().await?.revision(&self.deployment.cluster_uuid).await?)
    }

    /// Waits until every reachable host has these parts of its configuration up to date.
    pub async fn await_configuration(&self, parts: &[Part]) -> Attempt {
        let revision = self.revision().await?;
        self.until(|view| view.require_applied(revision, parts).map_err(Halt::Retry)).await
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    News,
    Problem,
    /// Of a build or a command, where a line may rightly come twice.
    Output,
}

/// Runs them all to their ends, so that no command is in flight when the next state begins.
/// A failure outranks a reason to retry.
pub async fn all<T>(attempts: impl IntoIterator<Item = impl Future<Output = Attempt<T>>>) -> Attempt<Vec<T>> {
    let attempts: Vec<_> = attempts.into_iter().collect();
    let mut results: Vec<_> = stream::iter(attempts).buffer_unordered(MAX_IN_FLIGHT).collect().await;
    results.sort_by_key(|result| !matches!(result, Err(Halt::Fail(_))));
    results.into_iter().collect()
}
