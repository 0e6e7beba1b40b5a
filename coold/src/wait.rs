//! Waiting, taking turns, and trying again.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use coolmesh_schema::{
    agent::RETRY_PAUSES,
    failure::{Failure, FailureKind},
};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Polls until `holds`, and says whether that came within `limit`.
pub async fn until<F: Future<Output = bool>>(limit: Duration, mut holds: impl FnMut() -> F) -> bool {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(limit, poll).await.is_ok()
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let late = |_| Failure::new(FailureKind::Timeout, format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

/// Pauses that double, with jitter so that hosts which fail together do not return together.
pub struct Backoff {
    next: Duration,
    most: Duration,
}

impl Backoff {
    const FIRST: Duration = RETRY_PAUSES.0;

    pub fn up_to(most: Duration) -> Self {
        Self { next: Self::FIRST, most }
    }

    pub fn reset(&mut self) {
        self.next = Self::FIRST;
    }

    pub async fn pause(&mut self) {
        let pause = self.next.mul_f64(rand::random_range(0.5..1.0));
        self.next = (self.next * 2).min(self.most);
        tokio::time::sleep(pause).await;
    }
}

/// One fair lock for each key, kept only while it is wanted.
pub struct Turns<K, T = ()>(parking_lot::Mutex<HashMap<K, Weak<Mutex<T>>>>);

pub type Turn = OwnedMutexGuard<()>;

impl<K, T> Default for Turns<K, T> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, T: Default> Turns<K, T> {
    /// The value lasts for as long as anyone holds or awaits the turn.
    pub async fn take(&self, key: &K) -> OwnedMutexGuard<T> {
        self.lock_of(key).lock_owned().await
    }

    pub fn try_take(&self, key: &K) -> Option<OwnedMutexGuard<T>> {
        self.lock_of(key).try_lock_owned().ok()
    }

    fn lock_of(&self, key: &K) -> Arc<Mutex<T>> {
        let mut locks = self.0.lock();
        locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = Arc::default();
            locks.insert(key.clone(), Arc::downgrade(&lock));
            lock
        })
    }
}

/// Look-ups that callers share. None gets an answer that was begun before it asked.
#[derive(Default)]
pub struct Refreshes<K, T>(Turns<K, Option<(Instant, T)>>);

impl<K: Clone + Eq + Hash, T: Clone> Refreshes<K, T> {
    pub async fn get(&self, key: K, look_up: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let (asked, mut last) = (Instant::now(), self.0.take(&key).await);
        if let Some((_, answer)) = last.as_ref().filter(|(begun, _)| *begun > asked) {
            return Ok(answer.clone());
        }
        let (begun, answer) = (Instant::now(), look_up.await?);
        Ok(last.insert((begun, answer)).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_a_look_up_share_the_next() {
        let (refreshes, count) = (Refreshes::default(), std::cell::Cell::new(0));
        let ask = || {
            refreshes.get("tag", async {
                count.set(count.get() + 1);
                tokio::task::yield_now().await;
                Ok(count.get())
            })
        };
        assert_eq!(tokio::try_join!(biased; ask(), ask(), ask()).unwrap(), (1, 2, 2));
        assert_eq!(ask().await.unwrap(), 3);
    }

    #[tokio::test]
    async fn a_turn_holds_up_only_its_own_key() {
        let turns = Turns::<_>::default();
        let first = turns.take(&"a").await;
        assert!(turns.try_take(&"a").is_none());
        assert!(turns.try_take(&"b").is_some());
        drop(first);
        assert!(turns.try_take(&"a").is_some());
    }
}
