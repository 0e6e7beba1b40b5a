//! Notices replicas that are gone or have to go, and queues a deployment that replaces them.
//!
//! So a replacement is placed, checked and given traffic like any new replica, and the one that it
//! replaces stays in the plan, untouched, until then.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use coolmesh_schema::primitives::ContainersList;
use tokio::time::{Instant, sleep};

use super::Survey;
use crate::{
    error::Result,
    fleet::{Presence, SharedView, View, WantedNow},
    ids::AppId,
    model::Placement,
    serve::Context,
    store::Deployment,
    types::{Duty, Standing},
};

/// Between two attempts that leave the same wounds. A change in the cluster ends the wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Wound {
    /// Its host no longer has it.
    Removed,
    Draining,
    /// Its host was removed by force.
    Evicted,
    Away(Standing),
    /// It is only reported: another host would run the same image.
    CrashLoop,
}

type Wounds = Vec<(Placement, Wound)>;

/// An application that had wounds at the last look.
struct Patient {
    /// With how many hosts could take a replica then.
    seen: (Wounds, usize),
    pause: Duration,
    due: Instant,
    /// What its events have said already.
    said: HashSet<String>,
}

pub async fn heal(context: Context, view: SharedView, wanted: WantedNow) {
    let mut patients: HashMap<AppId, Patient> = HashMap::new();
    loop {
        sleep(context.timing.poll).await;
        let wanted = wanted.borrow().clone();
        let live = || wanted.intent.deployments.iter();
        let busy: HashSet<_> =
            live().filter(|it| !it.state.is_final()).map(|it| &it.application_uuid).collect();
        let (wounded, open) = view.read(|view| {
            let examined =
                live().filter(|it| it.is_serving()).map(|serving| (serving, wounds(view, serving)));
            let open = view.servers.values().filter(|it| it.duty == Duty::Open && view.is_usable(&it.uuid));
            (Vec::from_iter(examined.filter(|(_, wounds)| !wounds.is_empty())), open.count())
        });
        let apps: HashSet<_> = wounded.iter().map(|(serving, _)| &serving.application_uuid).collect();
        // A crash loop shows only while it rests, and is not news each time.
        patients.retain(|app, it| apps.contains(app) || it.has_crashed() && it.due.elapsed() < LONGEST_PAUSE);
        for (serving, wounds) in wounded.into_iter().filter(|(it, _)| !busy.contains(&it.application_uuid)) {
            let (seen, first_pause) = ((wounds, open), context.timing.poll * 4);
            let new = || Patient {
                seen: seen.clone(),
                pause: first_pause,
                due: Instant::now(),
                said: HashSet::new(),
            };
            let patient = patients.entry(serving.application_uuid.clone()).or_insert_with(new);
            if patient.seen != seen {
                (patient.seen, patient.pause, patient.due) = (seen, first_pause, Instant::now());
            }
            if patient.due <= Instant::now() {
                if let Err(error) = treat(&context, &view, serving, patient).await {
                    tracing::warn!(app = serving.application_name, %error, "cannot heal it yet");
                }
                (patient.due, patient.pause) =
                    (Instant::now() + patient.pause, (patient.pause * 2).min(LONGEST_PAUSE));
            }
        }
    }
}

impl Patient {
    fn has_crashed(&self) -> bool {
        self.seen.0.iter().any(|(_, wound)| *wound == Wound::CrashLoop)
    }
}

fn wounds(view: &View, serving: &Deployment) -> Wounds {
    let examine = |replica: &Placement| {
        let (host, standing) = (&replica.host, view.standing(&replica.host));
        let wound = match view.container(replica) {
            _ if !view.servers.contains_key(host) => Wound::Evicted,
            _ if view.servers[host].duty == Duty::Draining => Wound::Draining,
            _ if view.has_waited_for(host) && standing != Standing::Missing => Wound::Away(standing),
            _ if view.presence(host) != Presence::Reachable => return None,
            None => Wound::Removed,
            Some(fact) => fact.backing_off.then_some(Wound::CrashLoop)?,
        };
        Some((replica.clone(), wound))
    };
    serving.plan.iter().filter_map(examine).collect()
}

async fn treat(
    context: &Context,
    view: &SharedView,
    serving: &Deployment,
    patient: &mut Patient,
) -> Result<()> {
    let (mut causes, mut news) = (Vec::new(), Vec::new());
    for (Placement { host, container }, wound) in &patient.seen.0 {
        let (name, at) = (view.read(|view| view.name(host).to_owned()), container);
        match wound {
            Wound::Removed => {
                // The facts may be behind, so the host itself is asked.
                let listed = context.flux.call(host, &ContainersList {}, LIST_TIMEOUT).await;
                if listed.is_ok_and(|listed| listed.iter().all(|it| it.name != *container)) {
                    causes.push(format!("{at} has been removed from {name}"));
                }
            }
            Wound::Evicted => {
                // A new leader's view may only have yet to hear of the server.
                let removed = context.store.read().await?.removed_servers(&serving.cluster_uuid).await?;
                let Some(server) = removed.iter().find(|it| it.uuid == *host) else { continue };
                let cause = format!("{} has been removed", server.name());
                if !serving.spec.has_data() {
                    causes.push(cause);
                } else {
                    news.push((
                        "heal.blocked",
                        format!("{cause} with its volume; a deployment would start an empty one"),
                    ));
                }
            }
            Wound::Draining => causes.push(format!("{name} is being drained")),
            Wound::Away(standing) if standing.is_given_up() => {
                causes.push(format!("{name} {}", standing.describe()))
            }
            Wound::Away(standing) => news.push(("heal.paused", format!("{name} {}", standing.describe()))),
            Wound::CrashLoop => {
                let line = format!(
                    "{at} on {name} keeps exiting, and is started again at longer and longer intervals"
                );
                news.push(("replica.crash_loop", line));
            }
        }
    }
    causes.dedup();
    let (why, mut is_curable) = (causes.join("; "), false);
    if !causes.is_empty() {
        let mut tx = context.store.read().await?;
        if !tx.is_settled(serving).await? {
            return Ok(());
        }
        let survey = Survey::healing(&mut tx, view, serving).await?;
        is_curable = survey.adds_replicas();
        let obstacle = survey.plan.misfit.map(|misfit| misfit.to_string()).or(survey.obstacle);
        news.extend(
            obstacle
                .filter(|_| !is_curable)
                .map(|obstacle| ("heal.blocked", format!("{why}, but {obstacle}"))),
        );
    }
    // The lines after the first hold figures that keep changing.
    let gist = |line: &str| line.lines().next().unwrap_or_default().to_owned();
    news.retain(|(_, line)| !patient.said.contains(&gist(line)));
    news.dedup();
    if is_curable || !news.is_empty() {
        let mut tx = context.store.write().await?;
        for (kind, line) in &news {
            tracing::warn!(app = serving.application_name, "{line}");
            tx.record(&serving.application_uuid, None, kind, line).await?;
        }
        if is_curable {
            tx.queue_heal(serving, &why).await?;
        }
        tx.commit().await?;
        patient.said.extend(news.iter().map(|(_, line)| gist(line)));
    }
    Ok(())
}
