//! The mesh as its host uses it.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    thread,
    time::{Duration, Instant, SystemTime},
};

use coolmesh_schema::{
    eviction::Eviction,
    facts::{Change, Member, MemberState, Position},
    names::HostId,
    primitives::{Cursor, WatchPage},
    secret::Secret,
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use crate::{
    Channel, Error, SharedView, Stats,
    driver::{
        Shared,
        keys::Keys,
        network::{self, Command, Network, Settings},
        peers::KnownPeers,
        storage::{self, Inbox, Jobs, Reply, Request, Site, Storage},
    },
    limits::MAX_HOSTS,
    protocol::{Key, history::Dot, overlay::Overlay},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const LEAVE_POLL: Duration = Duration::from_millis(20);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Config {
    /// Holds `replica.db`, `replica.lock` and `peers.json`.
    pub data_dir: PathBuf,
    pub bind: SocketAddr,
    /// Where peers dial this host. Port 0 stands for the port that was bound.
    pub advertise: SocketAddr,
    pub credentials: Credentials,
    /// Any hosts of the cluster. Those that were known before are remembered.
    pub seeds: Vec<SocketAddr>,
}

/// Each as PEM.
#[derive(Debug, Clone)]
pub struct Credentials {
    pub ca: String,
    pub certificate: String,
    pub key: Secret,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// The host stays a member, and peers excuse a few seconds of silence.
    Restart,
    /// Peers stop using the host's rows at once.
    Leave,
}

/// One host's part in a mesh. Dropping every clone stops it without a word, as a crash would.
#[derive(Clone)]
pub struct Mesh(Arc<Inner>);

struct Inner {
    keys: Arc<Keys>,
    address: SocketAddr,
    shared: Arc<Shared>,
    storage: Inbox,
    network: mpsc::Sender<Command>,
    settings: watch::Sender<Settings>,
    /// Each thread holds a receiver until it has let go of its socket or files.
    threads: watch::Sender<()>,
}

impl Mesh {
    /// Returns once the view holds what is on disk. Peers are found in the background.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let (started, mesh) = oneshot::channel();
        let run = move || match Launch::prepare(config) {
            Ok(launch) => launch.run(started),
            Err(error) => drop(started.send(Err(error))),
        };
        thread::Builder::new().name("mesh-network".into()).spawn(run).map_err(Error::Thread)?;
        mesh.await.map_err(|_| Error::Stopped)?
    }

    pub fn id(&self) -> &HostId {
        &self.0.keys.holder.id
    }

    /// Where peers dial this host.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Changes this host's own rows, all or none. They are in the view when it returns. Changes that
    /// change nothing are dropped; if all are, the position is the current one.
    pub async fn write(&self, changes: Vec<Change>) -> Result<Position, Error> {
        if self.0.shared.duplicate.load(Ordering::Relaxed) {
            return Err(Error::Duplicate);
        }
        self.request(|reply| Request::Write(changes, reply)).await
    }

    /// Waits until the view holds a write and all that its origin wrote before it.
    pub async fn wait(&self, position: &Position, within: Duration) -> Result<(), Error> {
        let (origin, dot) =
            (Key::of(&position.origin), Dot { incarnation: position.incarnation, seq: position.seq });
        let mut histories = self.0.shared.histories.subscribe();
        let reached = histories.wait_for(|all| all.get(&origin).is_some_and(|history| history.covers(dot)));
        timeout(within, reached).await.map_err(|_| Error::Timeout)?.map(drop).map_err(|_| Error::Stopped)
    }

    /// Bars a host from the cluster and removes its rows, here and then on every host.
    pub async fn evict(&self, eviction: Eviction) -> Result<(), Error> {
        self.request(|reply| Request::Evict(eviction, reply)).await
    }

    pub fn view(&self) -> &SharedView {
        self.0.shared.feed.view()
    }

    /// Every host that this replica knows, itself included, in order of id.
    pub fn members(&self) -> Vec<Member> {
        let mut members: Vec<_> = self.view().read().members().cloned().collect();
        self.add_lags(&mut members);
        members
    }

    /// Gives what came after `cursor` as soon as there is any, or else nothing after `wait`.
    pub async fn watch(&self, cursor: Option<Cursor>, wait: Duration) -> WatchPage {
        let mut page = self.0.shared.feed.watch(cursor, wait).await;
        self.add_lags(&mut page.members);
        page
    }

    /// Moves when this host's own rows have changed other than by [`Self::write`]: it has taken back
    /// rows that its disk had lost. Any of them that no longer hold are the caller's to delete.
    pub fn recoveries(&self) -> watch::Receiver<u64> {
        self.0.shared.recoveries.subscribe()
    }

    /// Returns once the mesh no longer runs: after [`Self::shutdown`], or a fault that it has logged.
    pub async fn stopped(&self) {
        self.0.threads.closed().await;
    }

    /// Dials a host for bulk data. `address` is any at which its mesh port can be reached.
    pub async fn open_channel(&self, host: &HostId, address: SocketAddr) -> Result<Channel, Error> {
        self.0.shared.channels.open(host, address).await
    }

    /// The next channel that a member has opened to this host.
    pub async fn accept_channel(&self) -> Channel {
        self.0.shared.channels.accept().await
    }

    pub fn stats(&self) -> Stats {
        *self.0.shared.stats.lock()
    }

    pub fn add_seeds(&self, seeds: Vec<SocketAddr>) {
        self.0.settings.send_modify(|settings| {
            let waiting = settings.seeds.get_mut();
            waiting.extend(seeds);
            waiting.truncate(MAX_HOSTS);
        });
    }

    /// Uses a renewed certificate for new connections. Those that exist go on.
    pub fn set_certificate(&self, pem: String) -> Result<(), Error> {
        let tls = Arc::new(self.0.keys.tls(&pem)?);
        self.0.settings.send_modify(|settings| settings.tls = tls);
        Ok(())
    }

    /// Returns once the port and the replica are free for another start. The view stays readable.
    pub async fn shutdown(&self, departure: Departure) {
        let stop = async {
            if departure == Departure::Leave
                && let Err(error) = self.leave().await
            {
                tracing::warn!("cannot announce that this host leaves: {error}");
            }
            // It fails if the mesh has stopped already.
            let _ = self.0.network.send(Command::Stop(Some(departure))).await;
            self.stopped().await;
        };
        if timeout(SHUTDOWN_TIMEOUT, stop).await.is_err() {
            tracing::warn!("the mesh did not stop within {} s", SHUTDOWN_TIMEOUT.as_secs());
        }
    }

    /// Stops without a word, and returns once the port and the replica are free.
    #[cfg(test)]
    pub(crate) async fn crash(&self) {
        let _ = self.0.network.send(Command::Stop(None)).await;
        self.0.threads.closed().await;
    }

    /// Stays until some neighbour can pass the news on, since it may first need earlier writes too.
    async fn leave(&self) -> Result<(), Error> {
        let end = Instant::now() + LEAVE_TIMEOUT;
        while !self.request(Request::Leave).await? {
            let alone = self
                .view()
                .read()
                .members()
                .all(|member| member.id == *self.id() || member.state != MemberState::Alive);
            if alone {
                break;
            } else if Instant::now() >= end {
                return Err(Error::Unheard);
            }
            tokio::time::sleep(LEAVE_POLL).await;
        }
        Ok(())
    }

    async fn request<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        timeout(REQUEST_TIMEOUT, self.0.storage.request(request)).await.map_err(|_| Error::Busy)?
    }

    fn add_lags(&self, members: &mut [Member]) {
        let lags = self.0.shared.lags.lock();
        if !lags.is_empty() {
            members
                .iter_mut()
                .for_each(|member| member.lag = lags.get(&Key::of(&member.id)).copied().unwrap_or(0));
        }
    }
}

/// A mesh that has its port and its replica, and does not run yet.
struct Launch {
    mesh: Mesh,
    runtime: tokio::runtime::Runtime,
    network: Network,
    commands: mpsc::Receiver<Command>,
    storage: Storage,
    jobs: Jobs,
}

impl Launch {
    fn prepare(config: Config) -> Result<Self, Error> {
        let Config { data_dir, bind, mut advertise, credentials, mut seeds } = config;
        let keys = Arc::new(Keys::new(&credentials)?);
        let tls = keys.tls(&credentials.certificate)?;
        let lock = storage::lock(&data_dir)?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Thread)?;
        let endpoint = network::listen(bind, &keys, &tls, &runtime)?;
        if advertise.port() == 0 {
            advertise.set_port(
                endpoint.local_addr().map_err(|cause| Error::Listen { address: bind, cause })?.port(),
            );
        }

        let shared = Arc::new(Shared::new());
        let (network, commands) = mpsc::channel(network::QUEUED_COMMANDS);
        let peers = KnownPeers::load(&data_dir);
        seeds.extend(peers.addresses());
        let site = Site {
            data_dir,
            advertise,
            keys: keys.clone(),
            peers,
            shared: shared.clone(),
            network: network.clone(),
            _lock: lock,
        };
        let (storage, news) = Storage::open(site)?;

        let generation = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let mut overlay =
            Overlay::new(keys.holder.id.clone(), advertise, generation, shared.now(), rand::make_rng());
        news.into_iter().for_each(|message| overlay.handle_replica(message, shared.now()));

        let (inbox, jobs) = storage::inbox();
        let mesh = Mesh(Arc::new(Inner {
            keys,
            address: advertise,
            shared: shared.clone(),
            storage: inbox.clone(),
            network,
            settings: watch::Sender::new(Settings { seeds: seeds.into(), tls: tls.into() }),
            threads: watch::Sender::new(()),
        }));
        Ok(Self {
            mesh,
            runtime,
            network: Network::new(overlay, endpoint, inbox, shared),
            commands,
            storage,
            jobs,
        })
    }

    /// Makes the calling thread the network's.
    fn run(self, started: oneshot::Sender<Result<Mesh, Error>>) {
        let Self { mesh, runtime, mut network, commands, storage, jobs } = self;
        let [network_runs, storage_runs] = [(); 2].map(|()| mesh.0.threads.subscribe());
        let store = move || {
            storage.run(jobs);
            drop(storage_runs);
        };
        if let Err(cause) = thread::Builder::new().name("mesh-replica".into()).spawn(store) {
            return drop(started.send(Err(Error::Thread(cause))));
        }
        let settings = mesh.0.settings.subscribe();
        runtime.block_on(async {
            network.apply(&settings.borrow());
            drop(started.send(Ok(mesh)));
            network.run(commands, settings).await;
        });
        drop(runtime);
        drop(network_runs);
    }
}
