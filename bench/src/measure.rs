//! Polling and statistics.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};

/// A node that gives only errors for this long is broken, not slow.
const ERROR_LIMIT: Duration = Duration::from_secs(30);

/// Returns once `holds` has been true of each node. Only one node is polled at a time, at an even
/// pace, so that polling takes little from what is measured and adds at most one `pause` to it.
pub fn await_each(
    what: &str,
    nodes: impl IntoIterator<Item = usize>,
    (pause, limit): (Duration, Duration),
    mut holds: impl FnMut(usize) -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    for node in nodes {
        let mut answered = Instant::now();
        loop {
            let last = holds(node);
            match last {
                Ok(true) => break,
                Ok(false) => answered = Instant::now(),
                Err(_) => {}
            }
            if start.elapsed() >= limit || answered.elapsed() >= ERROR_LIMIT {
                let cause = last.err().unwrap_or_else(|| anyhow!("it is not so yet"));
                let waited = start.elapsed().as_secs();
                return Err(cause.context(format!("waited {waited} s for {what} on node {}", node + 1)));
            }
            thread::sleep(pause);
        }
    }
    Ok(())
}

/// The smallest sample that `percent` of the samples do not exceed. There must be a sample.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn largest(samples: impl IntoIterator<Item = Result<f64>>) -> Result<f64> {
    samples.into_iter().try_fold(0.0, |most, sample| Ok(sample?.max(most)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_samples() {
        let samples: Vec<_> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([0, 50, 95, 100].map(|percent| percentile(&samples, percent)), [1.0, 100.0, 190.0, 200.0]);
        assert_eq!(percentile(&[3.0, 1.0, 2.0], 50), 2.0);
    }

    #[test]
    fn a_node_that_never_agrees_is_named_with_its_last_error() {
        let holds = |node| if node == 2 { Err(anyhow!("no reply")) } else { Ok(true) };
        let error = await_each("the write", 0..4, (Duration::ZERO, Duration::ZERO), holds).unwrap_err();
        assert!(format!("{error:#}").ends_with(" s for the write on node 3: no reply"), "{error:#}");
    }
}
