//! Puts the handshakes that have begun ahead of those that have not.
//!
//! After a restart all hosts dial at once. If all shared the CPU, none might finish within its own time
//! limit, and all would dial again. No turn waits on a peer, so a slow or far one holds up nobody.

use std::time::Duration;

use anyhow::Context;
use coolmesh_schema::agent::CONNECT_LIMIT;
use tokio::{sync::Semaphore, task::yield_now, time::timeout};

/// How many handshakes begin each time that the runtime has been through its other work.
const BATCH: usize = 16;

pub struct Admission {
    turns: Semaphore,
    longest_wait: Duration,
}

impl Default for Admission {
    fn default() -> Self {
        // Work on a host that is about to give up would be wasted.
        Self { turns: Semaphore::new(BATCH), longest_wait: CONNECT_LIMIT / 2 }
    }
}

impl Admission {
    pub async fn enter(&self) -> anyhow::Result<()> {
        let turn = timeout(self.longest_wait, self.turns.acquire()).await;
        let _turn = turn.context("too many hosts are connecting at once")??;
        yield_now().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn however_many_hosts_wait_only_a_few_are_part_way_through() {
        const STEPS: usize = 3;
        let admission = Arc::new(Admission { longest_wait: Duration::MAX, ..Admission::default() });
        let (busy, mut hosts) = (Arc::new(Mutex::new(0)), JoinSet::new());
        for _ in 0..2000 {
            let (admission, busy) = (admission.clone(), busy.clone());
            hosts.spawn(async move {
                admission.enter().await.unwrap();
                *busy.lock() += 1;
                for _ in 0..STEPS {
                    yield_now().await;
                }
                let mut busy = busy.lock();
                *busy -= 1;
                *busy
            });
        }
        let most = hosts.join_all().await.into_iter().max().unwrap();
        assert!(most <= BATCH * (STEPS + 1), "{most}");
    }

    #[tokio::test]
    async fn a_host_that_has_waited_too_long_is_turned_away() {
        let admission = Admission { turns: Semaphore::new(0), longest_wait: Duration::from_millis(1) };
        assert_eq!(admission.enter().await.unwrap_err().to_string(), "too many hosts are connecting at once");
    }
}
