//! Runs the control plane: two listeners, and the controllers.

use std::{
    net::{Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, anyhow, ensure};
use tokio::{net::TcpListener, sync::Semaphore, task::JoinSet, time::sleep};

use crate::{
    acme::{self, AcmeOptions},
    api, deploy, enrol,
    fleet::{self, Fleet},
    flux::Flux,
    http, schedule, setup,
    store::{Keys, Store},
    timing::Timing,
};

const MAX_API_CONNECTIONS: usize = 512;

#[derive(Debug, Clone)]
pub struct ServeOptions {
    pub data_dir: PathBuf,
    /// For the API.
    pub listen: SocketAddr,
    pub enrolment_listen: SocketAddr,
    /// The name or address, with no port, by which hosts reach this machine.
    pub advertise: String,
    pub flux_socket: PathBuf,
    pub flux_port: u16,
    pub acme: AcmeOptions,
    /// The percentage of a host's disk past which old images and build caches are removed.
    pub disk_threshold: u8,
}

/// What every handler and controller works with.
#[derive(Clone)]
pub(crate) struct Context {
    pub store: Store,
    pub flux: Flux,
    pub fleet: Fleet,
    pub timing: Timing,
    /// One for each terminal, followed log and upload, all of which hold a connection for long.
    pub sessions: Arc<Semaphore>,
    pub disk_threshold: u8,
    pub data_dir: Arc<Path>,
    /// As hosts dial it.
    pub enrolment_address: Arc<str>,
}

/// A control plane whose store is open and whose ports are bound.
pub(crate) struct Bound {
    pub context: Context,
    pub api: TcpListener,
    pub enrolment: TcpListener,
    keys: Keys,
    acme: AcmeOptions,
    flux_address: String,
}

/// Serves until `shutdown`. Deployments under way stop where they are, and go on at the next start.
pub async fn serve(options: ServeOptions, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
    Bound::new(options, Timing::default()).await?.run(shutdown).await
}

impl Bound {
    pub async fn new(options: ServeOptions, timing: Timing) -> anyhow::Result<Self> {
        let host = url_host(&options.advertise)?;
        let (store, keys) = setup::open(&options.data_dir).await?;
        let api = bind("the API", options.listen).await?;
        let enrolment = bind("enrolment", options.enrolment_listen).await?;
        // Only with the ports in hand, so that a second start by mistake does not depose the first.
        let fence = store.raise_epoch().await?;
        let context = Context {
            store,
            flux: Flux::new(&options.flux_socket, fence)?,
            sessions: Semaphore::new(MAX_API_CONNECTIONS / 4).into(),
            disk_threshold: options.disk_threshold,
            data_dir: options.data_dir.into(),
            fleet: Fleet::new(timing.reconnect),
            timing,
            enrolment_address: format!("{host}:{}", enrolment.local_addr()?.port()).into(),
        };
        Ok(Self {
            context,
            api,
            enrolment,
            keys,
            acme: options.acme,
            flux_address: format!("{host}:{}", options.flux_port),
        })
    }

    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { context, api, enrolment, keys, acme, flux_address } = self;
        tracing::info!(api = %api.local_addr()?, enrolment = &*context.enrolment_address, "serving");
        let issuer = enrol::Issuer::new(context.clone(), &keys, flux_address)?;
        let router = api::router(context.clone());

        let mut tasks = JoinSet::new();
        tasks.spawn(http::accept(api, MAX_API_CONNECTIONS, move |stream| {
            http::answer(stream, router.clone())
        }));
        tasks.spawn(enrol::listen(enrolment, issuer));
        tasks.spawn(fleet::supervise(context.clone()));
        tasks.spawn(deploy::run_deployments(context.clone()));
        tasks.spawn(schedule::run_schedules(context.clone()));
        tasks.spawn(acme::keep_certificates(context.clone(), acme));
        tasks.spawn(fleet::revoke(context.clone()));
        tasks.spawn(fleet::reclaim(context.clone()));
        let ended = tokio::select! {
            () = shutdown => Ok(()),
            () = superseded(&context) => Err(anyhow!("a later `coolmesh serve` has taken over the database")),
            ended = tasks.join_next() => Err(anyhow!("a part of the control plane stopped: {ended:?}")),
        };
        tasks.shutdown().await;
        context.store.close().await;
        ended
    }
}

async fn superseded(context: &Context) {
    while !context.store.is_superseded().await.unwrap_or(false) {
        sleep(context.timing.poll * 20).await;
    }
}

async fn bind(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} for {purpose}"))
}

/// The host as it stands before `:port`.
fn url_host(text: &str) -> anyhow::Result<String> {
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        return Ok(format!("[{address}]"));
    }
    let is_name = !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
    ensure!(
        is_name && text != "0.0.0.0",
        "cannot advertise {text:?}: give a name or address that hosts reach, with no port"
    );
    Ok(text.into())
}
