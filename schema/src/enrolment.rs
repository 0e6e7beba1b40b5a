//! How a host joins a cluster and keeps its credentials fresh.
//!
//! The host dials the control plane's enrolment listener over TLS and asks for its cluster by name
//! ([`JoinToken::server_name`]). The listener presents a certificate for that name, followed by the
//! cluster's CA, which the host checks against its token's pin before it sends anything.

use std::{fmt, net::SocketAddr, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    names::{HostId, Region},
    pki::Fingerprint,
    secret::Secret,
};

/// `POST` a [`JoinRequest`]. Errors are `{"message"}`, with a 4xx status when trying again cannot help.
pub const JOIN_PATH: &str = "/v1/hosts/join";
/// `POST` a [`RenewRequest`].
pub const RENEW_PATH: &str = "/v1/hosts/renew";

/// The name that the enrolment listener answers to for the cluster whose CA has this fingerprint.
pub fn server_name(ca: &Fingerprint) -> String {
    format!("{}.cluster.coolmesh.internal", &ca.to_string()[..32])
}

/// The argument of `coold join`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinToken {
    /// The enrolment listener, as `host:port`.
    pub address: String,
    pub ca: Fingerprint,
    pub secret: Secret,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not a whole join token; copy the line that `coolmesh servers add` printed")]
pub struct InvalidJoinToken;

impl JoinToken {
    const PREFIX: &str = "cm1_";

    pub fn server_name(&self) -> String {
        server_name(&self.ca)
    }

    /// One word that is safe in any shell.
    pub fn encode(&self) -> Secret {
        let mut bytes = self.ca.0.to_vec();
        bytes.extend(format!("{} {}", self.address, self.secret.expose()).bytes());
        bytes.extend(checksum(&bytes));
        format!("{}{}", Self::PREFIX, URL_SAFE_NO_PAD.encode(bytes)).into()
    }

    fn decode(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.trim().strip_prefix(Self::PREFIX)?).ok()?;
        let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum)?;
        let (ca, rest) = body.split_first_chunk()?;
        let (address, secret) = str::from_utf8(rest).ok()?.split_once(' ')?;
        Some(Self { address: address.into(), ca: Fingerprint(*ca), secret: secret.to_owned().into() })
    }
}

/// Tells a token that was cut short in copying from one that the control plane does not know.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let [a, b, c, d, ..] = Fingerprint::of(bytes).0;
    [a, b, c, d]
}

impl FromStr for JoinToken {
    type Err = InvalidJoinToken;

    fn from_str(text: &str) -> Result<Self, InvalidJoinToken> {
        Self::decode(text).ok_or(InvalidJoinToken)
    }
}

/// Spends a join token. The same key may repeat the request, in case the answer was lost.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub secret: Secret,
    /// Proves that the host holds its key, which never leaves it.
    pub csr: Secret,
    /// Names the server, unless it was given a name when it was added.
    pub hostname: String,
    /// Where other hosts reach this one's mesh listener.
    pub mesh_address: SocketAddr,
}

/// Asks for fresh credentials, by the key that the host joined with. It works after they expire.
#[derive(Debug, Serialize, Deserialize)]
pub struct RenewRequest {
    pub host_id: HostId,
    pub csr: Secret,
    pub mesh_address: SocketAddr,
}

/// Everything that a host needs in order to take part.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enrolment {
    pub host_id: HostId,
    pub name: String,
    pub region: Region,
    /// The addresses of every container in the cluster.
    pub pool: Ipv4Net,
    /// This host's share of the pool.
    pub subnet: Ipv4Net,
    /// The cluster's CA, as PEM.
    pub ca: String,
    /// The host's certificate, as PEM.
    pub certificate: String,
    /// The mesh listeners of some other hosts.
    pub seeds: Vec<SocketAddr>,
    /// The token for Flux.
    pub jwt: Secret,
    /// Every Flux, as `host:port`.
    pub flux: Vec<String>,
    /// Every control node's enrolment listener, as `host:port`.
    #[serde(default)]
    pub listeners: Vec<String>,
    /// The CA of their certificates, which are for [`crate::pki::FLUX_NAME`], as PEM.
    pub flux_ca: String,
}

impl fmt::Display for Enrolment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}) in region {}, with subnet {}", self.name, self.host_id, self.region, self.subnet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        JoinToken {
            address: "[2001:db8::1]:6444".into(),
            ca: Fingerprint::of(b"ca"),
            secret: "s3cret".to_owned().into(),
        }
    }

    #[test]
    fn a_token_survives_being_pasted_with_white_space() {
        assert_eq!(format!(" {}\r\n", token().encode().expose()).parse(), Ok(token()));
    }

    #[test]
    fn a_token_cut_short_anywhere_is_refused() {
        let text = token().encode();
        for end in 0..text.expose().len() {
            assert_eq!(text.expose()[..end].parse::<JoinToken>(), Err(InvalidJoinToken));
        }
    }
}
