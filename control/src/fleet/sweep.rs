//! Finishes on hosts what deployments could not: removes containers that no live deployment owns, and
//! puts back the endpoints of a serving release that a failed cutover left withdrawn.
//!
//! Facts are read before intent. A deployment is stored before it makes a container, and is never live
//! again once it is not, so a container that is in the facts and then not in the intent is an orphan.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use coolmesh_schema::primitives::{
    ContainersDelete, ContainersStop, Registration, ServicesRegister, ServicesUnregister,
};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use super::{DEPLOYMENT_LABEL, GRACE_LABEL, Presence, SharedView, View, registration, wanted::Wanted};
use crate::{
    api::types::State,
    error::Result,
    flux::{CallError, or_gone},
    ids::ClusterId,
    model::Placement,
    serve::Context,
    store::Intent,
    timing::CALL,
};

const MAX_AT_ONCE: usize = 64;

#[derive(PartialEq)]
enum Chore {
    Remove { grace_secs: u32, is_serving: bool },
    Register(Registration),
}

pub async fn sweep(
    context: Context,
    cluster: ClusterId,
    view: SharedView,
    mut wanted: watch::Receiver<Arc<Wanted>>,
) {
    let (mut facts, mut running, mut busy) = (view.changes(), JoinSet::new(), HashSet::new());
    loop {
        let known = wanted.borrow_and_update().clone();
        let mut suspected = chores(&facts.borrow_and_update(), &known.intent);
        suspected.retain(|replica, _| !busy.contains(replica));
        match confirm(&context, &cluster, &view, suspected).await {
            Ok(confirmed) => {
                for (replica, chore) in confirmed.into_iter().take(MAX_AT_ONCE - busy.len()) {
                    busy.insert(replica.clone());
                    running.spawn(carry_out(context.clone(), replica, chore));
                }
            }
            Err(error) => tracing::warn!(%error, "cannot read the intent to sweep by"),
        }
        sleep(context.timing.poll).await;
        tokio::select! {
            _ = facts.changed() => {}
            Ok(()) = wanted.changed() => {}
            Some(Ok(replica)) = running.join_next() => drop(busy.remove(&replica)),
            () = sleep(context.timing.slow_tick) => {}
        }
        while let Some(Ok(replica)) = running.try_join_next() {
            busy.remove(&replica);
        }
    }
}

/// Keeps the chores that intent read after their facts still calls for.
async fn confirm(
    context: &Context,
    cluster: &ClusterId,
    view: &SharedView,
    mut suspected: HashMap<Placement, Chore>,
) -> Result<HashMap<Placement, Chore>> {
    if !suspected.is_empty() {
        let intent = context.store.read().await?.intent(cluster).await?;
        let now = view.read(|view| chores(view, &intent));
        suspected.retain(|replica, chore| now.get(replica) == Some(chore));
    }
    Ok(suspected)
}

fn chores(view: &View, intent: &Intent) -> HashMap<Placement, Chore> {
    let live: HashMap<_, _> = intent.deployments.iter().map(|live| (live.uuid.as_str(), live)).collect();
    let switching =
        intent.deployments.iter().filter(|live| matches!(live.state, State::Cutover | State::Cleanup));
    let switching: HashSet<_> = switching.map(|live| &live.application_uuid).collect();

    let mut chores = HashMap::new();
    for (host, facts) in view.facts.iter().filter(|(host, _)| view.presence(host) == Presence::Reachable) {
        for container in facts.containers.values() {
            let Some(owner) = container.labels.get(DEPLOYMENT_LABEL) else { continue };
            let replica = Placement { host: host.clone(), container: container.name.clone() };
            let endpoint = facts.endpoints.get(container.name.as_str());
            let chore = match live.get(owner.as_str()) {
                None => Some(Chore::Remove {
                    grace_secs: container
                        .labels
                        .get(GRACE_LABEL)
                        .and_then(|text| text.parse().ok())
                        .unwrap_or(0),
                    is_serving: endpoint.is_some_and(|endpoint| !endpoint.draining),
                }),
                Some(owner) if owner.is_serving() && !switching.contains(&owner.application_uuid) => {
                    let is_withdrawn = endpoint.is_none_or(|endpoint| endpoint.draining);
                    is_withdrawn.then(|| registration(owner, &replica)).flatten().map(Chore::Register)
                }
                Some(_) => None,
            };
            chores.extend(chore.map(|chore| (replica, chore)));
        }
    }
    chores
}

/// Returns the replica once it may be looked at again.
async fn carry_out(context: Context, replica: Placement, chore: Chore) -> Placement {
    let Placement { host, container } = &replica;
    let result = match chore {
        Chore::Remove { grace_secs, is_serving } => {
            tracing::info!(%host, %container, "removing a container that no deployment owns");
            remove(&context, &replica, grace_secs, is_serving).await
        }
        Chore::Register(endpoint) => {
            context.flux.call(host, &ServicesRegister { endpoints: vec![endpoint] }, CALL).await.map(drop)
        }
    };
    if let Err(error) = &result {
        tracing::warn!(%host, %container, %error, "the sweep will try again");
    }
    // The facts need a moment to show what was done, and a host that fails needs a longer one.
    sleep(context.timing.poll * if result.is_ok() { 4 } else { 20 }).await;
    replica
}

async fn remove(
    context: &Context,
    replica: &Placement,
    grace_secs: u32,
    is_serving: bool,
) -> Result<(), CallError> {
    let (flux, Placement { host, container }) = (&context.flux, replica);
    if is_serving {
        flux.call(host, &ServicesUnregister { ids: vec![replica.endpoint()], drain: true }, CALL).await?;
        sleep(context.timing.drain).await;
    }
    let stop = ContainersStop { id: container.clone(), timeout_seconds: grace_secs };
    if let Err(error) = or_gone(flux.call(host, &stop, CALL + Duration::from_secs(grace_secs.into())).await) {
        tracing::debug!(%host, %container, %error, "it did not stop, and is deleted by force");
    }
    or_gone(flux.call(host, &ContainersDelete { id: container.clone(), force: true }, CALL).await)
}
