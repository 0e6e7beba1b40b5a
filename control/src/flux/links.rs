//! Which Flux reaches which host.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::Arc,
    time::Duration,
};

use coolmesh_schema::{
    envelope::{STREAMS_PATH, Stream},
    names::HostId,
};
use parking_lot::Mutex;
use reqwest::{
    Client, RequestBuilder,
    dns::{Addrs, Name, Resolve, Resolving},
};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{CallError, Flux, PEER_NAME, PROMPT};
use crate::store::Roll;

/// A call through a node that has lost power fails after this, however long it may take.
const PEER_SILENCE: Duration = Duration::from_secs(6);

type Streams = BTreeMap<HostId, Stream>;

/// The way to one Flux.
#[derive(Clone)]
pub(super) struct Link {
    http: Client,
    origin: Arc<str>,
}

pub(super) struct Links {
    pub own: Link,
    peering: rustls::ClientConfig,
    reach: Mutex<Reach>,
}

#[derive(Default)]
struct Reach {
    own: BTreeSet<HostId>,
    /// The other nodes whose Flux answers, by address.
    peers: BTreeMap<String, (Link, Streams)>,
}

/// Every node's certificate has the same name, so the name in a URL cannot say where to dial.
struct DialAt(String);

impl Resolve for DialAt {
    fn resolve(&self, _: Name) -> Resolving {
        let address = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(address).await?) as Addrs) })
    }
}

impl Link {
    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.origin))
    }

    async fn streams(&self) -> Result<Streams, CallError> {
        let request = self.http.get(format!("{}{STREAMS_PATH}", self.origin)).timeout(PROMPT);
        let streams: Vec<Stream> = request.send().await?.error_for_status()?.json().await?;
        Ok(streams.into_iter().map(|stream| (stream.host_id.clone(), stream)).collect())
    }
}

/// Flux closes each connection after its answer.
fn client() -> reqwest::ClientBuilder {
    Client::builder().no_proxy().pool_max_idle_per_host(0)
}

impl Links {
    pub fn new(socket: &Path, peering: rustls::ClientConfig) -> anyhow::Result<Self> {
        let own = Link {
            http: client().unix_socket(socket).tls_certs_only([]).build()?,
            origin: "http://flux".into(),
        };
        Ok(Self { own, peering, reach: Mutex::default() })
    }

    pub fn to(&self, host: &HostId) -> Link {
        let reach = self.reach.lock();
        let peer = reach.peers.values().find(|(_, streams)| streams.contains_key(host));
        peer.filter(|_| !reach.own.contains(host)).map_or(&self.own, |(link, _)| link).clone()
    }

    fn peer(&self, address: &str) -> reqwest::Result<Link> {
        let http = client()
            .tls_backend_preconfigured(self.peering.clone())
            .dns_resolver(DialAt(address.into()))
            .connect_timeout(PROMPT / 2)
            .tcp_keepalive(PEER_SILENCE / 3)
            .tcp_keepalive_interval(PEER_SILENCE / 6)
            .tcp_user_timeout(PEER_SILENCE);
        Ok(Link { http: http.build()?, origin: format!("https://{PEER_NAME}").into() })
    }

    async fn follow(self: Arc<Self>, address: String, pause: Duration) {
        let link = match self.peer(&address) {
            Ok(link) => link,
            Err(error) => return tracing::error!(node = address, %error, "cannot make a client for it"),
        };
        loop {
            match link.streams().await {
                Ok(streams) => drop(self.reach.lock().peers.insert(address.clone(), (link.clone(), streams))),
                Err(error) => {
                    if self.reach.lock().peers.remove(&address).is_some() {
                        tracing::warn!(node = address, %error, "lost another node's Flux");
                    }
                }
            }
            sleep(pause).await;
        }
    }
}

impl Flux {
    /// The hosts that any Flux reaches. It fails only if none answers.
    pub async fn streams(&self) -> Result<Streams, CallError> {
        let own = self.links.own.streams().await;
        let mut reach = self.links.reach.lock();
        reach.own = own.iter().flat_map(Streams::keys).cloned().collect();
        if reach.peers.is_empty() {
            return own;
        }
        let others = reach.peers.values().flat_map(|(_, streams)| streams.clone());
        Ok(others.chain(own.unwrap_or_default()).collect())
    }

    /// Keeps asking each other node's Flux whom it reaches. One that has lost only the database still relays.
    pub async fn follow_peers(self, mut roll: watch::Receiver<Roll>, pause: Duration) {
        let mut followers = HashMap::new();
        loop {
            let nodes = roll.borrow_and_update().nodes.clone();
            let peers: Vec<_> =
                nodes.into_iter().filter(|node| !node.is_self).map(|node| node.address).collect();
            followers.retain(|address, _| peers.contains(address));
            self.links.reach.lock().peers.retain(|address, _| peers.contains(address));
            for address in peers {
                let follow = || tokio::spawn(self.links.clone().follow(address.clone(), pause));
                followers.entry(address.clone()).or_insert_with(|| AbortOnDropHandle::new(follow()));
            }
            if roll.changed().await.is_err() {
                return;
            }
        }
    }
}
