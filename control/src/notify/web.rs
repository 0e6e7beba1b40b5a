//! Posts to a URL that a user chose, and so only to addresses that the installation allows.
//!
//! The name is resolved once, and the connection goes to the very addresses that were checked.

use std::{net::SocketAddr, time::Duration};

use coolmesh_schema::egress::{Barred, Egress};
use reqwest::{StatusCode, Url, header};

use super::{Undelivered, target::Post};
use crate::outbound;

/// Refuses a URL that gives a barred address outright. Parsing has put every spelling of one in the usual form.
pub fn check_literal(url: &Url, egress: &Egress) -> Result<(), Barred> {
    host(url).parse().map_or(Ok(()), |address| egress.check(address))
}

pub async fn send(egress: &Egress, Post { url, headers, body }: Post) -> Result<(), Undelivered> {
    let url = Url::parse(url.expose()).map_err(|error| Undelivered::new(error, true))?;
    let found = tokio::net::lookup_host((host(&url), url.port_or_known_default().unwrap_or(443))).await;
    let addresses: Vec<SocketAddr> = found.map_err(|error| Undelivered::new(error, false))?.collect();
    addresses
        .iter()
        .try_for_each(|it| egress.check(it.ip()))
        .map_err(|barred| Undelivered::new(barred, false))?;

    let client =
        outbound::client(url.as_str()).resolve_to_addrs(host(&url), &addresses).build().map_err(failed)?;
    let request = client.post(url).header(header::CONTENT_TYPE, "application/json").body(body);
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let response = request.send().await.map_err(failed)?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let seconds = response.headers().get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
    let note = if status.is_redirection() { ", and redirects are not followed" } else { "" };
    // These are about the letter. The rest are about the channel, which may be mended.
    let is_final = matches!(
        status,
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY
    );
    Err(Undelivered {
        pause: Duration::from_secs(seconds.unwrap_or(0)),
        ..Undelivered::new(format!("it answered {status}{note}"), is_final)
    })
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn failed(error: reqwest::Error) -> Undelivered {
    Undelivered::new(outbound::root_cause(error), false)
}
