//! Stripe's webhooks.

use aws_lc_rs::hmac;
use axum::extract::{Request, State};
use coolmesh_schema::secret::Secret;
use serde_json::Value;

use crate::{
    clock::Timestamp,
    error::{Error, Result},
    http::read_body,
    serve::Context,
};

pub const PATH: &str = "/webhooks/stripe";
const MAX_BODY_BYTES: usize = 1 << 20;
/// Stripe signs each attempt afresh, so an older one is somebody's replay.
const TOLERANCE_SECS: u64 = 300;

pub async fn receive(State(context): State<Context>, request: Request) -> Result<&'static str> {
    let keys = context.store.read().await?.settings().await?.stripe.ok_or(Error::NotFound("Route"))?;
    let (parts, body) = request.into_parts();
    let header = parts.headers.get("stripe-signature").and_then(|it| it.to_str().ok()).unwrap_or_default();
    let body = read_body(body, MAX_BODY_BYTES).await?;
    if !is_genuine(header, &body, &keys.webhook_secret, Timestamp::now()) {
        return Err(Error::Refused("The signature is wrong, or is over five minutes old.".into()));
    }
    let event: Value =
        serde_json::from_slice(&body).map_err(|_| Error::Refused("The event is not JSON.".into()))?;
    let object = &event["data"]["object"];
    if let Some(customer) = object[if object["object"] == "customer" { "id" } else { "customer" }].as_str() {
        let mut tx = context.store.write().await?;
        if tx.doubt_customers(Some(customer)).await? > 0 {
            tx.commit().await?;
        }
    }
    Ok("OK")
}

/// While a secret is being rolled, the header has a `v1` for each.
fn is_genuine(header: &str, body: &[u8], secret: &Secret, now: Timestamp) -> bool {
    let values = |key| header.split(',').filter_map(move |pair| pair.trim().strip_prefix(key));
    let Some(time) = values("t=").next() else { return false };
    let (key, signed) = (
        hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()),
        [time.as_bytes(), b".", body].concat(),
    );
    time.parse().is_ok_and(|time| (now.0 / 1000).abs_diff(time) <= TOLERANCE_SECS)
        && values("v1=")
            .take(8)
            .any(|tag| hex::decode(tag).is_ok_and(|tag| hmac::verify(&key, &signed, &tag).is_ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fresh_v1_signature_of_the_very_body_counts() {
        let tag = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b"whsec"), b"1000.{}"));
        let passes = |header: &str, body: &str, now: i64| {
            is_genuine(
                &header.replace("TAG", &tag),
                body.as_bytes(),
                &"whsec".to_owned().into(),
                Timestamp(now * 1000),
            )
        };
        assert!(passes("t=1000,v1=00,v1=TAG,v0=00", "{}", 1300));
        assert!(!passes("t=1000,v1=TAG", "{}", 1301) && !passes("t=1000,v1=TAG", "{ }", 1000));
        for header in ["t=1000,v0=TAG", "t=1001,v1=TAG", "v1=TAG", "t=1000,v1=", ""] {
            assert!(!passes(header, "{}", 1000), "{header}");
        }
    }
}
