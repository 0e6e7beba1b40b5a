//! Slows down a container that keeps exiting. Podman's restart policies start it again at once, for ever.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use coolmesh_schema::names::ContainerName;

use super::Containers;
use crate::runtime::leases::Resume;

/// So many restarts in a row are a crash loop.
const TOLERATED: u32 = 5;
/// A run this long ends the row.
const RECOVERED: Duration = Duration::from_secs(60);
const FIRST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Crashes(BTreeMap<ContainerName, Streak>);

struct Streak {
    restarts: u32,
    /// When its present run began, or its next is to.
    started: Instant,
    is_resting: bool,
}

impl Crashes {
    /// Counts a restart, and gives the rest that it calls for.
    fn note(&mut self, name: &ContainerName, now: Instant) -> Option<Duration> {
        self.0.retain(|_, streak| {
            streak.is_resting || now.saturating_duration_since(streak.started) < RECOVERED
        });
        let streak =
            self.0.entry(name.clone()).or_insert(Streak { restarts: 0, started: now, is_resting: false });
        if streak.is_resting {
            return None;
        }
        streak.restarts += 1;
        let doublings = streak.restarts.checked_sub(TOLERATED);
        let rest = doublings.map(|doublings| (FIRST_REST * 2_u32.pow(doublings.min(10))).min(LONGEST_REST));
        (streak.started, streak.is_resting) = (now + rest.unwrap_or_default(), rest.is_some());
        rest
    }

    pub fn is_resting(&self, name: &ContainerName) -> bool {
        self.0.get(name).is_some_and(|streak| streak.is_resting)
    }

    /// A caller's word on whether it runs comes before ours.
    pub fn end_rest(&mut self, name: &ContainerName) {
        self.0
            .entry(name.clone())
            .and_modify(|streak| (streak.is_resting, streak.started) = (false, Instant::now()));
    }

    fn is_due(&self, name: &ContainerName) -> bool {
        self.0.get(name).is_some_and(|streak| streak.is_resting && streak.started <= Instant::now())
    }
}

impl Containers {
    /// For each restart by a policy. The ingress is left alone, as its start is what reports a bad configuration.
    pub(in crate::runtime) fn note_restart(self: &Arc<Self>, name: ContainerName) {
        let rest =
            (name != ContainerName::ingress()).then(|| self.crashes.lock().note(&name, Instant::now()));
        let Some(rest) = rest.flatten() else { return };
        let containers = self.clone();
        tokio::spawn(async move {
            if let Err(error) = containers.rest(&name, rest).await {
                tracing::warn!(container = %name, "cannot pace a crash loop: {error:#}");
                containers.crashes.lock().end_rest(&name);
                containers.refresh(&name).await.ok();
            }
        });
    }

    /// Its lease says that it should run, so a coold that starts meanwhile starts it too.
    async fn rest(&self, name: &ContainerName, rest: Duration) -> Result<()> {
        let (found, turns) = self.take_turn(name).await?;
        if !self.crashes.lock().is_resting(name) {
            return Ok(());
        }
        anyhow::ensure!(!found.is_at_rest(), "it has been stopped");
        tracing::warn!(container = %name, "it keeps exiting; its next start is in {} s", rest.as_secs());
        self.set_resume(name, Resume::Yes).await?;
        self.conclude(name, self.halt(&found, 1).await).await?;
        drop(turns);
        tokio::time::sleep(rest).await;
        let (same, _turns) = self.take_turn(&found.id).await?;
        if self.crashes.lock().is_due(name) {
            self.conclude(name, self.run(&same, None).await).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_begin_at_the_fifth_restart_double_to_a_limit_and_end_after_a_good_run() {
        let (mut crashes, name, mut now) = (Crashes::default(), "web".parse().unwrap(), Instant::now());
        let mut crash = |after: u64| {
            now += Duration::from_secs(after);
            let rest = crashes.note(&name, now).unwrap_or_default();
            now += rest;
            crashes.0.values_mut().for_each(|streak| streak.is_resting = false);
            rest.as_secs()
        };
        assert_eq!([1; 12].map(&mut crash), [0, 0, 0, 0, 5, 10, 20, 40, 80, 160, 300, 300]);
        assert_eq!([59, 60, 1].map(crash), [300, 0, 0]);
    }
}
