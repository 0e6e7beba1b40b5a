//! Delivers a backlog, one report at a time.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    backlog::{Backlog, Worth},
    laravel::{Laravel, Miss},
    report::Report,
    retry::Retry,
};
use crate::metrics::Metrics;

const CAPACITY: usize = 25_000;

pub struct Lane {
    backlog: Mutex<Backlog>,
    pushed: Notify,
    metrics: Arc<Metrics>,
}

impl Lane {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { backlog: Backlog::new(CAPACITY).into(), pushed: Notify::new(), metrics }
    }

    pub fn push(&self, report: Report) {
        let mut backlog = self.backlog.lock();
        match backlog.push(report) {
            None => drop(self.metrics.reports_queued.inc()),
            Some(Worth::Superseded) => self.metrics.report("superseded"),
            Some(Worth::Container | Worth::Host) => self.metrics.report("dropped"),
        }
        self.pushed.notify_one();
    }

    /// Ends once `finish` is cancelled and nothing is left.
    pub async fn run(&self, laravel: &Laravel, finish: &CancellationToken) {
        loop {
            let is_last_round = finish.is_cancelled();
            while let Some(report) = self.pop() {
                self.metrics.report(self.deliver(&report, laravel).await);
                self.metrics.reports_queued.dec();
            }
            if is_last_round {
                return;
            }
            finish.run_until_cancelled(self.pushed.notified()).await;
        }
    }

    fn pop(&self) -> Option<Report> {
        self.backlog.lock().pop()
    }

    /// Returns what became of the report.
    async fn deliver(&self, report: &Report, laravel: &Laravel) -> &'static str {
        let (post, host, mut retry) = (report.post(), &report.host, Retry::default());
        loop {
            let miss = match laravel.send(&post).await {
                Ok(()) => return "delivered",
                Err(Miss::Unmatched) => return "unmatched",
                Err(miss) => miss,
            };
            let Some(pause) = retry.after(&miss) else {
                tracing::warn!(%host, path = post.path, "Laravel will not take a report: {miss}");
                return "refused";
            };
            if retry.is_first() {
                tracing::warn!(%host, path = post.path, "cannot report to Laravel, and will try again: {miss}");
            }
            self.metrics.report("retried");
            sleep(pause).await;
        }
    }
}
