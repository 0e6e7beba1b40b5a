//! The port that hosts dial.
//!
//! Ten thousand connections idle here, so what is needed only to set one up is boxed and let go.

mod admission;
mod frames;
mod grpc;
mod session;
mod tls;

use std::{convert::Infallible, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::TcpListenerStream;
use tokio_util::sync::CancellationToken;

use self::admission::Admission;
pub use self::session::Sessions;
use crate::{Settings, accept};

/// A host needs one, and a second while it replaces the first.
const MAX_STREAMS: u32 = 8;
/// The streams' own windows are what bounds memory. This one also sizes h2's allowance for unread small
/// frames, past which it cuts the connection: it must cover a stream's whole window of one-line items.
const CONNECTION_WINDOW: u32 = 128 << 20;

pub struct Listener {
    tcp: TcpListener,
    address: SocketAddr,
    port: Arc<Port>,
}

/// What all connections share.
struct Port {
    admission: Admission,
    tls: Option<TlsAcceptor>,
    sessions: Arc<Sessions>,
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

impl Listener {
    pub fn bind(settings: &Settings, sessions: Sessions) -> anyhow::Result<Self> {
        let files = settings.tls_cert_path.as_ref().zip(settings.tls_key_path.as_ref());
        let tls = files.map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
        let wanted = settings.grpc_bind;
        let tcp = listen(wanted).with_context(|| format!("cannot listen on {wanted}"))?;
        if tls.is_none() && !wanted.ip().is_loopback() {
            tracing::warn!("TLS is off: tokens and commands cross the network as they are");
        }
        let port = Arc::new(Port { admission: Admission::default(), tls, sessions: sessions.into() });
        Ok(Self { address: tcp.local_addr()?, tcp, port })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn serve(self, stop: CancellationToken) {
        accept::serve(TcpListenerStream::new(self.tcp), &stop, |tcp| {
            let (port, stop) = (self.port.clone(), stop.clone());
            async move {
                let Ok(peer) = tcp.peer_addr() else { return };
                if let Err(error) = port.converse(tcp, peer, &stop).await {
                    tracing::debug!(%peer, "connection ended: {error:#}");
                }
            }
        })
        .await;
    }
}

impl Port {
    async fn converse(
        &self,
        tcp: TcpStream,
        peer: SocketAddr,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let io = Box::pin(stop.run_until_cancelled(self.shake_hands(tcp)));
        let io = io.await.context("flux is shutting down")??;
        let (open_streams, counted) = watch::channel(0);
        let service = service_fn(move |request| {
            let opened = grpc::open(request, peer, self.sessions.clone(), open_streams.clone());
            Box::pin(async move { Ok::<_, Infallible>(opened.await) })
        });
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(MAX_STREAMS)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(io), service)
        );
        tokio::select! {
            biased;
            ended = &mut connection => return Ok(ended?),
            () = unused_for(self.sessions.hello_timeout, counted) => anyhow::bail!("it carries no stream"),
            () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        Ok(connection.await?)
    }

    async fn shake_hands(&self, tcp: TcpStream) -> anyhow::Result<Box<dyn Io>> {
        let patience = self.sessions.hello_timeout;
        tcp.set_nodelay(true)?;
        self.admission.enter().await?;
        let Some(tls) = &self.tls else { return Ok(Box::new(tcp)) };
        Ok(Box::new(timeout(patience, tls.accept(tcp)).await.context("no TLS handshake in time")??))
    }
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
    socket.listen(accept::BACKLOG)
}
