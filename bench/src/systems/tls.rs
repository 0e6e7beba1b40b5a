//! A server's certificate and a client's trust in it, of the kind that Flux and coold have.

use std::{fs, net::SocketAddr, path::Path, sync::Arc};

use anyhow::Result;
use coolmesh_schema::pki::{Authority, FLUX_NAME};
use time::{Duration, OffsetDateTime};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

/// What a client knows of a server.
#[derive(Clone)]
pub struct Trust {
    server: SocketAddr,
    authority: Arc<str>,
}

impl Trust {
    /// Writes the server's two files in the folder.
    pub fn issue(folder: &Path, server: SocketAddr) -> Result<Self> {
        let now = OffsetDateTime::now_utc();
        let authority = Authority::generate("bench", now)?;
        let identity = authority.issue_server(FLUX_NAME, now, Duration::DAY)?;
        fs::write(folder.join(CERTIFICATE), identity.certificate)?;
        fs::write(folder.join(KEY), identity.key.expose())?;
        Ok(Self { server, authority: authority.certificate().into() })
    }

    /// One for each client. Clients that shared one would resume each other's sessions, which real
    /// hosts cannot, and so spare the server its signature.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&*self.authority));
        Ok(Endpoint::from_shared(format!("https://{}", self.server))?
            .tls_config(tls.domain_name(FLUX_NAME))?)
    }
}
