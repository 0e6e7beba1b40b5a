//! Flux routes typed requests from a Unix socket to the hosts that hold a stream to it.
//!
//! `routing` decides who is asked and whose answer counts, and `token` who may connect. `api` and
//! `socket` face the control plane; `session` and `listener` face the hosts.

mod api;
mod keys;
mod listener;
mod routing;
mod session;
mod settings;
mod socket;
mod token;
mod verbs;

use std::{net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

pub use crate::settings::Settings;
use crate::{
    keys::Keys, listener::Listener, routing::Router, session::Sessions, socket::SocketFile, token::Policy,
};

/// How long the calls in flight at shutdown get to finish.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How long the last words to callers and hosts get to leave.
const SHUTDOWN_FLUSH: Duration = Duration::from_secs(1);

pub fn main() -> ExitCode {
    let settings = Settings::parse();
    // Below `warn`, other crates log frames and headers, which hold secrets.
    let level = settings.log_level;
    let targets = Targets::new().with_target("coolmesh", level).with_default(level.min(LevelFilter::WARN));
    let stderr = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(stderr.log_internal_errors(false)).with(targets).init();
    match run_until_signalled(&settings) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run_until_signalled(settings: &Settings) -> anyhow::Result<()> {
    // Each host holds a descriptor, and the usual soft limit is 1024.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, hard, hard) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    Flux::bind(settings).await?.serve(signalled).await
}

/// A Flux that holds its port and its socket.
pub struct Flux {
    hosts: Listener,
    callers: UnixListener,
    socket_file: SocketFile,
    router: Arc<Router>,
    dispatch_timeout: Duration,
}

impl Flux {
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        settings.check()?;
        let router = Arc::new(Router::new(settings.pending_max));
        let sessions = Sessions {
            router: router.clone(),
            keys: Keys::load(&settings.jwt_public_key_path, settings.jwt_keys_dir.clone()).await?,
            policy: Policy {
                max_lifetime: Some(settings.max_token_lifetime_secs).filter(|limit| !limit.is_zero()),
                require_team_id: settings.require_team_id,
                require_host_binding: settings.require_host_binding,
                allow_wildcards: settings.allow_wildcard_capabilities,
            },
            hello_timeout: settings.hello_timeout_secs,
            ping_interval: settings.coold_ping_interval_secs,
            pong_timeout: settings.coold_pong_timeout_secs,
        };
        let hosts = Listener::bind(settings, sessions)?;
        // Last, so that a socket that answers means a Flux that works.
        let path = &settings.unix_socket_path;
        let (callers, socket_file) = socket::claim(path, settings.unix_socket_group.as_deref())
            .await
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        tracing::info!(hosts = %hosts.address(), socket = %path.display(), "listening");
        Ok(Self { hosts, callers, socket_file, router, dispatch_timeout: settings.dispatch_timeout_secs })
    }

    /// Where hosts connect.
    pub fn address(&self) -> SocketAddr {
        self.hosts.address()
    }

    /// Serves until `shutdown`, then lets the calls in flight finish, briefly, and ends every stream.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let stop = CancellationToken::new();
        let callers = axum::serve(self.callers, api::routes(self.router.clone(), self.dispatch_timeout))
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        let mut callers = AbortOnDropHandle::new(tokio::spawn(callers.into_future()));
        let hosts = AbortOnDropHandle::new(tokio::spawn(self.hosts.serve(stop.clone())));

        shutdown.await;
        tracing::info!("shutting down");
        drop(self.socket_file);
        stop.cancel();
        let drained = timeout(SHUTDOWN_GRACE, &mut callers).await.is_ok();
        self.router.close();
        let flushed = async {
            if !drained {
                callers.await??;
            }
            anyhow::Ok(hosts.await?)
        };
        // A peer that has stopped reading must not hold up the exit.
        timeout(SHUTDOWN_FLUSH, flushed).await.unwrap_or(Ok(()))
    }
}
