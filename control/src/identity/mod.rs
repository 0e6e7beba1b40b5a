//! Proofs of who somebody is: passwords, second factors, and the word of a provider.

mod github;
mod oidc;
pub mod password;
mod totp;

use std::{collections::BTreeMap, time::Duration};

use anyhow::ensure;
use coolmesh_schema::{pki::Fingerprint, secret::Secret};
use openidconnect::{PkceCodeChallenge, PkceCodeVerifier};
use serde::{Deserialize, Serialize};

pub use self::totp::Factor;
use crate::{
    ids::{TeamId, random_text},
    model::Email,
    store::Registration,
    types::{Provider, ProviderKind, Role},
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 4 << 20;

/// What binds a provider's answer to the browser that asked.
#[derive(Serialize, Deserialize)]
pub struct Challenge {
    state: String,
    nonce: String,
    verifier: Secret,
}

/// What a provider says of somebody.
pub struct Vouched {
    /// It never changes, and is never another's.
    pub subject: String,
    pub verified_email: Option<Email>,
    pub name: Option<String>,
    pub groups: Vec<String>,
}

impl Challenge {
    pub fn generate() -> Self {
        Self { state: random_text(32), nonce: random_text(32), verifier: random_text(64).into() }
    }

    pub fn is_state(&self, given: &str) -> bool {
        Fingerprint::of(given.as_bytes()) == Fingerprint::of(self.state.as_bytes())
    }

    fn pkce(&self) -> (PkceCodeChallenge, PkceCodeVerifier) {
        let verifier = PkceCodeVerifier::new(self.verifier.expose().into());
        (PkceCodeChallenge::from_code_verifier_sha256(&verifier), verifier)
    }
}

impl Vouched {
    /// The highest that any of their groups gives in each team.
    pub fn roles(&self, provider: &Provider) -> BTreeMap<TeamId, Role> {
        let is_theirs = |group: &str| {
            self.groups.iter().any(|own| {
                own == group || provider.kind == ProviderKind::Github && own.eq_ignore_ascii_case(group)
            })
        };
        let mut given: Vec<_> = provider
            .groups
            .iter()
            .filter(|it| is_theirs(&it.group))
            .map(|it| (it.team_id, it.role))
            .collect();
        given.sort();
        given.into_iter().collect()
    }
}

pub async fn authorization_url(
    registration: &Registration,
    return_url: &str,
    challenge: &Challenge,
) -> anyhow::Result<String> {
    match registration.provider.kind {
        ProviderKind::Oidc => oidc::authorization_url(registration, return_url, challenge).await,
        ProviderKind::Github => github::authorization_url(&registration.provider, return_url, challenge),
    }
}

pub async fn redeem(
    registration: &Registration,
    return_url: &str,
    challenge: &Challenge,
    code: String,
) -> anyhow::Result<Vouched> {
    let mut vouched = match registration.provider.kind {
        ProviderKind::Oidc => oidc::redeem(registration, return_url, challenge, code).await?,
        ProviderKind::Github => github::redeem(registration, return_url, challenge, &code).await?,
    };
    let one_line = |name: String| name.chars().filter(|c| !c.is_control()).take(255).collect::<String>();
    vouched.name = vouched.name.map(one_line).filter(|name| !name.trim().is_empty());
    Ok(vouched)
}

/// An administrator chose the provider, so it may be on any network, or behind the machine's HTTPS proxy.
fn client(provider: &Provider) -> reqwest::Result<reqwest::Client> {
    let client = reqwest::Client::builder()
        .user_agent("coolmesh")
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if provider.issuer.starts_with("https:") { client } else { client.no_proxy().tls_certs_only([]) }.build()
}

async fn body(mut response: reqwest::Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "its answer is over {MAX_ANSWER_BYTES} bytes");
    }
    Ok(body)
}
