//! Runs the replica over SQLite, on a thread of its own, and keeps the view in step with it.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel},
    },
    time::Duration,
};

use coolmesh_schema::{
    eviction::Eviction,
    facts::{Change, Position},
    names::HostId,
    primitives::OwnedChange,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::{Shared, keys::Keys, network::Command, peers::KnownPeers};
use crate::{
    Error, StoreError, feed,
    protocol::{
        Key, Time, ToOverlay, ToReplica,
        replica::Replica,
        wire::{Cargo, Sync},
    },
    store::SqliteStore,
};

/// The handle's requests that may wait at once.
const QUEUED_REQUESTS: usize = 64;
/// Peers' messages that may wait at once, in units of [`UNIT_BYTES`]. None counts for over half.
const QUEUED_UNITS: usize = 4096;
const UNIT_BYTES: usize = 4 << 10;
/// How much of that goes into one transaction.
const BATCH_UNITS: usize = 128;
/// How often to try again what a failing disk refused.
const RETRY: Duration = Duration::from_secs(5);

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Request {
    Write(Vec<Change>, Reply<Position>),
    Evict(Eviction, Reply<()>),
    /// Answers whether a neighbour is known to have the news.
    Leave(Reply<bool>),
}

enum Job {
    Peer(ToReplica, OwnedSemaphorePermit),
    Request(Request, OwnedSemaphorePermit),
    Stop,
}

/// The way in to the thread. Peers and the handle each have a share of the queue, so neither starves.
#[derive(Clone)]
pub struct Inbox {
    jobs: SyncSender<Job>,
    peers: Arc<Semaphore>,
    requests: Arc<Semaphore>,
}

pub struct Jobs(Receiver<Job>);

pub fn inbox() -> (Inbox, Jobs) {
    let (jobs, receiver) = sync_channel(QUEUED_UNITS + QUEUED_REQUESTS + 1);
    let [peers, requests] = [QUEUED_UNITS, QUEUED_REQUESTS].map(|permits| Arc::new(Semaphore::new(permits)));
    (Inbox { jobs, peers, requests }, Jobs(receiver))
}

impl Inbox {
    /// Whether there was room.
    pub fn offer(&self, input: ToReplica) -> bool {
        let bytes = match &input {
            ToReplica::Cargo(_, Cargo::Entry(entry)) => entry.0.len(),
            ToReplica::Cargo(_, Cargo::Branch(entries)) | ToReplica::Sync(_, Sync::Page { entries, .. }) => {
                entries.iter().map(|entry| entry.0.len()).sum()
            }
            ToReplica::Sync(_, Sync::Heads(heads)) => size_of_val(&heads[..]),
            _ => 0,
        };
        let units = (1 + bytes / UNIT_BYTES).min(QUEUED_UNITS / 2) as u32;
        let permit = self.peers.clone().try_acquire_many_owned(units);
        permit.is_ok_and(|permit| self.jobs.try_send(Job::Peer(input, permit)).is_ok())
    }

    pub async fn request<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        let permit = self.requests.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        let (reply, answer) = oneshot::channel();
        self.jobs.try_send(Job::Request(request(reply), permit)).map_err(|_| Error::Stopped)?;
        answer.await.map_err(|_| Error::Stopped)?
    }

    pub fn stop(&self) {
        // The queue keeps a place for this, so it fails only if the thread is gone.
        let _ = self.jobs.try_send(Job::Stop);
    }
}

pub struct Storage {
    replica: Replica<SqliteStore>,
    site: Site,
    announced: bool,
    /// After a rebuild: the hosts whose rows in the view are still those of the replica before it.
    stale: BTreeSet<HostId>,
    complained_at: Option<Time>,
}

/// What outlives a rebuild.
pub struct Site {
    pub data_dir: PathBuf,
    pub advertise: SocketAddr,
    pub keys: Arc<Keys>,
    pub peers: KnownPeers,
    pub shared: Arc<Shared>,
    pub network: mpsc::Sender<Command>,
    /// Held so that no second process uses the replica.
    pub _lock: File,
}

pub fn lock(data_dir: &Path) -> Result<File, Error> {
    let path = data_dir.join("replica.lock");
    let locked = fs::create_dir_all(data_dir).and_then(|()| File::create(&path)).and_then(|file| match file
        .try_lock()
    {
        Ok(()) => Ok(file),
        Err(fs::TryLockError::WouldBlock) => {
            Err(std::io::Error::other("another process is using this replica"))
        }
        Err(fs::TryLockError::Error(cause)) => Err(cause),
    });
    locked.map_err(|cause| Error::File { path, cause })
}

impl Storage {
    /// Fills the view from disk, and gives what the overlay must know before it starts.
    pub fn open(site: Site) -> Result<(Self, Vec<ToOverlay>), Error> {
        let replica = match site.load() {
            Err(StoreError::Corrupt(why)) => site.start_afresh(&why)?,
            loaded => loaded?,
        };
        let mut storage =
            Self { replica, site, announced: false, stale: BTreeSet::new(), complained_at: None };
        storage.announce();
        storage.show();
        let news: Vec<_> = std::iter::from_fn(|| storage.replica.poll_output()).collect();
        news.iter().for_each(|message| storage.site.peers.note(message));
        Ok((storage, news))
    }

    pub fn run(mut self, Jobs(jobs): Jobs) {
        loop {
            let mut job = match jobs.recv_timeout(RETRY) {
                Err(RecvTimeoutError::Disconnected) => return,
                job => job.ok(),
            };
            let mut units = 0;
            while let Some(next) = job {
                match next {
                    Job::Peer(input, permit) => {
                        units += permit.num_permits();
                        self.replica.handle(input, self.site.shared.now());
                    }
                    Job::Request(request, _permit) => self.serve(request),
                    Job::Stop => return,
                }
                job = if units < BATCH_UNITS { jobs.try_recv().ok() } else { None };
            }
            self.announce();
            self.publish();
            match self.replica.poll_fault() {
                Some(StoreError::Corrupt(why)) => match self.rebuild(&why) {
                    Ok(rebuilt) => self = rebuilt,
                    Err(error) => return tracing::error!("replication has stopped: {error}"),
                },
                Some(fault) => self.complain(&fault),
                None => {}
            }
        }
    }

    fn serve(&mut self, request: Request) {
        match request {
            Request::Write(changes, reply) => {
                let result = self.replica.write(&changes);
                self.answer(reply, result);
            }
            Request::Evict(eviction, reply) => {
                let result = self.replica.evict(eviction);
                self.answer(reply, result);
            }
            Request::Leave(reply) => {
                self.announced = true;
                let result =
                    self.replica.announce(self.site.advertise, true).map(|_| self.replica.is_witnessed());
                self.answer(reply, result);
            }
        }
    }

    fn answer<T>(&mut self, reply: Reply<T>, result: Result<T, Error>) {
        self.publish();
        // The caller may have stopped waiting.
        let _ = reply.send(result);
    }

    /// A host whose disk is full starts all the same, to serve what it has.
    fn announce(&mut self) {
        if !self.announced {
            self.announced =
                !matches!(self.replica.announce(self.site.advertise, false), Err(Error::Store(_)));
        }
    }

    fn publish(&mut self) {
        self.replica.flush(self.site.shared.now());
        // Rows before messages: an evicted host's rows must be gone when the overlay forgets it.
        self.show();
        while let Some(message) = self.replica.poll_output() {
            self.site.peers.note(&message);
            // It fails only once the network has stopped, and a stop is on its way here.
            let _ = self.site.network.blocking_send(Command::Replica(message));
        }
        self.site.peers.save();
    }

    /// Brings the view up to the store, and only then tells those who wait on a position.
    fn show(&mut self) {
        let shared = self.site.shared.clone();
        let advanced: Vec<_> = std::iter::from_fn(|| self.replica.poll_advanced()).collect();
        let mut changes = self.replica.store_mut().take_changes();
        if !self.stale.is_empty() {
            changes.splice(..0, self.drop_stale(&advanced));
        }
        shared.feed.apply(changes);
        if !advanced.is_empty() {
            shared.histories.send_modify(|histories| {
                for origin in advanced {
                    match self.replica.history(origin) {
                        Some(history) => histories.entry(origin).or_default().clone_from(history),
                        None => drop(histories.remove(&origin)),
                    }
                }
            });
        }
        *shared.lags.lock() = self.replica.lags().collect::<HashMap<_, _>>();
        let (counters, mut stats) = (self.replica.counters(), shared.stats.lock());
        stats.skipped_rows = self.replica.store().skipped_rows();
        stats.refused_entries = counters.refused_entries;
        stats.failed_commits = counters.failed_commits;
        if stats.recoveries != counters.recoveries {
            shared.recoveries.send_modify(|count| *count += 1);
        }
        stats.recoveries = counters.recoveries;
    }

    /// The view goes on serving each host's last good rows until that host's log has come again.
    fn rebuild(self, why: &str) -> Result<Self, Error> {
        let Self { replica, site, .. } = self;
        drop(replica);
        let mut replica = site.start_afresh(why)?;
        let rows = feed::snapshot(&site.shared.feed.view().read());
        let stale = rows.iter().map(|row| row.owner.clone()).collect();
        let own: Vec<_> =
            rows.into_iter().filter(|row| row.owner == site.keys.holder.id).map(|row| row.change).collect();
        replica.write(&own)?;
        Ok(Self { replica, site, announced: false, stale, complained_at: None })
    }

    fn drop_stale(&mut self, advanced: &[Key]) -> Vec<OwnedChange> {
        let renewed: BTreeSet<_> =
            self.stale.extract_if(.., |owner| advanced.contains(&Key::of(owner))).collect();
        if renewed.is_empty() {
            return Vec::new();
        }
        let mut rows = feed::snapshot(&self.site.shared.feed.view().read());
        rows.retain(|row| renewed.contains(&row.owner));
        for row in &mut rows {
            if let Change::Put(fact) = &row.change {
                row.change = Change::Delete { table: fact.table(), key: fact.key().into() };
            }
        }
        rows
    }

    fn complain(&mut self, fault: &StoreError) {
        let now = self.site.shared.now();
        if self.complained_at.is_none_or(|at| at + RETRY <= now) {
            self.complained_at = Some(now);
            tracing::error!("{fault}; this host serves what it has, and catches up once that is mended");
        }
    }
}

/// Even after a panic, neither thread outlives the other.
impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.network.blocking_send(Command::Stop(None));
    }
}

impl Site {
    fn load(&self) -> Result<Replica<SqliteStore>, StoreError> {
        let replica = self.open()?;
        let mut loaded = crate::View::default();
        replica.store().load(|row| feed::apply(&mut loaded, row))?;
        self.shared.feed.view().update(|view| *view = loaded);
        Ok(replica)
    }

    fn start_afresh(&self, why: &str) -> Result<Replica<SqliteStore>, Error> {
        let path = SqliteStore::set_aside(&self.data_dir)?;
        tracing::error!(
            "the replica is corrupt ({why}); it is kept as {} and rebuilt from peers",
            path.display()
        );
        self.shared.stats.lock().rebuilds += 1;
        Ok(self.open()?)
    }

    fn open(&self) -> Result<Replica<SqliteStore>, StoreError> {
        Replica::open(
            SqliteStore::open(&self.data_dir)?,
            self.keys.holder.clone(),
            self.keys.clone(),
            rand::make_rng(),
        )
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::protocol::wire::Blob;

    #[test]
    fn peers_and_writers_each_fill_only_their_own_share_of_the_queue() {
        let (inbox, Jobs(jobs)) = inbox();
        let entry = |bytes| ToReplica::Cargo(Key(0), Cargo::Entry(Blob(vec![0; bytes].into())));
        let taken = |bytes| (0..).take_while(|_| inbox.offer(entry(bytes))).count();

        assert_eq!(taken((1 << 20) - 1), 16);
        assert_eq!(jobs.try_iter().count(), 16);
        assert_eq!(taken(100), QUEUED_UNITS);
        for _ in 0..=QUEUED_REQUESTS {
            assert!(inbox.request(Request::Leave).now_or_never().is_none());
        }
        inbox.stop();

        let queued: Vec<_> = jobs.try_iter().collect();
        assert_eq!(queued.iter().filter(|job| matches!(job, Job::Request(..))).count(), QUEUED_REQUESTS);
        assert!(matches!(queued.last(), Some(Job::Stop)));
    }
}
