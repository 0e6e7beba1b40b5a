//! A server's certificate and a client's trust in it, of the kind that Flux and coold have.

use std::{fs, net::SocketAddr, path::Path};

use anyhow::Result;
use coolmesh_schema::pki::{Authority, FLUX_NAME};
use time::{Duration, OffsetDateTime};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

/// Writes the server's two files in the folder, and gives the way to dial it.
pub fn issue(folder: &Path, server: SocketAddr) -> Result<Endpoint> {
    let now = OffsetDateTime::now_utc();
    let authority = Authority::generate("bench", now)?;
    let identity = authority.issue_server(FLUX_NAME, now, Duration::DAY)?;
    fs::write(folder.join(CERTIFICATE), identity.certificate)?;
    fs::write(folder.join(KEY), identity.key.expose())?;
    let trust = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.certificate()));
    Ok(Endpoint::from_shared(format!("https://{server}"))?.tls_config(trust.domain_name(FLUX_NAME))?)
}
