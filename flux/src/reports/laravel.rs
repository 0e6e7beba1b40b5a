//! The client of Laravel's internal API.

use std::time::Duration;

use anyhow::Context;
use reqwest::{
    StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue},
    redirect,
};

use super::report::Post;

const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Laravel {
    client: reqwest::Client,
    api: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Miss {
    /// No report would get through now.
    #[error("{0}")]
    Outage(String),
    /// Laravel is broken, or this one report breaks it.
    #[error("it answered {0}")]
    Fault(StatusCode),
    /// To repeat the report cannot help.
    #[error("it answered {0}")]
    Refused(StatusCode),
    /// Laravel has no such server, or no such route.
    #[error("it answered 404 Not Found")]
    Unmatched,
}

impl Laravel {
    pub fn new(url: &Url, token: &str) -> anyhow::Result<Self> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("COOLIFY_FLUX_LARAVEL_API_TOKEN has a character that no header can hold")?;
        bearer.set_sensitive(true);
        let headers = [(AUTHORIZATION, bearer), (ACCEPT, HeaderValue::from_static("application/json"))];
        // The token goes to this address and no other.
        let client = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
        let client = if url.scheme() == "https" { client } else { client.tls_certs_only([]) };
        Ok(Self {
            client: client.timeout(TIME_LIMIT).default_headers(HeaderMap::from_iter(headers)).build()?,
            api: format!("{}/api/v1/internal", url.as_str().trim_end_matches('/')),
        })
    }

    pub async fn send(&self, post: &Post) -> Result<(), Miss> {
        let sent = self.client.post(format!("{}/{}", self.api, post.path)).json(&post.body).send().await;
        let mut response =
            sent.map_err(|error| Miss::Outage(anyhow::Error::new(error).root_cause().to_string()))?;
        // Read to its end, so that the connection can be used again.
        while let Ok(Some(_)) = response.chunk().await {}
        let status = response.status();
        match status.as_u16() {
            200..300 => Ok(()),
            404 => Err(Miss::Unmatched),
            401 | 403 | 408 | 429 | 502..=504 => Err(Miss::Outage(format!("it answered {status}"))),
            500.. => Err(Miss::Fault(status)),
            _ => Err(Miss::Refused(status)),
        }
    }
}
