//! Counts attempts in fixed windows, in this node's memory.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Past this, the windows with the fewest attempts are forgotten. So a flood of new keys neither locks
/// everybody out nor frees a key that is being held back.
const MAX_WINDOWS: usize = 50_000;

#[derive(Default)]
pub struct Limiter {
    hasher: RandomState,
    /// When each ends, and its attempts so far.
    windows: Mutex<HashMap<u64, (Instant, u32)>>,
}

impl Limiter {
    /// The error is how long to wait.
    pub fn admit(&self, key: impl Hash, most: u32, window: Duration, now: Instant) -> Result<(), Duration> {
        let mut windows = self.windows.lock();
        let mut floor = 0;
        if windows.len() >= MAX_WINDOWS {
            while windows.len() > MAX_WINDOWS / 2 {
                windows.retain(|_, (end, count)| *end > now && *count > floor);
                floor = floor * 2 + 1;
            }
        }
        let (end, count) = windows.entry(self.hasher.hash_one(key)).or_insert((now, 0));
        if *end <= now {
            (*end, *count) = (now + window, 0);
        }
        if *count >= most {
            return Err(*end - now);
        }
        *count += 1;
        Ok(())
    }

    pub fn forgive(&self, key: impl Hash) {
        self.windows.lock().remove(&self.hasher.hash_one(key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_waits_out_its_window_whatever_other_keys_do() {
        let (limiter, start, window) = (Limiter::default(), Instant::now(), Duration::from_secs(60));
        assert_eq!([(); 3].map(|()| limiter.admit("held", 2, window, start)), [Ok(()), Ok(()), Err(window)]);
        assert!((0..MAX_WINDOWS * 2).all(|key| limiter.admit(key, 2, window, start).is_ok()));
        assert!(limiter.windows.lock().len() <= MAX_WINDOWS);
        assert_eq!(limiter.admit("held", 2, window, start + window / 2), Err(window / 2));
        assert_eq!(limiter.admit("held", 2, window, start + window), Ok(()));
    }
}
