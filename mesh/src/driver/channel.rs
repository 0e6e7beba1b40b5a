//! A connection of its own for bulk data between two hosts, on the mesh's port and under its certificates.
//!
//! It shares no congestion window with the hosts' link, so neither probes nor writes queue behind it.

use std::{net::SocketAddr, time::Duration};

use coolmesh_schema::{names::HostId, pki::HOST_NAME};
use parking_lot::Mutex;
use quinn::{ClientConfig, Connection, Endpoint, RecvStream, SendStream, crypto::rustls::HandshakeData};
use tokio::{sync::mpsc, time::timeout};

use super::link;
use crate::Error;

pub const ALPN: &[u8] = b"coolmesh-channel/1";
/// Those that have arrived, and that the host has yet to take up.
pub const QUEUED: usize = 32;
const OPENING: Duration = Duration::from_secs(10);

/// Dropping it closes it.
pub struct Channel {
    pub peer: HostId,
    connection: Connection,
}

impl Channel {
    /// Each end has one, and the other end sees it once it has been written to.
    pub async fn sender(&self) -> Result<SendStream, Error> {
        self.opened(self.connection.open_uni()).await
    }

    pub async fn receiver(&self) -> Result<RecvStream, Error> {
        self.opened(self.connection.accept_uni()).await
    }

    async fn opened<T>(
        &self,
        stream: impl Future<Output = Result<T, quinn::ConnectionError>>,
    ) -> Result<T, Error> {
        let broken = |cause: String| Error::Channel { host: self.peer.clone(), cause };
        let stream = timeout(OPENING, stream).await.map_err(|_| broken("it does not answer".into()))?;
        stream.map_err(|error| broken(error.to_string()))
    }
}

/// Where channels start and arrive.
pub struct Channels {
    /// Absent once the mesh has stopped, since it holds the port.
    dialler: Mutex<Option<(Endpoint, ClientConfig)>>,
    arrive: mpsc::Sender<Channel>,
    arrived: tokio::sync::Mutex<mpsc::Receiver<Channel>>,
}

impl Channels {
    pub fn new() -> Self {
        let (arrive, arrived) = mpsc::channel(QUEUED);
        Self { dialler: Mutex::default(), arrive, arrived: arrived.into() }
    }

    pub fn set_dialler(&self, dialler: Option<(Endpoint, ClientConfig)>) {
        *self.dialler.lock() = dialler;
    }

    pub async fn open(&self, host: &HostId, address: SocketAddr) -> Result<Channel, Error> {
        let failed = |cause: String| Error::Channel { host: host.clone(), cause };
        let (endpoint, tls) = self.dialler.lock().clone().ok_or(Error::Stopped)?;
        let connecting =
            endpoint.connect_with(tls, address, HOST_NAME).map_err(|it| failed(it.to_string()))?;
        match link::handshake(connecting, true).await {
            Some((connection, peer)) if peer == *host => Ok(Channel { peer, connection }),
            Some((_, other)) => Err(failed(format!("it is {other} that answers at {address}"))),
            None => Err(failed(format!("no host of this cluster answers at {address}"))),
        }
    }

    pub async fn accept(&self) -> Channel {
        self.arrived.lock().await.recv().await.expect("the sender lives as long")
    }

    /// One that finds the queue full is closed.
    pub fn admit(&self, connection: Connection, peer: HostId) {
        drop(self.arrive.try_send(Channel { peer, connection }));
    }
}

pub fn is_channel(connection: &Connection) -> bool {
    let data = connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
    data.is_some_and(|data| data.protocol.as_deref() == Some(ALPN))
}
