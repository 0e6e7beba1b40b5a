//! Takes one deployment from its stored state to its end.

use std::time::Duration;

use coolmesh_ops::trace::{Kind, Span};
use tokio::time::sleep;

use super::step::{Halt, Step};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::DeploymentId,
    serve::Context,
    store::{Deployment, Transition},
    types::State,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub async fn drive(context: Context, id: DeploymentId) -> Result<()> {
    while advance(&context, &id).await? {}
    Ok(())
}

/// Runs the step of the stored state, and stores the next. Returns false when there is none.
async fn advance(context: &Context, id: &DeploymentId) -> Result<bool> {
    let Some((deployment, budget)) = take_up(context, id).await? else { return Ok(false) };
    let span = Span::root(deployment.state.name(), Kind::Internal, deployment.traceparent.as_deref())
        .with("coolmesh.deployment", id);
    let transition = tokio::select! {
        transition = span.around(persist(context, &deployment, budget)) => transition?,
        () = moved_on(context, &deployment) => None,
    };
    if let Some(transition) = transition {
        let mut tx = context.store.write().await?;
        if tx.transition(&deployment, transition).await? {
            tx.commit().await?;
        }
    }
    Ok(true)
}

/// Starts the step's clock. A step that is taken up again gets its whole time again, because the
/// time that nobody was driving it says nothing about whether it can succeed.
async fn take_up(context: &Context, id: &DeploymentId) -> Result<Option<(Deployment, Duration)>> {
    let mut tx = context.store.write().await?;
    let unfinished = tx.load_deployment(Some(id)).await?.filter(|deployment| !deployment.state.is_final());
    let Some(deployment) = unfinished else { return Ok(None) };
    if deployment.kind.keeps_containers() && deployment.state == State::Pending {
        tx.rebase(&deployment).await?;
    }
    let earlier = tx.load_deployment(deployment.earlier_uuid()).await?;
    let budget =
        context.timing.budget(deployment.state, &deployment.spec, earlier.as_ref().map(|it| &it.spec));
    tx.extend_deadline(&deployment, Timestamp::now() + budget).await?;
    tx.commit().await?;
    tracing::info!(app = deployment.application_name, deployment = %id, state = deployment.state.name());
    Ok(Some((deployment, budget)))
}

/// Tries the step until it succeeds, fails or runs out of time.
async fn persist(context: &Context, taken: &Deployment, budget: Duration) -> Result<Option<Transition>> {
    let mut pause = context.timing.poll;
    loop {
        let Some(step) = Step::load(context, taken, budget).await? else { return Ok(None) };
        let cause = match step.attempt().await {
            Ok(transition) => return Ok(Some(transition)),
            Err(Halt::Fail(cause)) => cause,
            Err(Halt::Retry(cause)) if step.deployment.deadline_at.has_passed() => {
                format!("{} did not finish in {} s: {cause}", taken.state.name(), budget.as_secs())
            }
            Err(Halt::Retry(cause)) => {
                step.warn(format!("Trying again: {cause}")).await;
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
                continue;
            }
        };
        // Undoing cannot fail in turn, or the queue would never move.
        return Ok(Some(match taken.state {
            State::Rollback => {
                step.warn(format!("Going on without it: {cause}")).await;
                step.batch_taken_back()
            }
            State::Cleanup => {
                step.warn(format!("Leaving the rest to the sweep: {cause}")).await;
                step.end()
            }
            _ => Transition::abandon(taken).failing(cause),
        }));
    }
}

/// Returns when someone else has changed the deployment's state, or deleted it.
async fn moved_on(context: &Context, deployment: &Deployment) {
    let mut commits = context.store.commits();
    while commits.changed().await.is_ok() {
        let state = async { context.store.read().await?.state_of(&deployment.uuid).await };
        if state.await.is_ok_and(|state| state != Some(deployment.state)) {
            return;
        }
        sleep(context.timing.poll).await;
    }
}
