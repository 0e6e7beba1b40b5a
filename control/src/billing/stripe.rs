//! The five calls that we make to Stripe.

use coolmesh_schema::secret::Secret;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::Value;

use crate::{
    error::{Error, Result},
    model::StripeKeys,
    outbound,
    serve::Endpoints,
    store::Team,
};

/// Named in each request, so that the account's own default changes nothing here.
const API_VERSION: &str = "2024-10-28.acacia";
const MAX_PAGES: usize = 10;

pub struct Stripe {
    client: Client,
    base: String,
    key: Secret,
}

pub struct Subscription {
    pub status: String,
    pub price: String,
    pub created: i64,
}

impl Stripe {
    pub fn new(endpoints: &Endpoints, keys: StripeKeys) -> anyhow::Result<Self> {
        let base = format!("{}/v1", endpoints.stripe);
        Ok(Self { client: outbound::provider_client(&base)?, base, key: keys.secret_key })
    }

    pub async fn create_customer(&self, team: &Team) -> Result<String> {
        let fields = [("name", &*team.name), ("metadata[coolmesh_team]", &team.id.to_string())];
        text(&self.post("customers", &fields).await?["id"])
    }

    /// Gives its id and its page.
    pub async fn checkout(&self, customer: &str, price: &str, back: &str) -> Result<(String, String)> {
        let fields = [
            ("mode", "subscription"),
            ("customer", customer),
            ("line_items[0][price]", price),
            ("line_items[0][quantity]", "1"),
            ("success_url", back),
            ("cancel_url", back),
        ];
        let session = self.post("checkout/sessions", &fields).await?;
        Ok((text(&session["id"])?, text(&session["url"])?))
    }

    /// Stripe refuses one that is no longer open, which is as good.
    pub async fn expire_checkout(&self, id: &str) -> Result<()> {
        let (status, answer) =
            self.send(self.client.post(format!("{}/checkout/sessions/{id}/expire", self.base))).await?;
        if matches!(status.as_u16(), 400 | 404) { Ok(()) } else { checked(status, answer).map(drop) }
    }

    pub async fn portal(&self, customer: &str, back: &str) -> Result<String> {
        text(
            &self.post("billing_portal/sessions", &[("customer", customer), ("return_url", back)]).await?["url"],
        )
    }

    /// `None` if Stripe has no such customer.
    pub async fn subscriptions(&self, customer: &str) -> Result<Option<Vec<Subscription>>> {
        let (mut all, mut after) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let request = self.client.get(format!("{}/subscriptions", self.base));
            let request = request.query(&[("customer", customer), ("status", "all"), ("limit", "100")]);
            let (status, page) = self.send(request.query(&[("starting_after", after.take())])).await?;
            if page["error"]["code"] == "resource_missing" {
                return Ok(None);
            }
            let page = checked(status, page)?;
            for it in page["data"].as_array().ok_or_else(unreadable)? {
                let item = &it["items"]["data"][0];
                let price = text(&item["price"]["id"]).or_else(|_| text(&item["plan"]["id"]))?;
                all.push(Subscription {
                    status: text(&it["status"])?,
                    price,
                    created: it["created"].as_i64().unwrap_or(0),
                });
                after = Some(text(&it["id"])?);
            }
            if page["has_more"] != true {
                break;
            }
        }
        Ok(Some(all))
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Result<Value> {
        let (status, answer) =
            self.send(self.client.post(format!("{}/{path}", self.base)).form(fields)).await?;
        checked(status, answer)
    }

    async fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Value)> {
        let sent = request.bearer_auth(self.key.expose()).header("stripe-version", API_VERSION).send().await;
        let response = sent.map_err(|error| {
            Error::Refused(format!("Stripe cannot be reached: {}.", outbound::root_cause(error)))
        })?;
        Ok((response.status(), response.json().await.unwrap_or_default()))
    }
}

fn checked(status: StatusCode, answer: Value) -> Result<Value> {
    let said = match status {
        _ if status.is_success() => return Ok(answer),
        StatusCode::TOO_MANY_REQUESTS => return Err(Error::Limited(5)),
        // Its own words would show a part of the key, and to a team.
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "the installation's key does not allow this",
        _ => answer["error"]["message"].as_str().unwrap_or(status.as_str()),
    };
    Err(Error::Refused(format!("Stripe refused: {said}")))
}

fn text(value: &Value) -> Result<String> {
    value.as_str().map(Into::into).ok_or_else(unreadable)
}

fn unreadable() -> Error {
    Error::Refused("Stripe's answer is not as its API describes.".into())
}
