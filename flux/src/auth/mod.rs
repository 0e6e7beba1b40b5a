//! Which hosts may connect, and what may be asked of them.

mod keys;
mod revocations;
mod revoked;
mod token;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use self::{
    keys::Keys,
    token::{Policy, Unverified},
};
pub use self::{
    revocations::Revocations,
    revoked::Revocation,
    token::{Grant, TokenError, Verified},
};
use crate::Settings;

pub struct Gate {
    keys: Keys,
    pub policy: Policy,
    pub revocations: Arc<Revocations>,
}

impl Gate {
    pub async fn open(settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self {
            keys: Keys::open(settings.jwt_public_key_path.clone(), settings.jwt_keys_dir.clone()).await?,
            policy: Policy {
                max_lifetime: Some(settings.max_token_lifetime_secs).filter(|limit| !limit.is_zero()),
                require_team_id: settings.require_team_id,
                require_host_binding: settings.require_host_binding,
                allow_wildcards: settings.allow_wildcard_capabilities,
            },
            revocations: Revocations::open(settings.revocation_path.clone())?,
        })
    }

    pub async fn verify(&self, jwt: &str) -> anyhow::Result<Verified> {
        let token = Unverified::parse(jwt)?;
        let key = self.keys.get(token.key_id()).await?;
        let verified = self.policy.verify(&token, &key, now())?;
        self.revocations.unless_revoked(&verified.host, &verified.grant, || ())?;
        Ok(verified)
    }
}

/// The time since the Unix epoch.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
