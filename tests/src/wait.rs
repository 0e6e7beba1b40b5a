//! Waiting on conditions, always with a deadline.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

/// Repeats `attempt` until it succeeds. Past the limit, the error names `what` and the last failure.
pub fn until<T>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(2);
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => {
                return Err(error.context(format!("waited {limit:?} for {what}")));
            }
            Err(_) => thread::sleep(pause),
        }
        pause = (pause * 3 / 2).min(Duration::from_millis(100));
    }
}

/// Runs `work` on every item at once. All finish before the first error is returned.
pub fn each<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(joined).collect()
    })
}

pub(crate) fn joined<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_missed_deadline_names_the_condition_and_the_last_failure() {
        let error = until::<()>("rain", Duration::from_millis(5), || bail!("still dry")).unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 5ms for rain: still dry");
    }
}
