//! How one control node lends its Flux to the others: its socket, behind mutual TLS on the enrolment port.
//!
//! Only a node with the master key can open the authority that signs either end.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use coolmesh_schema::pki::{self, Authority};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier,
};
use socket2::{SockRef, TcpKeepalive};
use time::OffsetDateTime;
use tokio::{
    net::{TcpStream, UnixStream},
    sync::Semaphore,
};
use tokio_rustls::StartHandshake;

pub const PEER_NAME: &str = "node.coolmesh.internal";
/// The key is only ever in this process's memory, so the certificate must outlast any run.
const LIFETIME: time::Duration = time::Duration::days(25 * 365);
const MAX_RELAYED: usize = 1024;
/// So that the calls of a node that has lost power are cancelled.
const PROBE: Duration = Duration::from_secs(2);

pub struct Peering {
    pub client: ClientConfig,
    pub server: ServerConfig,
}

pub struct Relay {
    socket: PathBuf,
    config: Arc<ServerConfig>,
    places: Arc<Semaphore>,
}

impl Peering {
    pub fn new(authority: &Authority) -> anyhow::Result<Self> {
        let own = authority.issue_peer(PEER_NAME, OffsetDateTime::now_utc(), LIFETIME)?;
        let chain = vec![pki::der(&own.certificate)?.into()];
        let key = PrivateKeyDer::Pkcs8(pki::der(own.key.expose())?.into());
        let mut roots = RootCertStore::empty();
        roots.add(pki::der(authority.certificate())?.into())?;
        let (roots, versions) = (Arc::new(roots), &[&rustls::version::TLS13]);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), pki::tls_provider()).build()?;
        Ok(Self {
            client: ClientConfig::builder_with_provider(pki::tls_provider())
                .with_protocol_versions(versions)?
                .with_root_certificates(roots)
                .with_client_auth_cert(chain.clone(), key.clone_key())?,
            server: ServerConfig::builder_with_provider(pki::tls_provider())
                .with_protocol_versions(versions)?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, key)?,
        })
    }
}

impl Relay {
    pub fn new(socket: PathBuf, config: ServerConfig) -> Self {
        Self { socket, config: config.into(), places: Semaphore::new(MAX_RELAYED).into() }
    }

    /// Returns once the caller has proved to be a node. Its call goes on by itself, as it may be a long one.
    pub async fn admit(&self, hello: StartHandshake<TcpStream>) -> anyhow::Result<()> {
        let mut node = hello.into_stream(self.config.clone()).await?;
        let place = self.places.clone().try_acquire_owned().context("too many calls are being relayed")?;
        SockRef::from(node.get_ref().0)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE).with_interval(PROBE))?;
        let mut flux = UnixStream::connect(&self.socket).await.context("this node's Flux does not answer")?;
        tokio::spawn(async move {
            // Either side learns of a failure as it would with no relay: its connection closes.
            let _ = tokio::io::copy_bidirectional(&mut node, &mut flux).await;
            drop(place);
        });
        Ok(())
    }
}
