//! The certificate that hosts see.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

pub fn acceptor(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the TLS certificate {}", certificate.display()))?;
    // The parser's errors may quote the file.
    let private = PrivateKeyDer::from_pem_slice(
        &std::fs::read(key).with_context(|| format!("cannot read the TLS key {}", key.display()))?,
    )
    .ok()
    .with_context(|| format!("{} is not a private key in PEM", key.display()))?;
    let mut config = rustls::ServerConfig::builder_with_provider(coolmesh_schema::pki::tls_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, private)
        .with_context(|| format!("cannot use {} with {}", certificate.display(), key.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    // Hosts mostly dial again because Flux has restarted, and then it knows no ticket.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
