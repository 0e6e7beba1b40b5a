//! The Flux under test, and those around it.

mod caller;
mod files;
mod host;
mod laravel;
mod log;

use std::{net::SocketAddr, time::Duration};

use coolmesh_flux::{Flux, Settings};
use jsonwebtoken::Algorithm;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub use self::{caller::*, files::*, host::*, laravel::*, log::logged};

/// Fails a test that would hang. Shorter than the dispatch timeout, which must not be what ends a wait.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(20), future).await.expect("the wait ran out")
}

pub async fn until(holds: impl AsyncFn() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

pub struct Rig {
    pub files: Files,
    pub settings: Settings,
    pub address: SocketAddr,
    pub metrics_address: Option<SocketAddr>,
    pub stop: CancellationToken,
    pub served: JoinHandle<()>,
}

impl Rig {
    pub async fn start(flags: &[&str]) -> Self {
        let files = Files::new();
        Self::start_with(files.settings(flags), files).await
    }

    pub async fn start_with(settings: Settings, files: Files) -> Self {
        log::capture(&files);
        let flux = Flux::bind(&settings).await.unwrap();
        let (address, metrics_address, stop) =
            (flux.address(), flux.metrics_address(), CancellationToken::new());
        let served = tokio::spawn(flux.serve(stop.clone().cancelled_owned()));
        Self { files, settings, address, metrics_address, stop, served }
    }

    pub async fn restart(self) -> Self {
        self.stop.cancel();
        soon(self.served).await.unwrap();
        Self::start_with(self.settings, self.files).await
    }

    pub fn token(&self, host: &str, changes: Value) -> String {
        sign(&self.files.signer, Algorithm::ES256, Some("flux-default"), host, changes)
    }

    /// The value of one series, such as `flux_hosts`.
    pub async fn metric(&self, series: &str) -> Option<u64> {
        let text = self.get("/metrics").await.body;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}
