//! When an address may be dialled again.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use crate::protocol::Time;

const MAX_DIALLING: usize = 64;
const MIN_PAUSE: Duration = Duration::from_millis(100);
/// Dials that fail at once are spaced out this often. Those that time out are spaced already.
const MAX_DOUBLINGS: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The pause is this fraction of the time for which an address has been failing: a short cut heals
/// at once, and a host that is long gone costs little.
const PATIENCE: u32 = 30;

#[derive(Default)]
pub struct Dialler {
    attempts: BTreeMap<SocketAddr, Attempt>,
    dialling: usize,
}

#[derive(Default)]
struct Attempt {
    under_way: bool,
    started: Time,
    failing_since: Option<Time>,
    failures: u32,
    next: Time,
}

impl Dialler {
    /// Whether to dial now. If not, `wake` is brought forward to when it is worth asking again.
    pub fn start(&mut self, address: SocketAddr, now: Time, wake: &mut Time) -> bool {
        let attempt = self.attempts.entry(address).or_default();
        if attempt.under_way || self.dialling >= MAX_DIALLING {
            return false;
        }
        if now < attempt.next {
            *wake = attempt.next.min(*wake);
            return false;
        }
        attempt.under_way = true;
        attempt.started = now;
        self.dialling += 1;
        true
    }

    pub fn finish(&mut self, address: SocketAddr, answered: bool, now: Time) {
        let attempt = self.attempts.entry(address).or_default();
        self.dialling -= usize::from(std::mem::take(&mut attempt.under_way));
        attempt.failing_since = if answered { None } else { attempt.failing_since.or(Some(now)) };
        let failing = attempt.failing_since.map(|since| now - since).unwrap_or_default();
        attempt.failures = if answered { 0 } else { (attempt.failures + 1).min(MAX_DOUBLINGS) };
        let paced = attempt.started + MIN_PAUSE * (1 << attempt.failures);
        attempt.next = attempt.next.max(paced).max(now + (failing / PATIENCE).min(MAX_PAUSE));
    }

    /// The host there answers, and will not have us.
    pub fn shun(&mut self, address: SocketAddr, now: Time) {
        self.attempts.entry(address).or_default().next = now + MAX_PAUSE;
    }

    pub fn is_failing(&self, address: SocketAddr) -> bool {
        self.attempts.get(&address).is_some_and(|attempt| attempt.failing_since.is_some())
    }

    /// Something has changed there, so what was learned of the address no longer holds.
    pub fn forgive(&mut self, address: SocketAddr) {
        if self.attempts.get(&address).is_some_and(|attempt| !attempt.under_way) {
            self.attempts.remove(&address);
        }
    }
}
