//! What a host's token must be, and what it then grants. The key and the time are given.

use std::{net::IpAddr, sync::Arc, time::Duration};

use coolmesh_schema::{
    names::HostId,
    token::{AUDIENCE, HostClaims},
};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};

use crate::verbs::Verbs;

/// How far the clock of the token's issuer may be from ours.
pub const LEEWAY: Duration = Duration::from_secs(60);
/// Keeps the arithmetic on deadlines in range when lifetimes have no limit.
const LONGEST_STREAM: Duration = Duration::from_secs(10 * 365 * 86_400);
const WILDCARDS: [&str; 3] = ["*", "host-agent:dev", "host-agent:default"];

pub struct Policy {
    pub max_lifetime: Option<Duration>,
    pub require_team_id: bool,
    pub require_host_binding: bool,
    pub allow_wildcards: bool,
}

/// A good token.
#[derive(Debug, PartialEq, Eq)]
pub struct Verified {
    pub host: HostId,
    pub grant: Grant,
    /// How long a stream may stay open on it.
    pub remaining: Duration,
}

/// What a token allows, and what a revocation knows it by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub allowed: Verbs,
    pub jti: Option<Arc<str>>,
    /// Its `iat`, or 0.
    pub issued_at: u64,
}

/// For the log; the host is only told "invalid credentials". None of these quotes the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("it is not a JWT with `sub`, `aud` and `exp`")]
    Malformed,
    #[error("its algorithm is not allowed, or does not fit the key")]
    Algorithm,
    #[error("its signature is wrong")]
    Signature,
    #[error("its `aud` is not {AUDIENCE}")]
    Audience,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    Early,
    #[error("it lives longer than the limit")]
    TooLongLived,
    #[error("it has no `team_id`")]
    NoTeam,
    #[error("it belongs to another host")]
    OtherHost,
    #[error("it has been revoked")]
    Revoked,
}

/// A token whose header has been read, and nothing verified.
pub struct Unverified<'a> {
    jwt: &'a str,
    header: jsonwebtoken::Header,
}

impl<'a> Unverified<'a> {
    pub fn parse(jwt: &'a str) -> Result<Self, TokenError> {
        use Algorithm::{ES256, ES384, PS256, PS384, PS512, RS256, RS384, RS512};
        let header = jsonwebtoken::decode_header(jwt).map_err(|_| TokenError::Malformed)?;
        match header.alg {
            ES256 | ES384 | RS256 | RS384 | RS512 | PS256 | PS384 | PS512 => Ok(Self { jwt, header }),
            _ => Err(TokenError::Algorithm),
        }
    }

    pub fn key_id(&self) -> Option<&str> {
        self.header.kid.as_deref()
    }

    fn claims(&self, key: &DecodingKey) -> Result<Claims, TokenError> {
        let mut signature_only = Validation::new(self.header.alg);
        signature_only.validate_exp = false;
        signature_only.validate_aud = false;
        match jsonwebtoken::decode(self.jwt, key, &signature_only) {
            Ok(token) => Ok(token.claims),
            Err(error) => Err(match error.kind() {
                ErrorKind::InvalidAlgorithm => TokenError::Algorithm,
                ErrorKind::InvalidSignature => TokenError::Signature,
                _ => TokenError::Malformed,
            }),
        }
    }
}

#[derive(serde::Deserialize)]
struct Claims {
    #[serde(flatten)]
    host: HostClaims,
    #[serde(default)]
    nbf: u64,
}

impl Policy {
    /// `now` is the time since the Unix epoch.
    pub fn verify(
        &self,
        token: &Unverified,
        key: &DecodingKey,
        now: Duration,
    ) -> Result<Verified, TokenError> {
        self.grant(token.claims(key)?, now)
    }

    fn grant(&self, Claims { host: claims, nbf }: Claims, now: Duration) -> Result<Verified, TokenError> {
        if claims.aud != AUDIENCE {
            return Err(TokenError::Audience);
        }
        if Duration::from_secs(nbf) > now + LEEWAY {
            return Err(TokenError::Early);
        }
        let expiry = Duration::from_secs(claims.exp);
        // A token that only the leeway lets in lasts until the leeway's end.
        let remaining = (expiry.checked_sub(now))
            .or_else(|| (expiry + LEEWAY).checked_sub(now))
            .ok_or(TokenError::Expired)?;
        if self.max_lifetime.is_some_and(|limit| remaining > limit + LEEWAY) {
            return Err(TokenError::TooLongLived);
        }
        if self.require_team_id && claims.team_id.trim().is_empty() {
            return Err(TokenError::NoTeam);
        }
        let wild = self.allow_wildcards && claims.caps.iter().any(|cap| WILDCARDS.contains(&cap.as_str()));
        let allowed = if wild { Verbs::ALL } else { Verbs::named(&claims.caps) };
        let grant = Grant { allowed, jti: claims.jti.map(|jti| jti.trim().into()), issued_at: claims.iat };
        Ok(Verified { host: claims.sub, grant, remaining: remaining.min(LONGEST_STREAM) })
    }

    /// Whether the holder of a token for `host` may be at `peer` and call itself `hello_id`.
    pub fn check_binding(&self, host: &HostId, peer: IpAddr, hello_id: &str) -> Result<(), TokenError> {
        let bound = match host.as_str().parse::<IpAddr>() {
            Ok(address) => address.to_canonical() == peer.to_canonical(),
            Err(_) => host.as_str() == hello_id,
        };
        if bound || !self.require_host_binding { Ok(()) } else { Err(TokenError::OtherHost) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: u64 = 1_000_000;
    const STRICT: Policy = Policy {
        max_lifetime: Some(Duration::from_secs(3600)),
        require_team_id: true,
        require_host_binding: true,
        allow_wildcards: false,
    };

    fn grant(policy: &Policy, changes: Value) -> Result<Verified, TokenError> {
        let mut claims = json!({"sub": "h", "aud": "coold", "exp": NOW + 600, "team_id": "0"});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        policy.grant(serde_json::from_value(claims).unwrap(), Duration::from_secs(NOW))
    }

    #[test]
    fn times_get_a_minute_of_leeway_and_no_more() {
        let remaining = |changes| grant(&STRICT, changes).map(|grant| grant.remaining.as_secs());
        assert_eq!(remaining(json!({})), Ok(600));
        assert_eq!(remaining(json!({"exp": NOW - 50})), Ok(10));
        assert_eq!(remaining(json!({"exp": NOW - 61})), Err(TokenError::Expired));
        assert_eq!(remaining(json!({"exp": NOW + 3660})), Ok(3660));
        assert_eq!(remaining(json!({"exp": NOW + 3661})), Err(TokenError::TooLongLived));
        assert_eq!(remaining(json!({"nbf": NOW + 60})), Ok(600));
        assert_eq!(remaining(json!({"nbf": NOW + 61})), Err(TokenError::Early));
    }

    #[test]
    fn with_no_limit_the_furthest_expiry_gives_a_usable_deadline() {
        let grant = grant(&Policy { max_lifetime: None, ..STRICT }, json!({"exp": u64::MAX})).unwrap();
        assert_eq!(grant.remaining, LONGEST_STREAM);
    }

    #[test]
    fn a_team_is_required_unless_that_is_turned_off() {
        assert_eq!(grant(&STRICT, json!({"team_id": " "})), Err(TokenError::NoTeam));
        assert!(grant(&Policy { require_team_id: false, ..STRICT }, json!({"team_id": ""})).is_ok());
    }

    #[test]
    fn wildcards_grant_nothing_unless_enabled() {
        for wildcard in WILDCARDS {
            let allowed = |policy| grant(policy, json!({"caps": [wildcard]})).unwrap().grant.allowed;
            assert_eq!(allowed(&STRICT), Verbs::default());
            assert_eq!(allowed(&Policy { allow_wildcards: true, ..STRICT }), Verbs::ALL);
        }
    }

    #[test]
    fn an_address_is_bound_to_the_peer_and_any_other_id_to_the_hello() {
        let bound = |policy: &Policy, sub: &str, peer: &str, hello| {
            policy.check_binding(&sub.parse().unwrap(), peer.parse().unwrap(), hello).is_ok()
        };
        assert!(bound(&STRICT, "192.0.2.1", "::ffff:192.0.2.1", "anything"));
        assert!(!bound(&STRICT, "192.0.2.1", "192.0.2.2", "192.0.2.1"));
        assert!(bound(&STRICT, "a", "192.0.2.2", "a"));
        assert!(!bound(&STRICT, "a", "192.0.2.2", "b"));
        assert!(bound(&Policy { require_host_binding: false, ..STRICT }, "a", "192.0.2.2", "b"));
    }
}
