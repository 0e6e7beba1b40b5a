//! The JWT that a host presents to Flux.

use serde::{Deserialize, Serialize};

use crate::names::HostId;

pub const AUDIENCE: &str = "coold";
/// The `kid` of Flux's default key.
pub const DEFAULT_KEY_ID: &str = "flux-default";
/// The longest life that Flux accepts by default.
pub const LIFETIME_SECS: u64 = 3600;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostClaims {
    pub sub: HostId,
    pub aud: String,
    /// The verbs that may be sent to the host.
    #[serde(default)]
    pub caps: Vec<String>,
    #[serde(default)]
    pub iat: u64,
    pub exp: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jti: Option<String>,
    #[serde(default)]
    pub team_id: String,
}
