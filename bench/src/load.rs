//! Closed-loop load: each caller makes its next call as soon as it has the answer to its last.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::{task::JoinSet, time::timeout};

use crate::measure::percentile;

/// How long the last calls get, once the time is up.
const CALL_LIMIT: Duration = Duration::from_secs(30);

pub trait Caller: Send + 'static {
    fn call(&mut self) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Debug, Clone, Copy)]
pub struct Figures {
    pub median_us: f64,
    pub per_second: f64,
}

/// Runs the callers at once for `span`, after a fifth as long to warm up. One failed call voids it.
pub async fn drive<C: Caller>(callers: impl IntoIterator<Item = C>, span: Duration) -> Result<Figures> {
    let start = Instant::now() + span / 5;
    let end = start + span;
    let mut running: JoinSet<_> = callers.into_iter().map(|caller| time_calls(caller, start, end)).collect();
    let mut took = Vec::new();
    while let Some(one) = timeout(span * 2 + CALL_LIMIT, running.join_next()).await.context("a call hangs")? {
        took.extend(one??);
    }
    anyhow::ensure!(!took.is_empty(), "no call ended in {span:?}");
    Ok(Figures { median_us: percentile(&took, 50), per_second: took.len() as f64 / span.as_secs_f64() })
}

/// Microseconds, for each call that ends between the two times.
async fn time_calls(mut caller: impl Caller, start: Instant, end: Instant) -> Result<Vec<f64>> {
    let mut took = Vec::new();
    loop {
        let began = Instant::now();
        caller.call().await?;
        let ended = Instant::now();
        if ended >= end {
            return Ok(took);
        } else if ended >= start {
            took.push((ended - began).as_secs_f64() * 1e6);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails once it has made this many calls.
    struct Tiring(u64);

    impl Caller for Tiring {
        async fn call(&mut self) -> Result<()> {
            tokio::task::yield_now().await;
            self.0 = self.0.checked_sub(1).context("worn out")?;
            Ok(())
        }
    }

    #[tokio::test]
    async fn one_failed_call_voids_the_run() {
        let error = drive([Tiring(u64::MAX), Tiring(3)], Duration::from_secs(60)).await.unwrap_err();
        assert_eq!(error.to_string(), "worn out");
    }
}
