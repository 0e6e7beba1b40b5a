//! How long the controllers wait for things.

use std::time::Duration;

use crate::{
    model::{Hook, Spec},
    types::State,
};

/// The wait for an ordinary command's answer.
pub const CALL: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// Between looks at Flux's streams, and the first pause before a step is tried again.
    pub poll: Duration,
    /// Between passes that assume nothing about what was applied before.
    pub slow_tick: Duration,
    /// How long a host that has just lost its stream is still expected back.
    pub reconnect: Duration,
    /// How long a control node may be silent before another takes its place as the leader.
    pub lease: Duration,
    /// How long the replica that is followed may be silent before others are asked.
    pub quiet: Duration,
    /// How long a host may be gone before its replicas are replaced.
    pub grace: Duration,
    /// For caches to expire and requests to finish, after endpoints have left DNS.
    pub drain: Duration,
    /// How long a container with no probe must stay up to count as healthy.
    pub settle: Duration,
    /// How long a stack's service may keep exiting while it starts, as it may be waiting for another.
    pub crashing: Duration,
    /// How long a deployment waits for its certificates.
    pub certificate: Duration,
    /// Between looks for hosts whose disks are filling up.
    pub collection: Duration,
    pub placing: Duration,
    pub pulling: Duration,
    /// For each of the other steps.
    pub step: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            poll: Duration::from_millis(250),
            slow_tick: Duration::from_secs(30),
            reconnect: Duration::from_secs(10),
            lease: Duration::from_millis(1600),
            quiet: Duration::from_millis(1500),
            grace: Duration::from_secs(10),
            drain: Duration::from_secs(2),
            settle: Duration::from_secs(2),
            crashing: Duration::from_secs(90),
            certificate: Duration::from_secs(30),
            collection: Duration::from_secs(10),
            placing: Duration::from_secs(60),
            pulling: Duration::from_secs(900),
            step: Duration::from_secs(180),
        }
    }
}

impl Timing {
    /// `earlier` is the release that the deployment replaces.
    pub fn budget(&self, state: State, spec: &Spec, earlier: Option<&Spec>) -> Duration {
        let earlier = earlier.unwrap_or(spec);
        let stopping = spec.stop_grace().max(earlier.stop_grace());
        let command = |hook| spec.hook(hook).map_or(Duration::ZERO, |_| spec.command_timeout());
        match state {
            State::Pending => self.placing,
            State::Pulling => self.pulling,
            State::HealthWaiting => spec.health_deadline(),
            // Once for its turn on the builder, and once for itself.
            State::Building => {
                self.step + 2 * spec.source.build().map_or(Duration::ZERO, |build| build.timeout())
            }
            State::Starting if spec.life() == crate::model::Life::Job => self.step + spec.command_timeout(),
            State::Starting => self.step + stopping + command(Hook::Pre),
            State::Cleanup => self.step + stopping + command(Hook::Post),
            State::Rollback => self.step + stopping + earlier.health_deadline(),
            _ => self.step,
        }
    }
}
