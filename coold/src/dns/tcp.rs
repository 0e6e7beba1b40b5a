//! DNS over TCP. Queries on one connection are answered as each is ready (RFC 7766).

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    framing,
    quota::Quota,
    responder::{Outcome, Responder, Transport},
};

const MAX_CONNECTIONS: usize = 256;
pub const MAX_CONNECTIONS_PER_SOURCE: usize = 64;
const MAX_QUERY_BYTES: u16 = 4096;
/// How long a client has to send a whole query, or to take a whole reply.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once it is told to close and its connections have ended.
pub async fn serve(listener: TcpListener, responder: Arc<Responder>, closing: CancellationToken) {
    let quota = Quota::new(MAX_CONNECTIONS, MAX_CONNECTIONS_PER_SOURCE);
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            () = closing.cancelled() => break,
        };
        match accepted {
            Ok((stream, peer)) => {
                let Some(permit) = quota.take(peer.ip()) else { continue };
                let responder = responder.clone();
                connections.spawn(async move {
                    if let Err(error) = converse(stream, peer.ip(), &responder).await {
                        tracing::debug!("dropping the DNS connection from {peer}: {error}");
                    }
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a DNS connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    while connections.join_next().await.is_some() {}
}

async fn converse(mut stream: TcpStream, source: IpAddr, responder: &Arc<Responder>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (reader, mut writer) = stream.split();
    // A stream keeps a half-read query when `select!` takes the other branch.
    let queries = stream::unfold(reader, |mut reader| async {
        let query = timeout(PATIENCE, framing::read(&mut reader, MAX_QUERY_BYTES)).await.ok()?.ok()?;
        Some((query, reader))
    });
    let mut queries = std::pin::pin!(queries.fuse());
    // The responder's quota bounds this.
    let mut forwards = FuturesUnordered::new();
    let mut scratch = Vec::new();
    loop {
        let reply = tokio::select! {
            Some(query) = queries.next() => {
                let mut reply = Vec::new();
                match responder.respond(&query, source, Transport::Tcp, &mut scratch, &mut reply) {
                    Outcome::Ready => reply,
                    Outcome::Silence => return Ok(()),
                    Outcome::Forward(forward) => {
                        forwards.push(forward.finish());
                        continue;
                    }
                }
            }
            Some(reply) = forwards.next() => reply,
            else => return Ok(()),
        };
        timeout(PATIENCE, framing::write(&mut writer, &reply)).await??;
    }
}
