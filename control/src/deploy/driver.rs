//! Takes one deployment from its stored state to its end.

use std::time::Duration;

use tokio::time::sleep;

use super::step::{Halt, Step};
use crate::{
    api::types::State,
    clock::Timestamp,
    error::Result,
    ids::DeploymentId,
    serve::Context,
    store::{Deployment, Transition},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub async fn drive(context: Context, id: DeploymentId) {
    loop {
        match advance(&context, &id).await {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => {
                tracing::warn!(deployment = %id, %error, "cannot advance");
                sleep(LONGEST_PAUSE).await;
            }
        }
    }
}

/// Runs the step of the stored state, and stores the next. Returns false when there is none.
async fn advance(context: &Context, id: &DeploymentId) -> Result<bool> {
    let Some(deployment) = take_up(context, id).await? else { return Ok(false) };
    let transition = tokio::select! {
        transition = persist(context, &deployment) => transition?,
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
async fn take_up(context: &Context, id: &DeploymentId) -> Result<Option<Deployment>> {
    let mut tx = context.store.write().await?;
    let unfinished = tx.load_deployment(Some(id)).await?.filter(|deployment| !deployment.state.is_final());
    let Some(deployment) = unfinished else { return Ok(None) };
    let budget = context.timing.budget(deployment.state, &deployment.spec);
    tx.extend_deadline(&deployment, Timestamp::now() + budget).await?;
    tx.commit().await?;
    tracing::info!(app = deployment.application_name, deployment = %id, state = deployment.state.name());
    Ok(Some(deployment))
}

/// Tries the step until it succeeds, fails or runs out of time.
async fn persist(context: &Context, taken: &Deployment) -> Result<Option<Transition>> {
    let mut pause = context.timing.poll;
    loop {
        let Some(step) = Step::load(context, &taken.uuid, taken.state).await? else { return Ok(None) };
        let cause = match step.attempt().await {
            Ok(transition) => return Ok(Some(transition)),
            Err(Halt::Fail(cause)) => cause,
            Err(Halt::Retry(cause)) if step.deployment.deadline_at.has_passed() => {
                let budget = context.timing.budget(taken.state, &taken.spec).as_secs();
                format!("{} did not finish in {budget} s: {cause}", taken.state.name())
            }
            Err(Halt::Retry(cause)) => {
                step.warn(format!("Trying again: {cause}")).await;
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
                continue;
            }
        };
        return Ok(Some(match taken.state {
            State::Pending | State::Pulling => Transition::to(State::Failed).failing(cause),
            State::Cleanup => {
                step.warn(format!("Leaving the rest to the sweep: {cause}")).await;
                step.end()
            }
            _ => Transition::to(State::Cleanup).failing(cause),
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
