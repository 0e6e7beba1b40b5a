//! TLS that trusts only what this host has been told to, whatever the system trusts.

use std::sync::Arc;

use coolmesh_schema::pki::{Fingerprint, tls_provider};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

#[derive(Debug)]
pub enum Pin {
    /// Of the server's certificate, or of a CA's that the server shows with it.
    Digest(Fingerprint),
    /// The server's own, or CAs'.
    Certificates(Vec<CertificateDer<'static>>),
}

impl Pin {
    /// Reads PEM, or a SHA-256 in hexadecimal as `openssl x509 -fingerprint` or `sha256sum` print it.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains("-----BEGIN") {
            let certificates: Vec<_> =
                CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().ok()?;
            return (!certificates.is_empty()).then_some(Self::Certificates(certificates));
        }
        let digest = text.rsplit('=').next()?.split_whitespace().next()?;
        digest.replace(':', "").parse().ok().map(Self::Digest)
    }

    pub fn verifier(self) -> Arc<dyn ServerCertVerifier> {
        Arc::new(Pinned { pin: self, algorithms: tls_provider().signature_verification_algorithms })
    }

    pub fn client_config(self) -> Result<ClientConfig, Error> {
        Ok(ClientConfig::builder_with_provider(tls_provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(self.verifier())
            .with_no_client_auth())
    }

    fn is(&self, certificate: &CertificateDer<'_>) -> bool {
        match self {
            Self::Digest(digest) => Fingerprint::of(certificate) == *digest,
            Self::Certificates(pinned) => pinned.iter().any(|it| **it == **certificate),
        }
    }
}

#[derive(Debug)]
struct Pinned {
    pin: Pin,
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
        // The handshake proves that the server holds this certificate's key.
        if self.pin.is(leaf) {
            return Ok(ServerCertVerified::assertion());
        }
        let mut roots = RootCertStore::empty();
        match &self.pin {
            Pin::Digest(_) => {
                roots.add_parsable_certificates(chain.iter().filter(|it| self.pin.is(it)).cloned())
            }
            Pin::Certificates(pinned) => roots.add_parsable_certificates(pinned.iter().cloned()),
        };
        if roots.is_empty() {
            return Err(Error::General("the server shows no certificate that this host pins".into()));
        }
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, chain, now, self.algorithms.all)?;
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

    fn authorities() -> [Authority; 2] {
        [(); 2].map(|()| Authority::generate("ca", OffsetDateTime::now_utc()).unwrap())
    }

    fn leaf(issuer: &Authority, name: &str) -> String {
        issuer.issue_server(name, OffsetDateTime::now_utc(), Duration::DAY).unwrap().certificate
    }

    /// Whether a client with this pin, dialling `server.test`, accepts `leaf` shown with `shown`.
    fn accepts(pin: &str, leaf: &str, shown: &Authority) -> bool {
        let verdict = Pin::parse(pin).unwrap().verifier().verify_server_cert(
            &der(leaf).unwrap().into(),
            &[der(shown.certificate()).unwrap().into()],
            &"server.test".try_into().unwrap(),
            &[],
            UnixTime::now(),
        );
        verdict.is_ok()
    }

    #[test]
    fn only_a_leaf_that_the_pinned_ca_issued_for_the_name_is_trusted() {
        let [ours, other] = authorities();
        for pin in [ours.fingerprint().unwrap().to_string(), ours.certificate().into()] {
            assert!(accepts(&pin, &leaf(&ours, "server.test"), &ours));
            assert!(!accepts(&pin, &leaf(&other, "server.test"), &other));
            assert!(
                !accepts(&pin, &leaf(&other, "server.test"), &ours),
                "showing our CA is not being signed by it"
            );
            assert!(!accepts(&pin, &leaf(&ours, "host.coolmesh.internal"), &ours));
        }
    }

    #[test]
    fn a_pinned_leaf_is_trusted_under_any_name_however_its_pin_was_saved() {
        let [ours, _] = authorities();
        let pinned = leaf(&ours, "any.name");
        let digest = Fingerprint::of(&der(&pinned).unwrap());
        let openssl =
            format!("sha256 Fingerprint={}\n", digest.0.map(|byte| format!("{byte:02X}")).join(":"));
        for pin in [format!("\u{feff}{}", pinned.replace('\n', "\r\n")), openssl, format!("{digest}  -\n")] {
            assert!(accepts(&pin, &pinned, &ours), "{pin}");
            assert!(!accepts(&pin, &leaf(&ours, "server.test"), &ours), "{pin}");
        }
        assert!(["", "abcd", "-----BEGIN PUBLIC KEY-----"].iter().all(|bad| Pin::parse(bad).is_none()));
    }
}
