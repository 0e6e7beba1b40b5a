//! This host's credentials, put to use: for mutual TLS, and for signing and verifying entries.

use std::{fmt::Display, sync::Arc, time::Duration};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use bytes::Bytes;
use coolmesh_schema::{
    eviction::Eviction,
    pki::{self, HostCertificate},
};
use quinn::{
    VarInt,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    version::TLS13,
};

use super::channel;
use crate::{
    Credentials, Error,
    protocol::{Digest, Holder, Trust, wire::ALPN},
};

/// Often enough for a NAT to keep its mapping.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const IDLE_TIMEOUT_MS: u32 = 45_000;
const INITIAL_ROUND_TRIP: Duration = Duration::from_millis(100);
const DATAGRAM_BUFFER_BYTES: usize = 64 << 10;

pub struct Keys {
    pub holder: Holder,
    authority: Vec<u8>,
    certificate: Bytes,
    key: PrivateKeyDer<'static>,
    pair: Ed25519KeyPair,
    provider: Arc<CryptoProvider>,
    roots: Arc<RootCertStore>,
    verifier: Arc<dyn ClientCertVerifier>,
}

pub struct Tls {
    pub server: quinn::ServerConfig,
    pub client: quinn::ClientConfig,
    pub channel: quinn::ClientConfig,
}

impl Keys {
    pub fn new(credentials: &Credentials) -> Result<Self, Error> {
        let authority = pki::der(&credentials.ca).map_err(about("the authority's certificate"))?;
        let certificate = pki::der(&credentials.certificate).map_err(about("the host's certificate"))?;
        let key = pki::der(credentials.key.expose())
            .map_err(|_| Error::Credentials("the key is not PEM".into()))?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.clone().into()).map_err(about("the authority's certificate"))?;
        let (roots, provider) = (Arc::new(roots), pki::tls_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let keys = Self {
            holder: holder(HostCertificate::parse(&certificate).map_err(about("the host's certificate"))?),
            pair: Ed25519KeyPair::from_pkcs8_maybe_unchecked(&key)
                .map_err(about("the key is not Ed25519"))?,
            verifier: verifier.build().map_err(about("the authority's certificate"))?,
            key: PrivateKeyDer::Pkcs8(key.into()),
            certificate: certificate.into(),
            authority,
            provider,
            roots,
        };
        if keys.pair.public_key().as_ref() != keys.holder.public_key {
            return Err(Error::Credentials("the certificate is for another key".into()));
        }
        Ok(keys)
    }

    /// The settings for new connections, with a certificate that may be a renewed one.
    pub fn tls(&self, certificate: &str) -> Result<Tls, Error> {
        let der = pki::der(certificate).map_err(about("the host's certificate"))?;
        let issued = self.admit(&der).ok_or_else(|| {
            Error::Credentials("the cluster's authority did not issue the certificate".into())
        })?;
        if issued != self.holder {
            return Err(Error::Credentials(
                "a renewed certificate must keep the host's id, subnet and key".into(),
            ));
        }
        let chain = vec![CertificateDer::from(der)];

        let mut server = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .and_then(|tls| {
                tls.with_client_cert_verifier(self.verifier.clone())
                    .with_single_cert(chain.clone(), self.key.clone_key())
            })
            .map_err(about("TLS"))?;
        server.alpn_protocols = vec![ALPN.into(), channel::ALPN.into()];
        // Every host has the same TLS name, so a session could be resumed with the wrong one.
        server.send_tls13_tickets = 0;
        let client = rustls::ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .and_then(|tls| {
                tls.with_root_certificates(self.roots.clone())
                    .with_client_auth_cert(chain, self.key.clone_key())
            })
            .map_err(about("TLS"))?;
        let dialling = |protocol: &[u8]| {
            let mut client = client.clone();
            client.alpn_protocols = vec![protocol.into()];
            let mut client = quinn::ClientConfig::new(Arc::new(
                QuicClientConfig::try_from(client).map_err(about("QUIC"))?,
            ));
            client.transport_config(transport(Some(KEEP_ALIVE)));
            Ok::<_, Error>(client)
        };

        let mut server = quinn::ServerConfig::with_crypto(Arc::new(
            QuicServerConfig::try_from(server).map_err(about("QUIC"))?,
        ));
        server.transport_config(transport(None));
        Ok(Tls { server, client: dialling(ALPN)?, channel: dialling(channel::ALPN)? })
    }

    /// Settings under which a restarted host can reset the connections of its last run.
    pub fn endpoint_config(&self) -> quinn::EndpointConfig {
        let secret = Digest::of(&[b"coolmesh stateless reset\n", self.key.secret_der()]);
        let mut config = quinn::EndpointConfig::new(Arc::new(aws_lc_rs::hmac::Key::new(
            aws_lc_rs::hmac::HMAC_SHA256,
            &secret.0,
        )));
        let ids = Digest::of(&[b"coolmesh connection ids\n", self.key.secret_der()]).short();
        config.cid_generator(move || Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(ids)));
        config
    }
}

impl Trust for Keys {
    fn certificate(&self) -> Bytes {
        self.certificate.clone()
    }

    fn sign(&self, digest: &Digest) -> [u8; 64] {
        self.pair.sign(&digest.0).as_ref().try_into().expect("an Ed25519 signature has 64 bytes")
    }

    fn verify(&self, holder: &Holder, digest: &Digest, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, holder.public_key).verify(&digest.0, signature).is_ok()
    }

    fn admit(&self, certificate: &[u8]) -> Option<Holder> {
        let read = HostCertificate::parse(certificate).ok()?;
        let last_moment = Duration::from_secs(read.not_after.unix_timestamp().try_into().ok()?);
        self.verifier
            .verify_client_cert(&certificate.into(), &[], UnixTime::since_unix_epoch(last_moment))
            .ok()?;
        Some(holder(read))
    }

    fn confirms(&self, eviction: &Eviction) -> bool {
        eviction.is_signed_by(&self.authority)
    }
}

fn transport(keep_alive: Option<Duration>) -> Arc<quinn::TransportConfig> {
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(VarInt::from_u32(0))
        .max_concurrent_uni_streams(VarInt::from_u32(1))
        .keep_alive_interval(keep_alive)
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .initial_rtt(INITIAL_ROUND_TRIP)
        .datagram_receive_buffer_size(Some(DATAGRAM_BUFFER_BYTES))
        .datagram_send_buffer_size(DATAGRAM_BUFFER_BYTES)
        // Packets stay at 1,200 bytes, which pass through any tunnel.
        .mtu_discovery_config(None);
    Arc::new(transport)
}

fn holder(certificate: HostCertificate) -> Holder {
    Holder {
        id: certificate.binding.id,
        subnet: certificate.binding.subnet,
        public_key: certificate.public_key,
    }
}

fn about<E: Display>(what: &'static str) -> impl Fn(E) -> Error {
    move |error| Error::Credentials(format!("{what}: {error}"))
}
