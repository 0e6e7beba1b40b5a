//! The listener that hosts and other control nodes dial. It faces the network, so everything on it is small and short.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Json, Router, body::Body, extract::State, routing::post};
use coolmesh_schema::{
    enrolment::{Enrolment, JOIN_PATH, RENEW_PATH, server_name},
    pki::{self, Authority},
};
use parking_lot::Mutex;
use rustls::{ServerConfig, pki_types::PrivateKeyDer, server::Acceptor};
use serde::de::DeserializeOwned;
use time::OffsetDateTime;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

use super::Issuer;
use crate::{
    error::{Error, Result},
    flux::{PEER_NAME, Relay},
    http,
    model::Actor,
    store::Cluster,
};

const MAX_CONNECTIONS: usize = 256;
const MAX_BODY_BYTES: usize = 16 << 10;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(5);
const CONNECTION_DEADLINE: Duration = Duration::from_secs(30);
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(600);
/// So that slow downloads leave room for renewals and other nodes.
const MAX_DOWNLOADS: usize = 32;
const LEAF_LIFETIME: time::Duration = time::Duration::days(30);
const LEAF_REPLACED_AFTER: time::Duration = time::Duration::DAY;

struct Listener {
    issuer: Issuer,
    leaves: Leaves,
    relay: Relay,
    downloads: Semaphore,
}

pub async fn listen(socket: TcpListener, issuer: Issuer, relay: Relay) {
    let listener = Arc::new(Listener {
        issuer,
        leaves: Leaves::default(),
        relay,
        downloads: Semaphore::new(MAX_DOWNLOADS),
    });
    http::accept(socket, MAX_CONNECTIONS, move |stream| listener.clone().answer(stream)).await;
}

impl Listener {
    async fn answer(self: Arc<Self>, stream: TcpStream) {
        let Ok(peer) = stream.peer_addr() else { return };
        let mut first = [0];
        let Ok(Ok(1)) = timeout(HANDSHAKE_DEADLINE, stream.peek(&mut first)).await else { return };
        // No TLS record begins as a GET does.
        if first == *b"G" {
            if let Ok(_turn) = self.downloads.try_acquire() {
                let router = self.issuer.context.installer.clone().router();
                let _ = timeout(DOWNLOAD_DEADLINE, http::answer(stream, router)).await;
            } else {
                let busy =
                    Router::new().fallback(async || Error::Busy("Too many servers are installing.".into()));
                let _ = timeout(HANDSHAKE_DEADLINE, http::answer(stream, busy)).await;
            }
            return;
        }
        match timeout(HANDSHAKE_DEADLINE, self.handshake(stream)).await {
            Ok(Ok(None)) => {}
            Ok(Ok(Some((stream, cluster)))) => {
                let routes = Router::new().route(JOIN_PATH, post(join)).route(RENEW_PATH, post(renew));
                let router = routes.fallback(async || Error::NotFound("Route")).with_state((
                    self,
                    cluster,
                    Actor::new("server", peer.ip().to_canonical()),
                ));
                let _ = timeout(CONNECTION_DEADLINE, http::answer(stream, router)).await;
            }
            Ok(Err(error)) => tracing::debug!("enrolment handshake failed: {error:#}"),
            Err(_) => tracing::debug!("enrolment handshake timed out"),
        }
    }

    /// `None` for another node, which the relay takes.
    async fn handshake(&self, stream: TcpStream) -> anyhow::Result<Option<(TlsStream<TcpStream>, Cluster)>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let name = start.client_hello().server_name().context("it names no cluster")?.to_owned();
        if name == PEER_NAME {
            return self.relay.admit(start).await.map(|()| None);
        }
        let mut tx = self.issuer.context.store.read().await?;
        let cluster = tx.cluster_by_tls_name(&name).await?.context("it names an unknown cluster")?;
        let authority = tx.authority(&cluster)?;
        drop(tx);
        let config = self.leaves.config(&authority, OffsetDateTime::now_utc())?;
        Ok(Some((start.into_stream(config).await?, cluster)))
    }
}

/// Each cluster's certificate for this listener, made afresh long before it expires.
#[derive(Default)]
struct Leaves(Mutex<HashMap<String, (OffsetDateTime, Arc<ServerConfig>)>>);

impl Leaves {
    fn config(&self, authority: &Authority, now: OffsetDateTime) -> anyhow::Result<Arc<ServerConfig>> {
        let name = server_name(&authority.fingerprint()?);
        let mut leaves = self.0.lock();
        // The distance counts both ways, because the clock may be set back.
        if let Some((_, config)) =
            leaves.get(&name).filter(|(made, _)| (now - *made).abs() < LEAF_REPLACED_AFTER)
        {
            return Ok(config.clone());
        }
        let leaf = authority.issue_server(&name, now, LEAF_LIFETIME)?;
        let chain = vec![pki::der(&leaf.certificate)?.into(), pki::der(authority.certificate())?.into()];
        let key = PrivateKeyDer::Pkcs8(pki::der(leaf.key.expose())?.into());
        let config = ServerConfig::builder_with_provider(pki::tls_provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        let config = Arc::new(config);
        leaves.insert(name, (now, config.clone()));
        Ok(config)
    }
}

type Dialled = State<(Arc<Listener>, Cluster, Actor)>;

async fn join(State((listener, cluster, actor)): Dialled, body: Body) -> Result<Json<Enrolment>> {
    let answer = listener.issuer.join(&cluster, &actor, read(body).await?).await;
    listener.issuer.note_denial(&cluster, &actor, "server.join", answer).await.map(Json)
}

async fn renew(State((listener, cluster, actor)): Dialled, body: Body) -> Result<Json<Enrolment>> {
    let answer = listener.issuer.renew(&cluster, read(body).await?).await;
    listener.issuer.note_denial(&cluster, &actor, "server.renew", answer).await.map(Json)
}

async fn read<T: DeserializeOwned>(body: Body) -> Result<T> {
    let bytes = http::read_body(body, MAX_BODY_BYTES).await?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Error::Refused(format!("the request cannot be read: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leaf_is_kept_for_a_while_and_replaced_before_it_expires() {
        let now = OffsetDateTime::now_utc();
        let (authority, leaves) = (Authority::generate("test", now).unwrap(), Leaves::default());
        let first = leaves.config(&authority, now).unwrap();
        assert!(Arc::ptr_eq(&first, &leaves.config(&authority, now + time::Duration::HOUR).unwrap()));
        assert!(!Arc::ptr_eq(&first, &leaves.config(&authority, now + LEAF_LIFETIME / 2).unwrap()));
    }
}
