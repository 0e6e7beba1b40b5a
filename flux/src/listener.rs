//! The TLS port that hosts dial.

use std::{net::SocketAddr, path::Path, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use coolmesh_schema::agent::{MAX_MESSAGE_BYTES, agent_server::AgentServer};
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::{
    Settings,
    session::{Connection, Sessions},
};

/// Every host dials at once when Flux restarts.
const BACKLOG: u32 = 4096;
/// The pause after a failed accept, which is usually for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    tcp: TcpListener,
    address: SocketAddr,
    tls: TlsAcceptor,
    sessions: Arc<Sessions>,
}

impl Listener {
    pub fn bind(settings: &Settings, sessions: Sessions) -> anyhow::Result<Self> {
        let tls = acceptor(&settings.tls_cert_path, &settings.tls_key_path)?;
        let wanted = settings.grpc_bind;
        let tcp = listen(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
        Ok(Self { address: tcp.local_addr()?, tcp, tls, sessions: Arc::new(sessions) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Accepts until `stop`, then waits for the connections to end. Dropping the future cuts them.
    pub async fn serve(self, stop: CancellationToken) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = self.tcp.accept() => match accepted {
                    Ok((tcp, peer)) => {
                        let (tls, sessions, stop) = (self.tls.clone(), self.sessions.clone(), stop.clone());
                        connections.spawn(async move {
                            if let Err(error) = converse(tcp, peer, tls, sessions, stop).await {
                                tracing::debug!(%peer, "connection ended: {error:#}");
                            }
                        });
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a host");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
        drop(self.tcp);
        while connections.join_next().await.is_some() {}
    }
}

async fn converse(
    tcp: TcpStream,
    peer: SocketAddr,
    tls: TlsAcceptor,
    sessions: Arc<Sessions>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let patience = sessions.hello_timeout;
    tcp.set_nodelay(true)?;
    // Boxed, so that the handshake's state is not kept for the life of the connection.
    let tls = Box::pin(timeout(patience, tls.accept(tcp))).await.context("no TLS handshake in time")??;

    let (open_streams, counted) = watch::channel(0);
    let service = AgentServer::new(Connection { sessions, peer, open_streams })
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(tls), TowerToHyperService::new(service))
    );
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        () = unused_for(patience, counted) => anyhow::bail!("it carries no stream"),
        () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

/// Ends once no stream has been open for `patience`: the peer is a stranger, or a host that died.
async fn unused_for(patience: Duration, mut open_streams: watch::Receiver<usize>) {
    while open_streams.wait_for(|count| *count == 0).await.is_ok() {
        if timeout(patience, open_streams.changed()).await.is_err() {
            return;
        }
    }
    // The service is gone, so the connection is ending by itself.
    sleep(patience).await;
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn acceptor(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the TLS certificate {}", certificate.display()))?;
    let private = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read the TLS key {}", key.display()))?;
    let mut config = rustls::ServerConfig::builder_with_provider(coolmesh_schema::pki::tls_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .with_context(|| format!("cannot use {} with {}", certificate.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}
