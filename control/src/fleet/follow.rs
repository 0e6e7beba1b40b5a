//! Follows a cluster's facts from a near and current replica, and moves to another when that one fails,
//! falls behind or is cut off.

use std::{cmp::Reverse, time::Duration};

use coolmesh_schema::{
    facts::{Member, MemberState},
    names::HostId,
    primitives::{MeshMembers, MeshWatch},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep};

use super::{SharedView, View, replica::lag};
use crate::{flux::CallError, serve::Context};

/// Short, because a host that loses power keeps its stream for a long while, and only silence shows it.
const WAIT: Duration = Duration::from_secs(1);
const PAGE_TIMEOUT: Duration = Duration::from_secs(4);
pub const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);
/// A busy replica is often a few writes behind, but not for this long on end.
const BEHIND: Duration = Duration::from_secs(3);
const MAX_CANDIDATES: usize = 8;
/// A move costs a snapshot, so a replica must be nearer by this, and by half, to be worth one.
const NEARER: Duration = Duration::from_millis(20);

/// What a replica said of itself.
struct Report {
    host: HostId,
    heard: Heard,
    lag: u64,
    round_trip: Duration,
}

/// How many hosts a replica hears. Those that can be commanded count first, and the rest break a tie.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Heard {
    connected: usize,
    all: usize,
}

pub async fn follow(context: Context, view: SharedView) {
    let mut better = None;
    loop {
        view.reaches(|view| view.connected().any(|host| view.offers::<MeshWatch>(host))).await;
        let next = match better.take() {
            Some(host) => Some(host),
            None => best(&context, &view).await.map(|report| report.host),
        };
        if let Some(host) = next {
            tokio::select! {
                error = watch(&context, &view, &host) => tracing::warn!(%host, %error, "lost the replica that was followed"),
                (other, why) = better_than(&context, &view, &host) => {
                    tracing::info!(%host, %other, "the replica that was followed {why}");
                    better = Some(other);
                    continue;
                }
                () = view.reaches(|view| !view.is_connected(&host)) => {}
            }
        }
        view.update(|view| view.via.take().is_some());
        sleep(context.timing.poll).await;
    }
}

/// Returns when there is reason to move, and somewhere to move to.
async fn better_than(context: &Context, view: &SharedView, host: &HostId) -> (HostId, &'static str) {
    let (mut current_at, mut compared_at) = (Instant::now(), Instant::now());
    view.reaches(|view| view.via.as_ref() == Some(host)).await;
    loop {
        sleep(context.timing.poll).await;
        let (heard, is_cut_off, own_lag, is_quiet) = view.read(|view| {
            let (members, heard_at) = (view.replica.members.values(), view.replica.heard_at);
            let heard = heard(view, members.clone());
            (
                heard,
                !is_most(view, heard),
                lag(members),
                heard_at.is_some_and(|at| at.elapsed() > context.timing.quiet),
            )
        });
        if own_lag == 0 {
            current_at = Instant::now();
        }
        let is_behind = current_at.elapsed() > BEHIND;
        if !(is_quiet || is_cut_off || is_behind || compared_at.elapsed() > context.timing.slow_tick) {
            continue;
        }
        compared_at = Instant::now();
        if let Some(other) = best(context, view).await.filter(|other| other.host != *host) {
            let is_far = |own: Report| own.round_trip > (other.round_trip * 2).max(other.round_trip + NEARER);
            let why = match other.heard {
                _ if is_quiet => Some("is silent"),
                more if is_cut_off => (more > heard).then_some("is cut off from the larger side of the mesh"),
                fewer if fewer < heard => None,
                _ if is_behind => (other.lag < own_lag).then_some("lags"),
                _ => ask(context, view, host.clone()).await.is_some_and(is_far).then_some("is far away"),
            };
            if let Some(why) = why {
                return (other.host, why);
            }
        }
        sleep(context.timing.poll * 3).await;
    }
}

/// The first to answer that is current and hears most hosts, and so the nearest such. Else the least bad.
async fn best(context: &Context, view: &SharedView) -> Option<Report> {
    let mut hosts: Vec<_> =
        view.read(|view| view.connected().filter(|it| view.offers::<MeshWatch>(it)).cloned().collect());
    hosts.shuffle(&mut rand::rng());
    let mut asked: FuturesUnordered<_> =
        hosts.into_iter().take(MAX_CANDIDATES).map(|host| ask(context, view, host)).collect();
    let mut reports = Vec::new();
    while let Some(answer) = asked.next().await {
        match answer {
            Some(report) if report.lag == 0 && view.read(|view| is_most(view, report.heard)) => {
                return Some(report);
            }
            other => reports.extend(other),
        }
    }
    reports.into_iter().min_by_key(|report| (Reverse(report.heard), report.lag))
}

async fn ask(context: &Context, view: &SharedView, host: HostId) -> Option<Report> {
    let start = Instant::now();
    let members = context.flux.ask(&host, &MeshMembers {}, PAGE_TIMEOUT / 2).await.ok()?;
    Some(Report {
        host,
        heard: view.read(|view| heard(view, &members)),
        lag: lag(&members),
        round_trip: start.elapsed(),
    })
}

fn heard<'a>(view: &View, members: impl IntoIterator<Item = &'a Member>) -> Heard {
    let alive: Vec<_> = members.into_iter().filter(|member| member.state == MemberState::Alive).collect();
    Heard { connected: alive.iter().filter(|member| view.is_connected(&member.id)).count(), all: alive.len() }
}

fn is_most(view: &View, heard: Heard) -> bool {
    heard.connected * 2 > view.connected().count()
}

async fn watch(context: &Context, view: &SharedView, host: &HostId) -> CallError {
    let mut request = MeshWatch { cursor: None, wait_ms: WAIT.as_millis() as u64 };
    let mut timeout = SNAPSHOT_TIMEOUT;
    loop {
        match context.flux.ask(host, &request, timeout).await {
            Ok(page) => {
                (request.cursor, timeout) = (Some(page.cursor.clone()), PAGE_TIMEOUT);
                view.update(|view| {
                    view.via = Some(host.clone());
                    view.replica.apply(page)
                });
            }
            Err(error) => return error,
        }
    }
}
