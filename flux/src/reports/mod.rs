//! Tells Laravel how hosts and their containers stand.
//!
//! A host's reports all take one lane, so they arrive in order. Nothing waits for Laravel but the lanes.

mod backlog;
mod lane;
mod laravel;
mod report;
mod retry;

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use coolmesh_schema::names::HostId;
use time::OffsetDateTime;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use self::{
    lane::Lane,
    laravel::Laravel,
    report::{Identity, Report},
};
use crate::{
    Settings,
    metrics::Metrics,
    routing::{Event, Router},
};

/// Each takes up one of Laravel's workers, which its users need too.
const LANES: usize = 4;

pub struct Reports {
    laravel: Laravel,
    identity: Option<Identity>,
    heartbeat_interval: Duration,
    lanes: [Lane; LANES],
    hasher: RandomState,
}

impl Reports {
    /// `None` unless Laravel's address and token are both set.
    pub fn new(settings: &Settings, metrics: &Arc<Metrics>) -> anyhow::Result<Option<Self>> {
        let (Some(url), Some(token)) = (&settings.laravel_api_url, &settings.laravel_api_token) else {
            if settings.laravel_api_url.is_some() || settings.laravel_api_token.is_some() {
                tracing::warn!("nothing is reported to Laravel: that takes both its address and its token");
            }
            return Ok(None);
        };
        Ok(Some(Self {
            laravel: Laravel::new(url, token.expose())?,
            identity: Identity::of(settings),
            heartbeat_interval: settings.laravel_heartbeat_interval_secs,
            lanes: std::array::from_fn(|_| Lane::new(metrics.clone())),
            hasher: RandomState::new(),
        }))
    }

    pub fn observe(&self, host: &HostId, event: Event) {
        let lane = &self.lanes[self.hasher.hash_one(host) as usize % LANES];
        for report in Report::of(host, event, OffsetDateTime::now_utc(), self.identity.as_ref()) {
            lane.push(report);
        }
    }

    /// Ends once `finish` is cancelled and all has been delivered.
    pub async fn run(self: Arc<Self>, router: Arc<Router>, finish: CancellationToken) {
        let mut lanes = JoinSet::new();
        for number in 0..LANES {
            let (this, finish) = (self.clone(), finish.clone());
            lanes.spawn(async move { this.lanes[number].run(&this.laravel, &finish).await });
        }
        if let Some(identity) = &self.identity {
            finish.run_until_cancelled(self.beat(identity, &router)).await;
        }
        lanes.join_all().await;
    }

    /// A heartbeat is not repeated: the next one says more.
    async fn beat(&self, identity: &Identity, router: &Router) {
        let (mut ticks, mut was_heard) = (interval(self.heartbeat_interval), true);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let sent = self.laravel.send(&identity.heartbeat(router.load().hosts)).await;
            if was_heard && let Err(miss) = &sent {
                tracing::warn!("Laravel does not take the heartbeat: {miss}");
            }
            was_heard = sent.is_ok();
        }
    }
}
