//! Chooses among the control nodes that a login names.

use std::{sync::Mutex, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use reqwest::StatusCode;
use tokio::time::sleep;

const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Nodes {
    /// At least one.
    pub urls: Vec<String>,
    http: reqwest::Client,
    chosen: Mutex<Option<usize>>,
}

impl Nodes {
    pub fn new(urls: Vec<String>, http: reqwest::Client) -> Self {
        Self { urls, http, chosen: Mutex::default() }
    }

    /// The one in use, or else the first to say that it is well. With none, one that can say why not.
    pub async fn choose(&self) -> &str {
        let mut index = if self.urls.len() == 1 { Some(0) } else { *self.chosen() };
        if index.is_none() {
            let check = |(index, url)| async move { (index, self.check(url).await) };
            let mut checks: FuturesUnordered<_> =
                self.urls.iter().map(String::as_str).enumerate().map(check).collect();
            while let Some((checked, status)) = checks.next().await {
                index = status.map(|_| checked).or(index);
                if status == Some(StatusCode::OK) {
                    *self.chosen() = index;
                    break;
                }
            }
        }
        &self.urls[index.unwrap_or(0)]
    }

    pub fn give_up(&self) {
        *self.chosen() = None;
    }

    /// Returns when the node has gone silent, which a request that waits on it cannot tell.
    pub async fn silence(&self, url: &str) {
        if self.urls.len() == 1 {
            return std::future::pending().await;
        }
        loop {
            sleep(CHECK_INTERVAL).await;
            if self.check(url).await.is_none() {
                return;
            }
        }
    }

    async fn check(&self, url: &str) -> Option<StatusCode> {
        Some(self.http.get(format!("{url}/api/health")).timeout(CHECK_TIMEOUT).send().await.ok()?.status())
    }

    fn chosen(&self) -> std::sync::MutexGuard<'_, Option<usize>> {
        self.chosen.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}
