//! How each kind of setting is spelt.

use std::{convert::Infallible, time::Duration};

use clap::{Arg, ArgAction, builder::BoolishValueParser};
use coolmesh_schema::secret::Secret;
use reqwest::Url;

pub trait Switch {
    /// A flag that is on when it stands alone, and also takes 0, 1, true, false, yes, no, on or off.
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .required(false)
            .num_args(0..=1)
            .default_value(if default { "1" } else { "0" })
            .default_missing_value("1")
            .value_parser(BoolishValueParser::new())
            .value_name("0|1")
            .hide_possible_values(true)
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0 to 1000000000")
}

pub fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| time.as_millis() > 0).ok_or("expected at least 0.001 seconds")
}

pub fn secret(text: &str) -> Result<Secret, Infallible> {
    Ok(text.to_owned().into())
}

pub fn http_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && (url.password(), url.query(), url.fragment()) == (None, None, None)
    };
    Url::parse(text)
        .ok()
        .filter(is_plain)
        .ok_or("expected http:// or https://, a host, and at most a port and a path")
}
