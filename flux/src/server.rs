//! Puts the parts together, and takes them down in order.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    net::{TcpListener, UnixListener},
    task::JoinSet,
    time::timeout,
};
use tokio_stream::wrappers::{TcpListenerStream, UnixListenerStream};
use tokio_util::sync::CancellationToken;

use crate::{
    Settings,
    auth::Gate,
    callers::{
        self, Api,
        socket::{self, SocketFile},
    },
    hosts::{Listener, Sessions},
    http,
    metrics::Metrics,
    reports::Reports,
    routing::{Limits, Router},
};

/// How long the last words to callers, hosts and Laravel get to leave.
const SHUTDOWN_FLUSH: Duration = Duration::from_secs(1);

/// A Flux that holds its ports and its socket.
pub struct Flux {
    hosts: Listener,
    callers: UnixListener,
    socket_file: SocketFile,
    scrapers: Option<TcpListener>,
    api: Arc<Api>,
    reports: Option<Arc<Reports>>,
    shutdown_grace: Duration,
}

impl Flux {
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        settings.check()?;
        let metrics = Arc::new(Metrics::new());
        let reports = Reports::new(settings, &metrics)?.map(Arc::new);
        let (router, gate) = (router(settings, reports.clone()), Gate::open(settings).await?);
        let api = Arc::new(Api {
            router: router.clone(),
            revocations: gate.revocations.clone(),
            metrics: metrics.clone(),
            default_timeout: settings.dispatch_timeout_secs,
        });
        let sessions = Sessions {
            router,
            gate,
            metrics,
            report_containers: reports.is_some(),
            hello_timeout: settings.hello_timeout_secs,
            ping_interval: settings.coold_ping_interval_secs,
            pong_timeout: settings.coold_pong_timeout_secs,
        };
        let hosts = Listener::bind(settings, sessions)?;
        let scrapers = match settings.metrics_bind {
            Some(at) => Some(TcpListener::bind(at).await.with_context(|| format!("cannot listen on {at}"))?),
            None => None,
        };
        // Last, so that a socket that answers means a Flux that works.
        let path = &settings.unix_socket_path;
        let (callers, socket_file) = socket::claim(path, settings.unix_socket_group.as_deref())
            .await
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        tracing::info!(hosts = %hosts.address(), socket = %path.display(), "listening");
        let shutdown_grace = settings.shutdown_grace_secs;
        Ok(Self { hosts, callers, socket_file, scrapers, api, reports, shutdown_grace })
    }

    /// Where hosts connect.
    pub fn address(&self) -> SocketAddr {
        self.hosts.address()
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.scrapers.as_ref()?.local_addr().ok()
    }

    /// Serves until `shutdown`, then lets the calls in flight finish, briefly, and ends every stream.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let (stop, finish) = (CancellationToken::new(), CancellationToken::new());
        let (router, mut calling, mut others) = (self.api.router.clone(), JoinSet::new(), JoinSet::new());
        let routes = callers::routes(self.api.clone());
        calling.spawn(http::serve(UnixListenerStream::new(self.callers), routes, stop.clone()));
        others.spawn(self.hosts.serve(stop.clone()));
        if let Some(scrapers) = self.scrapers {
            let routes = callers::metrics_route(self.api);
            others.spawn(http::serve(TcpListenerStream::new(scrapers), routes, stop.clone()));
        }
        if let Some(reports) = self.reports {
            others.spawn(reports.run(router.clone(), finish.clone()));
        }

        shutdown.await;
        tracing::info!("shutting down");
        drop(self.socket_file);
        stop.cancel();
        timeout(self.shutdown_grace, calling.join_next()).await.ok();
        router.close();
        finish.cancel();
        // A peer that has stopped reading must not hold up the exit.
        timeout(SHUTDOWN_FLUSH, async { (calling.join_all().await, others.join_all().await) }).await.ok();
    }
}

fn router(settings: &Settings, reports: Option<Arc<Reports>>) -> Arc<Router> {
    let limits = Limits {
        pending: settings.pending_max.get(),
        pending_per_host: settings.host_pending_max.get(),
        late_results: settings.late_result_secs,
    };
    let observer = move |host: &_, event| {
        if let Some(reports) = &reports {
            reports.observe(host, event);
        }
    };
    Arc::new(Router::new(limits, Box::new(observer)))
}
