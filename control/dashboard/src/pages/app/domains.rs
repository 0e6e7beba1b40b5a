//! An application's domains, each with its certificate.

use coolmesh_control::{
    api::Need,
    types::{Certificate, Certificates},
};
use maud::{Markup, html};
use time::OffsetDateTime;

use super::{App, settings};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Tone, badge, card, empty, faint, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let known: Option<Certificates> = cx.get_if(cx.may(Need::View), "/certificates").await?;
    let urls = app.it.fqdn.iter().flat_map(|urls| urls.split(','));
    let row = |url: &str| {
        let (state, detail) = certificate(url, known.as_ref());
        cells![ui::domains(Some(url)), state, detail]
    };
    let next = match app.is_own() && app.may(&cx, Need::Configure) {
        true => "Add one below, and point its DNS at any of your servers.",
        false => "It can be reached only from inside the mesh.",
    };
    let table =
        ui::table(&["Domain", "Certificate", "Detail"], urls.clone().map(row), empty("No domains", next));
    let has_failed = known
        .iter()
        .flat_map(|it| &it.orders)
        .any(|order| order.error.is_some() && urls.clone().any(|url| url.contains(&order.domain)));
    let retry = Form::post("retry", "Retry failed orders", "/certificates/retry")
        .offered(has_failed && cx.may(Need::Manage));
    let www = [("both", "Serve both"), ("www", "Redirect to www"), ("non-www", "Redirect to the bare name")];
    let fields = [
        settings::domains(),
        Field::select("redirect", "With and without www", www),
        Field::check("is_force_https_enabled", "Redirect HTTP to HTTPS"),
        Field::check("is_stripprefix_enabled", "Take a domain’s path off before the request is passed on")
            .extra(),
        Field::pairs("redirects", "Redirect other domains")
            .example("old.example.com=https://example.com")
            .extra(),
    ];
    Ok(app.frame(&cx).body(html! {
        (card("Domains", cx.button(retry), cx.live("domains", table)))
        @if app.is_own() { (settings::section(&cx, &app, "Routing", fields)) }
    }))
}

/// `known` is absent for somebody who may not see the team's certificates.
fn certificate(url: &str, known: Option<&Certificates>) -> (Markup, Markup) {
    let Some(rest) = url.strip_prefix("https://") else {
        return (
            badge(Tone::Quiet, "None"),
            faint("Plain HTTP. Write it with https:// to get a certificate."),
        );
    };
    let Some(known) = known else { return (faint("Not shown to guests"), html! {}) };
    let host = rest.split('/').next().unwrap_or(rest);
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    let covers =
        |it: &&Certificate| it.names.iter().any(|name| name == host || Some(name) == wildcard.as_ref());
    let order = known.orders.iter().find(|order| order.domain == host);
    let failure = order.and_then(|order| {
        Some(html! { (text::sentence(order.error.as_ref()?)) " Next attempt " (text::when(&order.next_attempt_at)) "." })
    });
    match (known.certificates.iter().filter(covers).max_by_key(|it| &it.expires_at), failure) {
        (Some(it), failure) => (validity(it), failure.unwrap_or_else(|| expiry(it))),
        (None, Some(failure)) => (badge(Tone::Bad, "Failed"), failure),
        (None, None) => {
            (badge(Tone::Busy, "Being ordered"), faint("Its DNS must lead to one of your servers."))
        }
    }
}

pub fn validity(certificate: &Certificate) -> Markup {
    let has_passed = |time: &str| text::parse_time(time).is_some_and(|time| time < OffsetDateTime::now_utc());
    match (has_passed(&certificate.expires_at), has_passed(&certificate.renews_at)) {
        (true, _) => badge(Tone::Bad, "Expired"),
        (_, true) => badge(Tone::Warn, "Due for renewal"),
        _ => badge(Tone::Good, "Valid"),
    }
}

pub fn expiry(it: &Certificate) -> Markup {
    html! { "Expires " (text::when(&it.expires_at)) @if it.is_uploaded { "; uploaded" } @else { "; renews by itself" } }
}
