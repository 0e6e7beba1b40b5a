//! Runs the control plane: its listeners, and the controllers.

use std::{
    net::{Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, anyhow, ensure};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    task::JoinSet,
    time::sleep,
};

use crate::{
    acme::AcmeOptions,
    api::{self, Backend, Front},
    enrol,
    error::Error,
    fleet::{self, Fleet},
    flux::{Flux, Peering, Relay},
    http::{self, MAX_API_CONNECTIONS},
    https::{self, HttpsOptions},
    lead::Candidate,
    metrics::{self, Metrics},
    setup,
    store::{Keys, Roll, Store},
    timing::Timing,
};

const MAX_SCRAPES: usize = 16;

#[derive(Debug, Clone)]
pub struct ServeOptions {
    pub data_dir: PathBuf,
    /// For the API.
    pub listen: SocketAddr,
    pub enrolment_listen: SocketAddr,
    pub https: Option<HttpsOptions>,
    pub metrics_listen: Option<SocketAddr>,
    /// The folder of the agent's packages. It need not exist.
    pub packages: PathBuf,
    pub endpoints: Endpoints,
    /// The name or address, with no port, by which hosts reach this machine.
    pub advertise: String,
    pub flux_socket: PathBuf,
    pub flux_port: u16,
    pub acme: AcmeOptions,
    /// The percentage of a host's disk past which old images and build caches are removed.
    pub disk_threshold: u8,
    /// How long a host may be gone before its replicas are replaced.
    pub grace: Duration,
    pub front: Front,
}

/// Where the providers' APIs are, each without its version or a final slash.
#[derive(Debug, Clone)]
pub struct Endpoints {
    pub hetzner: String,
    pub digitalocean: String,
    pub stripe: String,
}

/// What every handler and controller works with. A leader's has its epoch in `store` and `flux`.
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
    /// The control nodes, as last read.
    pub roll: watch::Receiver<Roll>,
    pub serves_https: bool,
    pub installer: Arc<enrol::Installer>,
    pub endpoints: Arc<Endpoints>,
    pub metrics: Arc<Metrics>,
}

/// A control plane whose store is open and whose ports are bound.
pub(crate) struct Bound {
    pub context: Context,
    pub api: TcpListener,
    pub enrolment: TcpListener,
    scrapes: Option<TcpListener>,
    https: Option<HttpsOptions>,
    keys: Keys,
    acme: AcmeOptions,
    roll: watch::Sender<Roll>,
    relay: Relay,
    front: Front,
}

/// Serves until `shutdown`. Deployments under way stop where they are, and go on under the next leader.
pub async fn serve(options: ServeOptions, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
    let (timing, mut shutdown) =
        (Timing { grace: options.grace, ..Timing::default() }, std::pin::pin!(shutdown));
    let (mut reported, mut excuse) = (String::new(), JoinSet::new());
    // After a power cut, the database's machine may be the slower to boot.
    let bound = loop {
        let attempt = async {
            let opened = setup::open(&options.data_dir).await?;
            excuse.shutdown().await;
            Bound::new(options.clone(), timing, opened).await
        };
        let bound = tokio::select! {
            biased;
            bound = attempt => bound,
            () = &mut shutdown, if !reported.is_empty() => return Ok(()),
        };
        let cause = match bound {
            Err(error) if is_database_away(&error) => format!("{error:#}"),
            bound => break bound?,
        };
        if excuse.is_empty() {
            let router = axum::Router::new().fallback(async || Error::DatabaseAway);
            let api = bind("the API", options.listen).await?;
            excuse.spawn(http::accept(api, MAX_API_CONNECTIONS, move |stream| {
                http::answer(stream, router.clone())
            }));
        }
        if cause != reported {
            tracing::warn!(cause, "waiting for the database");
            reported = cause;
        }
        sleep(timing.poll * 2).await;
    };
    bound.run(shutdown).await
}

fn is_database_away(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        matches!(cause.downcast_ref(), Some(Error::DatabaseAway))
            || cause.downcast_ref().is_some_and(crate::error::means_away)
    })
}

impl Bound {
    pub async fn new(
        options: ServeOptions,
        timing: Timing,
        (store, keys): (Store, Keys),
    ) -> anyhow::Result<Self> {
        let host = url_host(&options.advertise)?;
        let api = bind("the API", options.listen).await?;
        let enrolment = bind("enrolment", options.enrolment_listen).await?;
        let address = format!("{host}:{}", enrolment.local_addr()?.port());
        let scrapes = match options.metrics_listen {
            Some(address) => Some(bind("metrics", address).await?),
            None => None,
        };
        let installer = enrol::Installer::load(&options.packages, &address)?.into();
        // Only with the ports in hand, so that a second start by mistake does not depose the first.
        store.enlist(&address, &format!("{host}:{}", options.flux_port), timing.lease).await?;
        let roll = watch::Sender::new(store.beat(timing.lease).await?.0);
        let peering = Peering::new(&keys.flux_ca)?;
        let context = Context {
            store,
            flux: Flux::new(&options.flux_socket, peering.client)?,
            sessions: Semaphore::new(MAX_API_CONNECTIONS / 4).into(),
            disk_threshold: options.disk_threshold,
            data_dir: options.data_dir.into(),
            fleet: Fleet::new(timing),
            timing,
            enrolment_address: address.into(),
            roll: roll.subscribe(),
            serves_https: options.https.is_some(),
            installer,
            endpoints: options.endpoints.into(),
            metrics: Arc::default(),
        };
        let relay = Relay::new(options.flux_socket, peering.server);
        let ServeOptions { https, acme, front, .. } = options;
        Ok(Self { context, api, enrolment, scrapes, https, keys, acme, roll, relay, front })
    }

    pub async fn run(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { context, api, enrolment, scrapes, https, keys, acme, roll, relay, front } = self;
        tracing::info!(api = %api.local_addr()?, enrolment = &*context.enrolment_address, "serving");
        let issuer = enrol::Issuer::new(context.clone(), &keys)?;
        let (commits, holds) = (context.store.commits(), context.sessions.clone());
        let router = front(Backend { api: api::router(context.clone()), commits, holds });
        let term = watch::Sender::new(None);

        let mut tasks = JoinSet::new();
        if let Some(options) = https {
            tasks.spawn(https::serve(context.clone(), options, router.clone()));
        }
        if let Some(scrapes) = scrapes {
            let router = metrics::router(context.clone());
            tasks.spawn(http::accept(scrapes, MAX_SCRAPES, move |stream| {
                http::answer(stream, router.clone())
            }));
        }
        tasks.spawn(http::accept(api, MAX_API_CONNECTIONS, move |stream| {
            let peer = http::Peer::of(&stream);
            http::answer_peer(stream, router.clone(), Some(peer))
        }));
        tasks.spawn(enrol::listen(enrolment, issuer, relay));
        tasks.spawn(context.flux.clone().follow_peers(context.roll.clone(), context.timing.poll * 4));
        tasks.spawn(fleet::supervise(context.clone(), term.subscribe()));
        tasks.spawn(fleet::revoke(context.clone()));
        let ended = tokio::select! {
            () = shutdown => Ok(()),
            ended = Candidate { context: context.clone(), acme, roll, term }.run() => ended,
            ended = tasks.join_next() => Err(anyhow!("a part of the control plane stopped: {ended:?}")),
        };
        tasks.shutdown().await;
        if let Err(error) = context.store.resign().await {
            tracing::debug!(%error, "the lease is left to run out");
        }
        context.store.close().await;
        ended
    }
}

async fn bind(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} for {purpose}"))
}

/// The host as it stands before `:port`.
fn url_host(text: &str) -> anyhow::Result<String> {
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>()
        && !address.is_unspecified()
    {
        return Ok(format!("[{address}]"));
    }
    ensure!(
        coolmesh_schema::names::is_word(text) && text != "0.0.0.0",
        "cannot advertise {text:?}: give a name or address that hosts reach, with no port"
    );
    Ok(text.into())
}
