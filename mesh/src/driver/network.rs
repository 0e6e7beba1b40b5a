//! Runs the overlay over QUIC, on a thread and runtime of its own, so that no other work delays a probe.

use std::{
    collections::HashMap,
    net::{SocketAddr, UdpSocket},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use coolmesh_schema::pki::HOST_NAME;
use parking_lot::Mutex;
use quinn::{Connecting, Endpoint, Incoming, TokioRuntime};
use tokio::{
    runtime::Runtime,
    sync::{mpsc, watch},
    task::JoinSet,
    time::{self, Instant},
};

use super::{
    Shared,
    keys::{Keys, Tls},
    link::{self, Event, Link},
    storage::Inbox,
};
use crate::{
    Departure, Error,
    limits::MAX_LINKS,
    protocol::{
        Key, ToOverlay,
        overlay::{LinkId, Output, Overlay},
        wire::Reason,
    },
};

pub const QUEUED_COMMANDS: usize = 1024;
const QUEUED_EVENTS: usize = 64;
/// How long the last frames are given to arrive.
const FAREWELL: Duration = Duration::from_secs(1);
/// Past this many connections, a caller must first prove that it owns its address.
const RETRY_ABOVE: usize = MAX_LINKS / 4;

pub enum Command {
    Replica(ToOverlay),
    Stop(Option<Departure>),
}

/// What the handle may change at any time, without waiting.
pub struct Settings {
    /// Each is handed to the overlay once, so that one which it has dropped as evicted does not come back.
    pub seeds: Mutex<Vec<SocketAddr>>,
    pub tls: Arc<Tls>,
}

pub struct Network {
    overlay: Overlay,
    endpoint: Endpoint,
    links: HashMap<LinkId, Link>,
    tasks: JoinSet<()>,
    last_link: u64,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    replica: Inbox,
    shared: Arc<Shared>,
}

pub fn listen(address: SocketAddr, keys: &Keys, tls: &Tls, runtime: &Runtime) -> Result<Endpoint, Error> {
    let _entered = runtime.enter();
    UdpSocket::bind(address)
        .and_then(|socket| {
            Endpoint::new(keys.endpoint_config(), Some(tls.server.clone()), socket, Arc::new(TokioRuntime))
        })
        .map_err(|cause| Error::Listen { address, cause })
}

/// Even after a panic, neither thread outlives the other.
impl Drop for Network {
    fn drop(&mut self) {
        self.replica.stop();
        self.shared.channels.set_dialler(None);
    }
}

impl Network {
    pub fn new(overlay: Overlay, endpoint: Endpoint, replica: Inbox, shared: Arc<Shared>) -> Self {
        let events = mpsc::channel(QUEUED_EVENTS);
        Self {
            overlay,
            endpoint,
            links: HashMap::new(),
            tasks: JoinSet::new(),
            last_link: 0,
            events,
            replica,
            shared,
        }
    }

    pub async fn run(
        mut self,
        mut commands: mpsc::Receiver<Command>,
        mut settings: watch::Receiver<Settings>,
    ) {
        let mut timer = std::pin::pin!(time::sleep(Duration::ZERO));
        let mut due = self.shared.now();
        let departure = loop {
            tokio::select! {
                Some(event) = self.events.1.recv() => self.handle_event(event),
                Some(incoming) = self.endpoint.accept() => self.accept(incoming),
                Some(_) = self.tasks.join_next() => {}
                () = &mut timer => {
                    self.overlay.handle_timeout(due, self.shared.now());
                    due = Duration::MAX;
                }
                command = commands.recv() => match command {
                    Some(Command::Replica(message)) => self.overlay.handle_replica(message, self.shared.now()),
                    Some(Command::Stop(departure)) => break departure,
                    None => break None,
                },
                changed = settings.changed() => match changed {
                    Ok(()) => self.apply(&settings.borrow_and_update()),
                    Err(_) => break None,
                },
            }
            self.carry_out();
            if self.overlay.deadline() < due {
                due = self.overlay.deadline();
                timer.as_mut().reset(Instant::now() + due.saturating_sub(self.shared.now()));
            }
        };
        drop(commands);
        if let Some(departure) = departure {
            self.depart(departure).await;
        }
    }

    pub fn apply(&mut self, settings: &Settings) {
        self.overlay.add_seeds(settings.seeds.lock().drain(..), self.shared.now());
        self.endpoint.set_server_config(Some(settings.tls.server.clone()));
        self.endpoint.set_default_client_config(settings.tls.client.clone());
        self.shared.channels.set_dialler(Some((self.endpoint.clone(), settings.tls.channel.clone())));
        self.carry_out();
    }

    fn handle_event(&mut self, event: Event) {
        let now = self.shared.now();
        match event {
            Event::Connected(made, link) => {
                self.links.insert(made.link, link);
                self.overlay.handle_connected(made, now);
            }
            Event::DialFailed(address) => self.overlay.handle_dial_failed(address, now),
            // An evicted host's certificate is still good, but it is no member.
            Event::Channel(connection, host) if self.overlay.state_of(Key::of(&host)).is_some() => {
                self.shared.channels.admit(connection, host);
            }
            Event::Channel(..) => {}
            Event::Frame(link, frame) => self.overlay.handle_frame(link, &frame, now),
            Event::Datagram(link, datagram) => self.overlay.handle_datagram(link, &datagram, now),
            Event::Closed(link, reason) => {
                self.links.remove(&link);
                self.overlay.handle_closed(link, reason, now);
            }
        }
    }

    fn carry_out(&mut self) {
        let mut dropped = 0;
        while let Some(output) = self.overlay.poll_output() {
            let mut sent = true;
            match output {
                Output::Frame(link, frame) => {
                    sent = self.links.get(&link).is_none_or(|link| link.send_frame(frame))
                }
                Output::Datagram(link, bytes) => {
                    sent = self.links.get(&link).is_none_or(|link| link.send_datagram(bytes))
                }
                Output::Replica(input) => sent = self.replica.offer(input),
                Output::Dial(address) => self.dial(address),
                Output::Close(link, reason) => {
                    self.links.remove(&link).into_iter().for_each(|link| link.close(reason))
                }
                Output::Member(member) => self.shared.feed.set_member(member),
                Output::SeenAt(id, address) => self.shared.feed.set_seen_at(id, address),
                Output::Forget(id) => self.shared.feed.remove_member(&id),
                Output::Duplicate(duplicate) => self.shared.duplicate.store(duplicate, Ordering::Relaxed),
            }
            dropped += u64::from(!sent);
        }
        let mut stats = self.shared.stats.lock();
        stats.dropped_messages += dropped;
        stats.neighbours = self.overlay.neighbours();
        stats.unreadable_messages = self.overlay.unreadable();
    }

    fn dial(&mut self, address: SocketAddr) {
        match self.endpoint.connect(address, HOST_NAME) {
            Ok(connecting) => self.serve(connecting, Some(address)),
            Err(error) => {
                tracing::debug!(%address, "cannot dial: {error}");
                self.overlay.handle_dial_failed(address, self.shared.now());
            }
        }
    }

    fn accept(&mut self, incoming: Incoming) {
        if self.tasks.len() >= 2 * MAX_LINKS {
            incoming.refuse();
        } else if self.tasks.len() >= RETRY_ABOVE && !incoming.remote_address_validated() {
            let _ = incoming.retry();
        } else if let Ok(connecting) = incoming.accept() {
            self.serve(connecting, None);
        }
    }

    fn serve(&mut self, connecting: Connecting, dialled: Option<SocketAddr>) {
        self.last_link += 1;
        self.tasks.spawn(link::run(LinkId(self.last_link), connecting, dialled, self.events.0.clone()));
    }

    async fn depart(mut self, departure: Departure) {
        if departure == Departure::Restart {
            self.overlay.announce_restart();
            self.carry_out();
        }
        // A peer closes its link once it has read to the end of our stream.
        let mut open: Vec<_> = self.links.drain().map(|(id, _)| id).collect();
        let read_by_all = async {
            while !open.is_empty()
                && let Some(event) = self.events.1.recv().await
            {
                if let Event::Closed(id, _) = event {
                    open.retain(|other| *other != id);
                }
            }
        };
        let _ = time::timeout(FAREWELL, read_by_all).await;
        self.endpoint.close((Reason::Unneeded as u32).into(), b"the host is stopping");
        tokio::task::yield_now().await;
    }
}
