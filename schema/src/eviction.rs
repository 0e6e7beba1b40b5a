//! The one record of the mesh that no host writes: the authority's word that a host is out for good.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{KeyPair, SigningKey};
use serde::{Deserialize, Serialize};

use crate::{
    names::HostId,
    pki::{Authority, PkiError},
};

/// Bars a host's id from its cluster, whatever certificates it holds. It never expires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    pub host: HostId,
    /// Base64.
    pub signature: String,
}

impl Eviction {
    pub fn sign(authority: &Authority, host: HostId) -> Result<Self, PkiError> {
        let signature = KeyPair::from_pem(authority.0.key.expose())?.sign(&statement(&host))?;
        Ok(Self { host, signature: STANDARD.encode(signature) })
    }

    /// `authority` is its certificate, as DER.
    pub fn is_signed_by(&self, authority: &[u8]) -> bool {
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(authority) else { return false };
        let Ok(signature) = STANDARD.decode(&self.signature) else { return false };
        let key = &certificate.public_key().subject_public_key.data;
        // A key fits only one of the curves.
        [&ECDSA_P256_SHA256_ASN1, &ECDSA_P384_SHA384_ASN1].into_iter().any(|curve| {
            UnparsedPublicKey::new(curve, key).verify(&statement(&self.host), &signature).is_ok()
        })
    }
}

/// The prefix keeps the signature from standing for anything else that the authority signs.
fn statement(host: &HostId) -> Vec<u8> {
    format!("coolmesh eviction 1\n{host}").into_bytes()
}

#[cfg(test)]
mod tests {
    use time::OffsetDateTime;

    use super::*;
    use crate::pki::der;

    #[test]
    fn an_eviction_holds_for_one_host_of_one_cluster() {
        let [ours, theirs] =
            ["ours", "theirs"].map(|name| Authority::generate(name, OffsetDateTime::UNIX_EPOCH).unwrap());
        let eviction = Eviction::sign(&ours, "a".parse().unwrap()).unwrap();

        assert!(eviction.is_signed_by(&der(ours.certificate()).unwrap()));
        assert!(!eviction.is_signed_by(&der(theirs.certificate()).unwrap()));
        let moved = Eviction { host: "b".parse().unwrap(), ..eviction };
        assert!(!moved.is_signed_by(&der(ours.certificate()).unwrap()));
    }
}
