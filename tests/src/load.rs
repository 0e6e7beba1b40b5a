//! A steady stream of requests in the background, to show that a change fails none.

use std::{
    iter::Sum,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, RecvTimeoutError, SyncSender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{http::Request, wait};

const PAUSE: Duration = Duration::from_millis(10);
const MAX_CAUSES: usize = 5;

/// One attempt after another, in the network namespace of the thread that started it, until it is dropped.
pub struct Load {
    sent: Arc<AtomicU64>,
    /// Never written: the thread ends when this closes.
    running: SyncSender<()>,
    thread: JoinHandle<Tally>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: u64,
    pub failed: u64,
    pub slowest: Duration,
    /// Of the first failures.
    pub causes: Vec<String>,
}

impl Load {
    /// Asks for `/` on a new connection each time, and wants a 2xx.
    pub fn http(address: SocketAddr, host: &str, deadline: Duration) -> Self {
        let host = host.to_owned();
        Self::start(deadline, move || {
            Request { patience: deadline, ..Request::get(&host, "/") }.send(address)?.checked().map(drop)
        })
    }

    /// Keeps a slow request to a [`GRACEFUL_SERVER`](crate::GRACEFUL_SERVER) in flight, and wants all of its answer.
    /// The ingress repeats a `GET` that is cut off, so only a `POST` shows that none was.
    pub fn slow(method: &'static str, address: SocketAddr, host: &str, deadline: Duration) -> Self {
        let host = host.to_owned();
        Self::start(deadline, move || {
            let reply = Request { method, patience: deadline, ..Request::get(&host, "/cgi-bin/slow") }
                .send(address)?
                .checked()?;
            ensure!(reply.body == "done\n", "it was cut off");
            Ok(())
        })
    }

    /// An attempt that outlasts the deadline has failed, whatever it gives. It must end by itself.
    pub fn start(deadline: Duration, mut attempt: impl FnMut() -> Result<()> + Send + 'static) -> Self {
        let (sent, (running, stopped)) = (Arc::<AtomicU64>::default(), mpsc::sync_channel(0));
        let counter = sent.clone();
        let thread = thread::spawn(move || {
            let (start, mut tally) = (Instant::now(), Tally::default());
            loop {
                let began = Instant::now();
                let outcome = attempt();
                tally.count(began - start, began.elapsed(), deadline, outcome);
                counter.store(tally.sent, Ordering::Relaxed);
                if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                    return tally;
                }
            }
        });
        Self { sent, running, thread }
    }

    /// Returns once this many more attempts have ended, well or not.
    pub fn await_more(&self, attempts: u64) -> Result<()> {
        let goal = self.sent.load(Ordering::Relaxed) + attempts;
        wait::until(&format!("{attempts} more requests"), Duration::from_secs(120), || {
            let missing = goal.saturating_sub(self.sent.load(Ordering::Relaxed));
            ensure!(missing == 0, "{missing} are still to come");
            Ok(())
        })
    }

    /// The attempt under way is waited for and counted, so one that hangs cannot hide.
    pub fn finish(self) -> Tally {
        drop(self.running);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |all, one| Self {
            sent: all.sent + one.sent,
            failed: all.failed + one.failed,
            slowest: all.slowest.max(one.slowest),
            causes: [all.causes, one.causes].concat(),
        })
    }
}

impl Tally {
    /// Fails if any attempt did.
    pub fn checked(self) -> Result<Self> {
        ensure!(
            self.failed == 0,
            "{} of {} requests failed:\n{}",
            self.failed,
            self.sent,
            self.causes.join("\n")
        );
        Ok(self)
    }

    fn count(&mut self, at: Duration, took: Duration, deadline: Duration, outcome: Result<()>) {
        self.sent += 1;
        self.slowest = self.slowest.max(took);
        let cause = match outcome {
            Ok(()) if took <= deadline => return,
            Ok(()) => format!("it took {took:.1?}"),
            Err(error) => format!("{error:#}"),
        };
        self.failed += 1;
        if self.causes.len() < MAX_CAUSES {
            self.causes.push(format!("at {at:.2?}: {cause}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use anyhow::anyhow;

    use super::*;

    #[test]
    fn an_error_and_a_late_success_are_both_failures() {
        let (mut tally, second) = (Tally::default(), Duration::from_secs(1));
        tally.count(second, second, second, Ok(()));
        tally = tally.checked().unwrap();
        tally.count(second * 2, second * 3, second, Ok(()));
        tally.count(second * 5, second, second, Err(anyhow!("refused")));
        assert_eq!(tally.slowest, second * 3);
        assert_eq!(
            tally.checked().unwrap_err().to_string(),
            "2 of 3 requests failed:\nat 2.00s: it took 3.0s\nat 5.00s: refused"
        );
    }

    #[test]
    fn a_request_that_hangs_to_the_end_is_counted() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let tally = Load::http(silent.local_addr().unwrap(), "x", Duration::from_millis(50)).finish();
        assert!(tally.failed > 0 && tally.failed == tally.sent, "{tally:?}");
    }
}
