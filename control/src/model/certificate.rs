//! Certificates for the ingress: what one covers, and when it should be replaced.

use coolmesh_schema::{pki::tls_provider, primitives::MAX_INGRESS_FILE_BYTES, secret::Secret};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use x509_parser::extensions::GeneralName;

use super::Domain;
use crate::clock::Timestamp;

const WEEK_MS: i64 = 7 * 24 * 3600 * 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// Each may start with `*.`.
    pub names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub is_uploaded: bool,
}

/// A chain and then its key, as the ingress reads them.
pub struct Bundle {
    pub pem: Secret,
    pub coverage: Coverage,
}

impl Bundle {
    /// An error is the name of the field at fault, and why.
    pub fn new(chain: &str, key: &str, is_uploaded: bool) -> Result<Self, (&'static str, &'static str)> {
        let (chain, key) = (blocks(chain, "CERTIFICATE"), blocks(key, "PRIVATE KEY"));
        if chain.len() + key.len() > MAX_INGRESS_FILE_BYTES {
            return Err(("certificate", "with its key it may take 64 KiB"));
        }
        let unreadable = ("certificate", "give a certificate in PEM, and then its issuers");
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>().or(Err(unreadable))?;
        let (_, leaf) = x509_parser::parse_x509_certificate(certificates.first().ok_or(unreadable)?)
            .or(Err(unreadable))?;
        let alternatives = leaf.subject_alternative_name().ok().flatten();
        let name = |name: &GeneralName| {
            if let GeneralName::DNSName(name) = name { Some(name.to_ascii_lowercase()) } else { None }
        };
        let names: Vec<_> =
            alternatives.iter().flat_map(|it| &it.value.general_names).filter_map(name).collect();
        let [not_before, not_after] =
            [leaf.validity.not_before, leaf.validity.not_after].map(|it| Timestamp(it.timestamp() * 1000));
        if names.is_empty() {
            return Err(("certificate", "the first certificate names no domain"));
        }
        if not_after.has_passed() {
            return Err(("certificate", "it has expired"));
        }
        // The issuer's clock may be a little ahead of ours.
        if is_uploaded && not_before.remaining().as_secs() > 300 {
            return Err(("certificate", "it is not valid yet"));
        }
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes());
        let private = private.or(Err(("private_key", "give a key in PEM, with no passphrase")))?;
        CertifiedKey::from_der(certificates, private, &tls_provider())
            .or(Err(("private_key", "it is not the key of the first certificate")))?;
        Ok(Self {
            pem: (chain + &key).into(),
            coverage: Coverage { names, not_before, not_after, is_uploaded },
        })
    }
}

/// The blocks of one kind, without whatever an editor or OpenSSL has put around them.
fn blocks(text: &str, kind: &str) -> String {
    let (mut kept, mut is_inside) = (String::new(), false);
    for line in
        text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()).filter(|line| !line.is_empty())
    {
        is_inside |= line.starts_with("-----BEGIN") && line.contains(kind);
        if is_inside {
            kept.extend([line, "\n"]);
        }
        is_inside &= !line.starts_with("-----END");
    }
    kept
}

impl Coverage {
    /// The names under which a certificate may cover this domain.
    pub fn names_for(domain: &Domain) -> impl Iterator<Item = String> {
        let wildcard = domain.as_str().split_once('.').map(|(_, parent)| format!("*.{parent}"));
        [domain.to_string()].into_iter().chain(wildcard)
    }

    /// With a third of its life left. One that a user gave is left to the user until its last week.
    pub fn renews_at(&self) -> Timestamp {
        let third = (self.not_after.0 - self.not_before.0) / 3;
        Timestamp(self.not_after.0 - if self.is_uploaded { third.min(WEEK_MS) } else { third })
    }

    /// Of those that cover a domain, the greatest is served.
    pub fn rank(&self) -> (bool, Timestamp) {
        (self.is_uploaded && !self.renews_at().has_passed(), self.not_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_read_as_people_save_it_and_only_with_its_own_key() {
        let [own, other] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["*.Web.test".to_owned()]).unwrap());
        let (chain, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        let both = format!("\u{feff}{key}Bag Attributes\n{chain}").replace('\n', " \r\n");

        let bundle = Bundle::new(&both, &both, true).unwrap();

        assert_eq!(
            (bundle.pem.expose(), &bundle.coverage.names[..]),
            (&*format!("{chain}{key}"), &["*.web.test".to_owned()][..])
        );
        let refusal = |chain: &str, key: &str| Bundle::new(chain, key, true).err().unwrap().0;
        assert_eq!(refusal(&chain, &other.signing_key.serialize_pem()), "private_key");
        assert_eq!(refusal(&key, &chain), "certificate");
    }
}
