//! What is said to and believed of a browser: its cookies, where a request comes from, and the page's policy.

use axum::{
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use maud::Markup;
use percent_encoding::percent_decode_str;

use crate::api::encode;

pub const TEAM_COOKIE: &str = "__Host-coolmesh-team";
/// What the next page says of the last change.
pub const NOTE_COOKIE: &str = "__Host-coolmesh-note";
/// `main.js` sets it.
pub const THEME_COOKIE: &str = "coolmesh-theme";

macro_rules! policy {
    ($styles:literal) => {
        concat!(
            "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; form-action 'self'; ",
            "base-uri 'none'; frame-ancestors 'none'; style-src ",
            $styles
        )
    };
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Policy {
    #[default]
    Strict,
    /// xterm.js writes its colours and sizes as inline styles. Scripts stay as strict.
    Terminal,
}

pub fn document(status: StatusCode, policy: Policy, markup: Markup) -> Response {
    let policy = match policy {
        Policy::Strict => policy!("'self'"),
        Policy::Terminal => policy!("'self' 'unsafe-inline'"),
    };
    let headers = [
        ("content-type", "text/html; charset=utf-8"),
        ("content-security-policy", policy),
        ("cache-control", "no-store"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
    ];
    (status, headers, markup.into_string()).into_response()
}

pub fn redirect(to: &str) -> Response {
    (StatusCode::SEE_OTHER, [(header::LOCATION, own_path(to)), (header::CACHE_CONTROL, "no-store")])
        .into_response()
}

/// The path if it is one of this site's, and else the front page.
pub fn own_path(path: &str) -> &str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn accepts(headers: &HeaderMap, media: &str) -> bool {
    text(headers, "accept").is_some_and(|accepted| accepted.starts_with(media))
}

/// A sibling subdomain counts as another site: applications may be served from one.
pub fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|it| it.1) != text(headers, "host"),
        (None, None) => false,
    }
}

pub fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut pairs = lines.flat_map(|line| line.split(';'));
    let value = pairs.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode_str(value).decode_utf8_lossy().into())
}

/// With no seconds, it is deleted.
pub fn set_cookie(response: &mut Response, name: &str, value: &str, seconds: u32) {
    let value = encode(&value[..value.floor_char_boundary(1000)]);
    let line = format!("{name}={value}; Path=/; Max-Age={seconds}; Secure; HttpOnly; SameSite=Lax");
    response.headers_mut().append(header::SET_COOKIE, HeaderValue::try_from(line).expect("it is encoded"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_this_site() {
        assert_eq!(own_path("/apps/a?b=c"), "/apps/a?b=c");
        for path in ["//other.test", "/\\other.test", "https://other.test", "/\t/other.test", ""] {
            assert_eq!(own_path(path), "/", "{path:?}");
        }
    }

    #[test]
    fn only_this_origin_may_post() {
        for (name, value, is_refused) in [
            ("sec-fetch-site", "same-origin", false),
            ("sec-fetch-site", "same-site", true),
            ("origin", "https://own.test", false),
            ("origin", "https://app.own.test", true),
            ("origin", "null", true),
        ] {
            let pair = |(name, value): (&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
            let headers = HeaderMap::from_iter([("host", "own.test"), (name, value)].map(pair));
            assert_eq!(is_from_elsewhere(&headers), is_refused, "{name}: {value}");
        }
    }
}
