//! A request from somebody who is not known yet: all that the routes for signing in work with.

use std::{
    collections::HashMap,
    fmt::Display,
    hash::Hash,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, Method, header, request::Parts};
use coolmesh_schema::secret::Secret;

use super::{Gate, MAX_LOGGED_DENIALS, MINUTE, Route, denial, principal::cookie_value};
use crate::{
    error::{Error, Result},
    http::client_address,
    ids::{TeamId, TokenId},
    model::{About, Actor, Email, Installation},
    serve::Context,
    store::Tx,
};

/// In a minute, from one address, to all the routes for signing in.
const MAX_VISITS: u32 = 60;
/// Of one account's password or code, from anywhere.
const MAX_GUESSES: u32 = 10;
const GUESS_WINDOW: Duration = Duration::from_secs(15 * 60);

pub struct Visit {
    gate: Gate,
    pub(super) route: Arc<Route>,
    pub(super) path: String,
    params: HashMap<String, String>,
    headers: HeaderMap,
    pub address: IpAddr,
    pub settings: Installation,
}

impl Visit {
    pub(super) fn new(
        gate: Gate,
        route: Arc<Route>,
        parts: &Parts,
        params: HashMap<String, String>,
        settings: Installation,
    ) -> Self {
        let address = client_address(parts, &settings);
        Self {
            gate,
            route,
            path: parts.uri.path().into(),
            params,
            headers: parts.headers.clone(),
            address,
            settings,
        }
    }

    pub(super) fn admit(&self) -> Result<()> {
        self.limit(("visits", self.network()), MAX_VISITS, MINUTE)?;
        // A form cannot send this type, so no other site can sign a browser in to an account of its own.
        let media = self.header(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim();
        if self.route.method != Method::GET && !media.eq_ignore_ascii_case("application/json") {
            return Err(Error::Refused("Send this with Content-Type: application/json.".into()));
        }
        Ok(())
    }

    pub fn context(&self) -> &Context {
        &self.gate.context
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn cookie(&self, name: &str) -> Option<Secret> {
        cookie_value(&self.headers, name)
    }

    pub fn user_agent(&self) -> &str {
        self.header(header::USER_AGENT)
    }

    pub fn limit(&self, key: impl Hash, most: u32, window: Duration) -> Result<()> {
        self.gate
            .limiter
            .admit(key, most, window, Instant::now())
            .map_err(|wait| Error::Limited(wait.as_secs() + 1))
    }

    /// Counted before it is checked, so that guesses made at once all count.
    pub fn guess(&self, account: &Email) -> Result<()> {
        self.limit(("guesses", account.to_string()), MAX_GUESSES, GUESS_WINDOW)
    }

    pub fn forgive(&self, account: &Email) {
        self.gate.limiter.forgive(("guesses", account.to_string()));
    }

    pub fn actor(&self, name: impl Display) -> Actor {
        Actor::new(name, self.address)
    }

    /// Commits a change together with its audit row.
    pub async fn commit(&self, mut tx: Tx, actor: impl Display, about: About) -> Result<()> {
        tx.audit(&self.actor(actor), None, self.route.id, about).await?;
        tx.commit().await
    }

    /// Records a refusal. `member` is the team and the token of a caller who is known.
    pub async fn deny(&self, actor: &str, member: Option<(Option<TeamId>, Option<TokenId>)>, reason: &str) {
        let key = ("denials", member.map(|_| actor), member.is_none().then(|| self.network()));
        if self.limit(key, MAX_LOGGED_DENIALS * if member.is_some() { 10 } else { 1 }, MINUTE).is_err() {
            return;
        }
        let (team, token) = member.unwrap_or_default();
        let record = async {
            let mut tx = self.context().store.write().await?;
            tx.audit(
                &Actor { token, ..Actor::new(actor, self.address) },
                team,
                self.route.id,
                denial(self, reason),
            )
            .await?;
            tx.commit().await
        };
        if let Err(error) = record.await {
            tracing::warn!(%error, action = self.route.id, "cannot record a denial");
        }
    }

    fn header(&self, name: header::HeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// One subscriber has a whole /64 of IPv6.
    fn network(&self) -> IpAddr {
        match self.address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        }
    }
}
