//! Certificates: what they say, and how they are made and read.
//!
//! Every host's certificate is for the one DNS name [`HOST_NAME`], so that ordinary TLS verification
//! proves membership of the cluster. Which host it is, and its subnet, stand in two URI names.

use std::{fmt, str::FromStr};

use ipnet::Ipv4Net;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::GeneralName;

use crate::{names::HostId, secret::Secret};

/// The TLS name of every host in the mesh.
pub const HOST_NAME: &str = "host.coolmesh.internal";
/// The TLS name of every Flux.
pub const FLUX_NAME: &str = "flux.coolmesh.internal";

pub const HOST_LIFETIME: Duration = Duration::days(365);
const AUTHORITY_LIFETIME: Duration = Duration::days(30 * 365);
/// A certificate is valid from before it is made, for hosts whose clocks are behind.
const BACKDATE: Duration = Duration::days(2);

const HOST_URI: &str = "urn:coolmesh:host:";
const SUBNET_URI: &str = "urn:coolmesh:subnet:";

#[derive(Debug, thiserror::Error)]
pub enum PkiError {
    #[error("cannot make or read a key or certificate")]
    Crypto(#[from] rcgen::Error),
    #[error("the certificate is not valid X.509")]
    Malformed,
    #[error("the certificate names no host and subnet")]
    NotAHost,
    #[error("a host's key must be Ed25519")]
    KeyAlgorithm,
}

/// A SHA-256 digest, written in hexadecimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref());
        Self(digest)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

/// A certificate and its private key, both as PEM.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Identity {
    pub certificate: String,
    pub key: Secret,
}

/// A certificate authority.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Authority(pub Identity);

impl Authority {
    pub fn generate(name: &str, now: OffsetDateTime) -> Result<Self, PkiError> {
        let key = p256()?;
        let mut params = params(name, now, AUTHORITY_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self(Identity { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem().into() }))
    }

    pub fn certificate(&self) -> &str {
        &self.0.certificate
    }

    /// What a join token pins.
    pub fn fingerprint(&self) -> Result<Fingerprint, PkiError> {
        Ok(Fingerprint::of(&der(self.certificate())?))
    }

    /// Certifies a host's key. Only the key is taken from the request.
    pub fn issue_host(&self, csr: &Csr, host: &HostBinding, now: OffsetDateTime) -> Result<String, PkiError> {
        let mut params = params("coolmesh host", now, HOST_LIFETIME);
        params.subject_alt_names = vec![
            SanType::DnsName(HOST_NAME.try_into()?),
            SanType::URI(format!("{HOST_URI}{}", host.id).try_into()?),
            SanType::URI(format!("{SUBNET_URI}{}", host.subnet).try_into()?),
        ];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&csr.0, &self.issuer()?)?.pem())
    }

    /// Makes a key and a certificate for a TLS listener.
    pub fn issue_server(
        &self,
        name: &str,
        now: OffsetDateTime,
        life: Duration,
    ) -> Result<Identity, PkiError> {
        self.issue(name, now, life, vec![ExtendedKeyUsagePurpose::ServerAuth])
    }

    /// The same, for either end of a connection.
    pub fn issue_peer(&self, name: &str, now: OffsetDateTime, life: Duration) -> Result<Identity, PkiError> {
        self.issue(
            name,
            now,
            life,
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth],
        )
    }

    fn issue(
        &self,
        name: &str,
        now: OffsetDateTime,
        life: Duration,
        uses: Vec<ExtendedKeyUsagePurpose>,
    ) -> Result<Identity, PkiError> {
        let key = p256()?;
        let mut params = params("coolmesh server", now, life);
        params.subject_alt_names = vec![SanType::DnsName(name.try_into()?)];
        params.extended_key_usages = uses;
        Ok(Identity {
            certificate: params.signed_by(&key, &self.issuer()?)?.pem(),
            key: key.serialize_pem().into(),
        })
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, PkiError> {
        Ok(Issuer::from_ca_cert_pem(self.certificate(), KeyPair::from_pem(self.0.key.expose())?)?)
    }
}

/// rcgen's default is P-384, which is far slower to verify.
fn p256() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn params(name: &str, now: OffsetDateTime, life: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = now - BACKDATE;
    params.not_after = now + life;
    params
}

/// A new private key for a host, as PKCS#8 PEM. It serves for TLS and for signing changesets.
pub fn generate_host_key() -> Result<Secret, PkiError> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem().into())
}

/// A signing request for a host's key, as PEM. Whoever holds one can renew as that host.
pub fn signing_request(key: &Secret) -> Result<Secret, PkiError> {
    Ok(CertificateParams::default().serialize_request(&KeyPair::from_pem(key.expose())?)?.pem()?.into())
}

/// The key of a signing request whose signature holds.
pub struct Csr(rcgen::PublicKey);

impl Csr {
    pub fn parse(pem: &Secret) -> Result<Self, PkiError> {
        let key = CertificateSigningRequestParams::from_pem(pem.expose())?.public_key;
        if key.algorithm() != &rcgen::PKCS_ED25519 {
            return Err(PkiError::KeyAlgorithm);
        }
        Ok(Self(key))
    }

    pub fn key_fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.0.der_bytes())
    }
}

/// What a host's certificate binds its key to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostBinding {
    pub id: HostId,
    pub subnet: Ipv4Net,
}

/// A host's certificate, read but not verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostCertificate {
    pub binding: HostBinding,
    /// Ed25519.
    pub public_key: [u8; 32],
    pub not_before: OffsetDateTime,
    pub not_after: OffsetDateTime,
}

impl HostCertificate {
    pub fn parse(der: &[u8]) -> Result<Self, PkiError> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(|_| PkiError::Malformed)?;
        let names = certificate.subject_alternative_name().ok().flatten().ok_or(PkiError::NotAHost)?;
        let names = &names.value.general_names;
        let binding = uri(names, HOST_URI).zip(uri(names, SUBNET_URI)).ok_or(PkiError::NotAHost)?;
        let key: &[u8] = &certificate.public_key().subject_public_key.data;
        Ok(Self {
            binding: HostBinding { id: binding.0, subnet: binding.1 },
            public_key: key.try_into().map_err(|_| PkiError::KeyAlgorithm)?,
            not_before: certificate.validity().not_before.to_datetime(),
            not_after: certificate.validity().not_after.to_datetime(),
        })
    }
}

fn uri<T: FromStr>(names: &[GeneralName<'_>], prefix: &str) -> Option<T> {
    names.iter().find_map(|name| match name {
        GeneralName::URI(uri) => uri.strip_prefix(prefix)?.parse().ok(),
        _ => None,
    })
}

/// The cryptography behind every TLS and QUIC connection. Our own programs agree on X25519MLKEM768.
pub fn tls_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// The bytes of the first PEM block.
pub fn der(pem: &str) -> Result<Vec<u8>, PkiError> {
    let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).map_err(|_| PkiError::Malformed)?;
    Ok(block.contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: OffsetDateTime = OffsetDateTime::UNIX_EPOCH.saturating_add(Duration::days(20_000));

    #[test]
    fn a_host_certificate_binds_id_subnet_and_key_for_a_year() {
        let authority = Authority::generate("test", NOW).unwrap();
        let csr = Csr::parse(&signing_request(&generate_host_key().unwrap()).unwrap()).unwrap();
        let binding = HostBinding { id: "h:1".parse().unwrap(), subnet: "10.210.7.0/24".parse().unwrap() };

        let pem = authority.issue_host(&csr, &binding, NOW).unwrap();

        let read = HostCertificate::parse(&der(&pem).unwrap()).unwrap();
        assert_eq!(read.binding, binding);
        assert_eq!(Fingerprint::of(&read.public_key), csr.key_fingerprint());
        assert_eq!(read.not_after, NOW + HOST_LIFETIME);
    }

    #[test]
    fn a_server_certificate_is_no_host() {
        let server =
            Authority::generate("test", NOW).unwrap().issue_server(HOST_NAME, NOW, Duration::DAY).unwrap();
        assert!(matches!(
            HostCertificate::parse(&der(&server.certificate).unwrap()),
            Err(PkiError::NotAHost)
        ));
    }

    #[test]
    fn only_ed25519_keys_are_certified() {
        let p256 = p256().unwrap().serialize_pem().into();
        assert!(matches!(Csr::parse(&signing_request(&p256).unwrap()), Err(PkiError::KeyAlgorithm)));
    }
}
