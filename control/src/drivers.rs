//! Keeps one task running for each piece of stored work that is due.

use std::{collections::HashMap, hash::Hash, time::Duration};

use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{clock::Timestamp, error::Result, serve::Context};

pub struct Due<K> {
    /// In the order that they should begin.
    pub now: Vec<K>,
    /// When more may be, even if nothing is committed.
    pub next: Option<Timestamp>,
}

pub struct Drivers {
    /// Completes "cannot list the ...".
    pub what: &'static str,
    pub most_at_once: usize,
    /// Between two looks, for a list that is costly and not urgent.
    pub pause: Duration,
}

impl Drivers {
    /// A task whose work is no longer due is dropped, and one that ends with its work still due is begun again.
    pub async fn run<K, D, F>(
        self,
        context: Context,
        due: impl Fn(Context) -> D,
        drive: impl Fn(Context, K) -> F,
    ) where
        K: Clone + Eq + Hash + Send + 'static,
        D: Future<Output = Result<Due<K>>>,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (mut commits, mut running) = (context.store.commits(), HashMap::new());
        let (end, mut ended) = mpsc::channel(self.most_at_once);
        loop {
            let mut wait = context.timing.slow_tick;
            running.retain(|_, task: &mut AbortOnDropHandle<()>| !task.is_finished());
            // Word of an earlier task's end must not be taken for its successor's.
            while let Ok(key) = ended.try_recv() {
                running.remove(&key);
            }
            match due(context.clone()).await {
                Ok(Due { now, next }) => {
                    wait = next.map_or(wait, |next| next.remaining().min(wait));
                    running.retain(|key, _| now.contains(key));
                    for key in now {
                        if running.len() < self.most_at_once && !running.contains_key(&key) {
                            let (work, end, own) =
                                (drive(context.clone(), key.clone()), end.clone(), key.clone());
                            let (what, pause) = (self.what, context.timing.poll * 8);
                            let task = tokio::spawn(async move {
                                if let Err(error) = work.await {
                                    tracing::warn!(%error, "one of the {what} will be taken up again");
                                    sleep(pause).await;
                                }
                                drop(end.send(own).await);
                            });
                            running.insert(key, AbortOnDropHandle::new(task));
                        }
                    }
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot list the {}", self.what);
                    wait = context.timing.poll * 8;
                }
            }
            if !self.pause.is_zero() {
                sleep(self.pause.min(wait)).await;
            }
            tokio::select! {
                _ = timeout(wait.saturating_sub(self.pause), commits.changed()) => {}
                Some(key) = ended.recv() => drop(running.remove(&key)),
            }
        }
    }
}
