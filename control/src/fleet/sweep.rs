//! Finishes on hosts what deployments could not: removes containers that are in no live plan, and brings
//! back the replicas of a serving release that a failed rollout, or somebody, left stopped or withdrawn.
//!
//! Facts are read before intent. A plan is stored before its containers are made, and a container that has
//! left every live plan never enters another, so one that is in the facts and then not in the intent is an orphan.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use coolmesh_schema::{
    facts::ContainerState,
    primitives::{
        ContainersDelete, ContainersStart, ContainersStop, Registration, ServicesRegister, ServicesUnregister,
    },
};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use super::{
    APP_LABEL, DEPLOYMENT_LABEL, GRACE_LABEL, Presence, SharedView, View, registrations, wanted::Wanted,
};
use crate::{
    error::Result,
    flux::{CallError, or_gone},
    ids::ClusterId,
    model::Placement,
    serve::Context,
    store::Intent,
    timing::CALL,
    types::State,
};

const MAX_AT_ONCE: usize = 64;

#[derive(PartialEq)]
enum Chore {
    Remove { grace_secs: u32, is_serving: bool },
    Restore(Vec<Registration>),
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
    let planned: HashSet<_> = intent.containers().map(|(_, container)| container).collect();
    let switching =
        intent.deployments.iter().filter(|live| live.state >= State::Creating && !live.state.is_final());
    let switching: HashSet<_> = switching.map(|live| &live.application_uuid).collect();

    // An orphan stands in for a replica that does not serve, unless it holds what that one needs.
    let is_well = |replica| {
        view.container(replica).is_some_and(|fact| fact.is_serving() && view.witness(&replica.host).is_some())
    };
    let short = intent
        .deployments
        .iter()
        .filter(|it| it.is_serving() && !it.spec.is_exclusive() && !it.plan.iter().all(is_well));
    let short: HashSet<_> = short.map(|serving| serving.application_uuid.as_str()).collect();

    let (mut chores, mut with_orphans) = (HashMap::new(), HashSet::new());
    let reachable: HashMap<_, _> =
        view.replica.facts.iter().filter(|(host, _)| view.presence(host) == Presence::Reachable).collect();
    for (&host, facts) in &reachable {
        for container in facts.containers.values().filter(|it| it.labels.contains_key(DEPLOYMENT_LABEL)) {
            let replica = Placement { host: host.clone(), container: container.name.clone() };
            let endpoint = facts.endpoints.get(container.name.as_str());
            let stands_in = endpoint.is_some_and(|it| it.is_serving())
                && container.labels.get(APP_LABEL).is_some_and(|app| short.contains(app.as_str()));
            if !planned.contains(&replica) && !stands_in {
                let grace_secs =
                    container.labels.get(GRACE_LABEL).and_then(|text| text.parse().ok()).unwrap_or(0);
                let is_serving = endpoint.is_some_and(|it| !it.draining);
                chores.insert(replica, Chore::Remove { grace_secs, is_serving });
                with_orphans.extend(container.labels.get(APP_LABEL).map(|app| (host, app.as_str())));
            }
        }
    }

    for owner in
        intent.deployments.iter().filter(|it| it.is_serving() && !switching.contains(&it.application_uuid))
    {
        // An orphan may hold the volume or the port that the replica beside it needs.
        let is_free =
            |replica: &&Placement| !with_orphans.contains(&(&replica.host, owner.application_uuid.as_str()));
        for replica in owner.plan.iter().filter(is_free) {
            let Some((facts, container)) = reachable.get(&replica.host).zip(view.container(replica)) else {
                continue;
            };
            let endpoint = registrations(owner, replica);
            let is_withdrawn = !endpoint.is_empty()
                && facts.endpoints.get(container.name.as_str()).is_none_or(|it| it.draining);
            let is_stopped = matches!(container.state, ContainerState::Created | ContainerState::Exited);
            let is_done =
                container.state == ContainerState::Exited && owner.spec.life().ends_with(container.exit_code);
            if (is_withdrawn || is_stopped) && !container.backing_off && !is_done {
                chores.insert(replica.clone(), Chore::Restore(endpoint));
            }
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
        Chore::Restore(endpoint) => restore(&context, &replica, endpoint).await,
    };
    if let Err(error) = &result {
        tracing::warn!(%host, %container, %error, "the sweep will try again");
    }
    // The facts need a moment to show what was done, and a host that fails needs a longer one.
    sleep(context.timing.poll * if result.is_ok() { 4 } else { 20 }).await;
    replica
}

/// The endpoint comes last, as its absence is what shows that this is not done.
async fn restore(
    context: &Context,
    replica: &Placement,
    endpoints: Vec<Registration>,
) -> Result<(), CallError> {
    context.flux.call(&replica.host, &ContainersStart { id: replica.container.clone() }, CALL).await?;
    if !endpoints.is_empty() {
        context.flux.call(&replica.host, &ServicesRegister { endpoints, stage: false }, CALL).await?;
    }
    Ok(())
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
