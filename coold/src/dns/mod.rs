//! The host's DNS server: authoritative for the cluster's names, and a forwarder for the rest.
//!
//! Answers are read straight from the mesh's view, so a query sees every change that is in it, and
//! no change touches a socket.

mod follow;
mod forward;
mod framing;
mod group;
mod quota;
mod resolv_conf;
mod responder;
mod scope;
mod sight;
mod sockets;
pub(crate) mod standby;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;
mod wire;
mod zone;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use coolmesh_mesh::SharedView;
use coolmesh_schema::{
    failure::Failure,
    names::HostId,
    primitives::{DnsAnswer, DnsCounters, DnsLookup},
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;

pub use self::{resolv_conf::HostResolvers, sockets::Sockets};
use self::{responder::Responder, udp::UdpServer};
pub use crate::network::rules::SharedRules;
use crate::wait;

/// How long queries that have been read may hold up a stop.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Config {
    pub host: HostId,
    /// The addresses whose PTR records are ours.
    pub pool: Ipv4Net,
    /// Where this host's containers ask from.
    pub subnet: Ipv4Net,
    /// Whether other hosts can be reached through WireGuard.
    pub has_overlay: bool,
    pub upstreams: Upstreams,
    #[serde(skip)]
    pub rules: SharedRules,
}

/// The resolvers for other zones.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Upstreams {
    Fixed(Vec<SocketAddr>),
    /// Whichever this `resolv.conf` names, as it changes.
    File(PathBuf),
}

impl Default for Upstreams {
    fn default() -> Self {
        Self::File(resolv_conf::PATH.into())
    }
}

/// A running server. It stops when dropped, and leaves the sockets usable for whoever else has them.
pub struct Dns {
    address: SocketAddr,
    responder: Arc<Responder>,
    udp: UdpServer,
    tcp: AbortHandle,
    closing: CancellationToken,
    _tasks: JoinSet<()>,
}

impl Dns {
    pub fn start(sockets: &Sockets, config: &Config, view: SharedView) -> anyhow::Result<Self> {
        let address = sockets.address()?;
        let (upstreams, followed) = match &config.upstreams {
            Upstreams::Fixed(upstreams) => (upstreams.clone(), None),
            Upstreams::File(path) => {
                let text = resolv_conf::contents(path);
                (HostResolvers::parse(&String::from_utf8_lossy(&text)).upstreams, Some((path.clone(), text)))
            }
        };
        let mut changed = view.changed();
        changed.mark_changed();
        let responder = Arc::new(Responder::new(config, address, upstreams, view));
        responder.follow_view();

        let (mut tasks, closing) = (JoinSet::new(), CancellationToken::new());
        let listener = TcpListener::from_std(sockets.tcp.try_clone()?.into())?;
        let tcp = tasks.spawn(tcp::serve(listener, responder.clone(), closing.clone()));
        tasks.spawn(follow::view(responder.clone(), changed));
        if let Some((path, text)) = followed {
            tasks.spawn(follow::resolv_conf(responder.clone(), path, text));
        }
        let udp = UdpServer::start(sockets.udp.try_clone()?, responder.clone());
        Ok(Self {
            address,
            responder,
            udp: udp.context("cannot start the DNS thread")?,
            tcp,
            closing,
            _tasks: tasks,
        })
    }

    /// Leaves new queries to whoever else has the sockets, and answers those that it has read.
    pub async fn drain(&self) {
        self.udp.stop();
        self.closing.cancel();
        let is_done =
            async || self.udp.has_stopped() && self.tcp.is_finished() && !self.responder.is_forwarding();
        wait::until(DRAIN_LIMIT, is_done).await;
    }

    /// Where it listens, on UDP and TCP.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers from our own zones only, with no limit on size, and counts nothing.
    pub fn lookup(&self, request: &DnsLookup) -> Result<DnsAnswer, Failure> {
        self.responder.lookup(request)
    }

    pub fn stats(&self) -> DnsCounters {
        self.responder.stats()
    }
}
