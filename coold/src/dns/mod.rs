//! The host's DNS server: authoritative for the cluster's names, and a forwarder for the rest.
//!
//! Answers are read straight from the mesh's view, so a query sees every change that is in it, and
//! no change touches a socket.

mod forward;
mod framing;
mod quota;
mod resolv_conf;
mod responder;
mod sight;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;
mod wire;
mod zone;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use coolmesh_mesh::SharedView;
use coolmesh_schema::{
    failure::Failure,
    names::HostId,
    primitives::{DnsAnswer, DnsCounters, DnsLookup},
};
use ipnet::Ipv4Net;
use socket2::{Domain, Socket, Type};
use tokio::{net::TcpListener, task::JoinSet};

pub use self::resolv_conf::HostResolvers;
use self::{responder::Responder, udp::UdpServer};

/// Spaces out the scans of the view during a burst of changes.
const FOLLOW_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub struct Config {
    /// Need not be an address of this host yet.
    pub bind: SocketAddr,
    pub host: HostId,
    /// The addresses whose PTR records are ours.
    pub pool: Ipv4Net,
    pub upstreams: Vec<SocketAddr>,
}

/// A running server. It stops when dropped.
pub struct Dns {
    address: SocketAddr,
    responder: Arc<Responder>,
    _udp: UdpServer,
    _tasks: JoinSet<()>,
}

impl Dns {
    pub async fn start(config: Config, view: SharedView) -> anyhow::Result<Self> {
        let (udp, listener) =
            bind_both(config.bind).with_context(|| format!("cannot listen for DNS on {}", config.bind))?;
        let address = listener.local_addr()?;
        let mut changed = view.changed();
        let responder = Arc::new(Responder::new(Config { bind: address, ..config }, view));
        responder.follow_view();

        let mut tasks = JoinSet::new();
        tasks.spawn(tcp::serve(listener, responder.clone()));
        let follower = responder.clone();
        tasks.spawn(async move {
            while changed.changed().await.is_ok() {
                follower.follow_view();
                tokio::time::sleep(FOLLOW_PAUSE).await;
            }
        });
        let udp = UdpServer::start(udp, responder.clone()).context("cannot start the DNS thread")?;
        Ok(Self { address, responder, _udp: udp, _tasks: tasks })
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

fn bind_both(address: SocketAddr) -> io::Result<(Socket, TcpListener)> {
    // With port 0, the port that TCP is given may be taken on UDP.
    let mut retries = if address.port() == 0 { 20 } else { 0 };
    loop {
        let tcp = bind(address, Type::STREAM)?;
        tcp.listen(128)?;
        tcp.set_nonblocking(true)?;
        let listener = TcpListener::from_std(tcp.into())?;
        match bind(listener.local_addr()?, Type::DGRAM) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && retries > 0 => retries -= 1,
            udp => return Ok((udp?, listener)),
        }
    }
}

fn bind(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv4() { socket.set_freebind_v4(true) } else { socket.set_freebind_v6(true) }?;
    // On UDP this option would let a second server share the port unnoticed.
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
