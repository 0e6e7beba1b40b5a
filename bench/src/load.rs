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
    let (warm, _) = time_all(callers, span / 5).await?;
    let start = Instant::now();
    let (_callers, took) = time_all(warm, span).await?;
    // Until the last answer, so that every call counts whole.
    let per_second = took.len() as f64 / start.elapsed().as_secs_f64();
    Ok(Figures { median_us: percentile(&took, 50), per_second })
}

/// Gives the callers back, with the microseconds that each call took. Each makes at least one.
async fn time_all<C: Caller>(
    callers: impl IntoIterator<Item = C>,
    span: Duration,
) -> Result<(Vec<C>, Vec<f64>)> {
    let end = Instant::now() + span;
    let mut running: JoinSet<_> = callers.into_iter().map(|caller| time_one(caller, end)).collect();
    let (mut callers, mut took) = (Vec::new(), Vec::new());
    while let Some(ended) = timeout(span + CALL_LIMIT, running.join_next()).await.context("a call hangs")? {
        let (caller, its) = ended??;
        callers.push(caller);
        took.extend(its);
    }
    Ok((callers, took))
}

async fn time_one<C: Caller>(mut caller: C, end: Instant) -> Result<(C, Vec<f64>)> {
    let mut took = Vec::new();
    loop {
        let began = Instant::now();
        caller.call().await?;
        let ended = Instant::now();
        took.push((ended - began).as_secs_f64() * 1e6);
        if ended >= end {
            return Ok((caller, took));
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
    async fn a_caller_makes_a_call_however_short_the_time() {
        let (callers, took) = time_all([Tiring(1), Tiring(1)], Duration::ZERO).await.unwrap();
        assert_eq!((callers.len(), took.len()), (2, 2));
    }

    #[tokio::test]
    async fn one_failed_call_voids_the_run() {
        let error = drive([Tiring(u64::MAX), Tiring(3)], Duration::from_secs(60)).await.unwrap_err();
        assert_eq!(error.to_string(), "worn out");
    }
}
