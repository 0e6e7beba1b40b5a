//! TLS that trusts one CA, known only by its fingerprint until the server shows it.

use std::sync::Arc;

use coolmesh_schema::pki::{Fingerprint, tls_provider};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

pub fn client_config(ca: Fingerprint) -> Result<ClientConfig, Error> {
    let provider = tls_provider();
    let verifier = Arc::new(Pinned { ca, algorithms: provider.signature_verification_algorithms });
    Ok(ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth())
}

#[derive(Debug)]
struct Pinned {
    ca: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let ca = chain.iter().find(|certificate| Fingerprint::of(certificate) == self.ca);
        let ca =
            ca.ok_or_else(|| Error::General("the server's CA is not the one that the token pins".into()))?;
        let mut roots = RootCertStore::empty();
        roots.add(ca.clone())?;
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], now, self.algorithms.all)?;
        verify_server_name(&leaf, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use coolmesh_schema::pki::{Authority, der};
    use time::{Duration, OffsetDateTime};

    use super::*;

    /// Whether a client that pins `pinned` accepts a leaf for `name` from `issuer`, shown with `shown`.
    fn accepts(pinned: &Authority, issuer: &Authority, shown: &Authority, name: &str) -> bool {
        let leaf = issuer.issue_server(name, OffsetDateTime::now_utc(), Duration::DAY).unwrap();
        let algorithms = tls_provider().signature_verification_algorithms;
        let verdict = Pinned { ca: pinned.fingerprint().unwrap(), algorithms }.verify_server_cert(
            &der(&leaf.certificate).unwrap().into(),
            &[der(shown.certificate()).unwrap().into()],
            &"enrol.test".try_into().unwrap(),
            &[],
            UnixTime::now(),
        );
        verdict.is_ok()
    }

    #[test]
    fn only_a_leaf_that_the_pinned_ca_issued_for_the_name_is_trusted() {
        let [ours, other] = [(); 2].map(|()| Authority::generate("ca", OffsetDateTime::now_utc()).unwrap());
        assert!(accepts(&ours, &ours, &ours, "enrol.test"));
        assert!(!accepts(&ours, &other, &other, "enrol.test"));
        assert!(!accepts(&ours, &other, &ours, "enrol.test"), "showing our CA is not being signed by it");
        assert!(!accepts(&ours, &ours, &ours, "host.coolmesh.internal"));
    }
}
