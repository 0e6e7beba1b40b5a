//! What the providers' APIs have in common: bearer tokens, numbered pages, rate limits and errors.

use std::time::Duration;

use coolmesh_schema::secret::Secret;
use reqwest::{Client, Method, RequestBuilder, StatusCode, header::HeaderMap};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Answer, Fault};
use crate::{clock::Timestamp, outbound};

const MAX_PAGES: u32 = 50;
const MAX_MESSAGE_CHARS: usize = 500;
/// Hetzner's `ratelimit-reset` is when the whole hour's allowance is back, though some is after a second.
const LONGEST_PAUSE_SECS: i64 = 60;

pub struct Rest {
    client: Client,
    base: String,
    token: Secret,
}

/// How a provider pages.
pub struct Paging {
    pub most: u32,
    /// A JSON pointer to what is null or absent on the last page.
    pub next: &'static str,
}

impl Rest {
    pub fn new(base: String, token: Secret) -> reqwest::Result<Self> {
        Ok(Self { client: outbound::provider_client(&base)?, base, token })
    }

    /// The answer's field `key`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, key: &str) -> Answer<T> {
        read(self.send(self.request(Method::GET, path)).await?[key].take())
    }

    /// Pages are asked for by number, so the token never follows a link.
    pub async fn list<T: DeserializeOwned>(
        &self,
        paging: &Paging,
        key: &str,
        filter: &[(&str, &str)],
    ) -> Answer<Vec<T>> {
        let mut all = Vec::new();
        for page in 1..=MAX_PAGES {
            let request = self
                .request(Method::GET, key)
                .query(filter)
                .query(&[("page", page), ("per_page", paging.most)]);
            let mut answer = self.send(request).await?;
            all.extend(read::<Vec<T>>(answer[key].take())?);
            if answer.pointer(paging.next).is_none_or(Value::is_null) {
                return Ok(all);
            }
        }
        Err(Fault::Unknown(format!("its {key} go on past {MAX_PAGES} pages")))
    }

    pub async fn post(&self, path: &str, body: &Value) -> Answer<Value> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    pub async fn delete(&self, path: &str) -> Answer<()> {
        self.send(self.request(Method::DELETE, path)).await.map(drop)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/{path}", self.base)).bearer_auth(self.token.expose())
    }

    async fn send(&self, request: RequestBuilder) -> Answer<Value> {
        let response = request.send().await.map_err(|error| {
            let fault = if error.is_connect() { Fault::Unsent } else { Fault::Unknown };
            fault(outbound::root_cause(error))
        })?;
        let (status, pause) = (response.status(), pause(response.headers(), Timestamp::now()));
        let body: Value = response.json().await.unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        let said = body["error"]["message"].as_str().or(body["message"].as_str());
        let message = said.map_or(status.to_string(), |it| {
            it.replace(self.token.expose(), "…").chars().take(MAX_MESSAGE_CHARS).collect()
        });
        Err(match status {
            StatusCode::TOO_MANY_REQUESTS => Fault::Limited(pause),
            // One with no message is not the API's own, and must not pass for "it is gone".
            StatusCode::NOT_FOUND if said.is_some() => Fault::NotFound(message),
            _ if status.is_client_error() && status != StatusCode::REQUEST_TIMEOUT => Fault::Refused(message),
            _ => Fault::Unknown(message),
        })
    }
}

pub fn read<T: DeserializeOwned>(value: Value) -> Answer<T> {
    // The parser's own words may quote the answer, which can hold a root password.
    serde_json::from_value(value).map_err(|_| Fault::Unknown("its answer is not as its API describes".into()))
}

fn pause(headers: &HeaderMap, now: Timestamp) -> Duration {
    let number = |name| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    let seconds =
        number("retry-after").or_else(|| Some(number("ratelimit-reset")?.saturating_sub(now.0 / 1000)));
    Duration::from_secs(seconds.unwrap_or(5).clamp(1, LONGEST_PAUSE_SECS).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_is_waited_out_for_as_long_as_the_provider_says_within_reason() {
        let told = |pairs: &[(&'static str, &str)]| {
            let headers = pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            pause(&headers.collect(), Timestamp(1_000_000)).as_secs()
        };
        assert_eq!(told(&[("retry-after", "7"), ("ratelimit-reset", "1030")]), 7);
        assert_eq!(["1030", "4600", "12"].map(|it| told(&[("ratelimit-reset", it)])), [30, 60, 1]);
        assert_eq!(told(&[]), 5);
    }
}
