//! What each server's DNS answers, and what the firewall lets through.

use axum::http::StatusCode;
use coolmesh_control::{
    api::Need,
    types::{Candidate, Lookup, LookupAnswer, MatchedRule, Reach, Summary},
};
use maud::{Markup, html};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::fleet::{cluster_choice, clusters};
use crate::{
    api::{Refusal, Result, Stop, encode},
    context::Cx,
    form::Field,
    ui::{self, Page, Section, Tone, badge, code, empty, link, maybe, notice, text},
};

const MOST_SUGGESTED: usize = 8;

fn frame(cx: &Cx) -> Page {
    Page::new(Section::Discovery, "Discovery")
        .tabs("/discovery", [(cx.may(Need::View), "", "Names"), (true, "/firewall", "Firewall")])
}

/// A question that the API refuses is the form's fault, and not the page's.
async fn ask<T: DeserializeOwned>(cx: &Cx, path: Option<String>) -> Result<(Option<T>, Option<Refusal>)> {
    let Some(path) = path else { return Ok((None, None)) };
    match cx.api.get(&path).await {
        Ok(answer) => Ok((Some(answer), None)),
        Err(it) if matches!(it.status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY) => {
            Ok((None, Some(it)))
        }
        Err(refusal) => Err(refusal.into()),
    }
}

pub async fn names(cx: Cx) -> Result<Page> {
    if !cx.may(Need::View) {
        return Err(Stop::Redirect("/discovery/firewall".into()));
    }
    let ((own, _, chosen), name) = (clusters(&cx).await?, cx.query("name"));
    let path = own
        .get(chosen)
        .filter(|_| !name.is_empty())
        .map(|it| format!("/clusters/{}/dns?name={}", it.uuid, encode(name)));
    let (lookup, refusal) = ask::<Lookup>(&cx, path).await?;
    let all: Vec<Summary> = cx.get_if(name.is_empty(), "/inventory").await?;
    let known = Vec::from_iter(
        all.iter().flat_map(|it| &it.parts).filter_map(|it| it.address.as_ref()).take(MOST_SUGGESTED),
    );
    let field = Field::text("name", "Name")
        .example("web.default")
        .hint("Put nearest. or a region before it to see how traffic stays close.");
    Ok(frame(&cx).actions(cluster_choice(&cx, &own, chosen)).body(html! {
        (ui::panel("What does each server answer?", cx.asking("lookup", "Look up", &[field.required()], refusal.as_ref())))
        @match &lookup {
            Some(lookup) if lookup.answers.is_empty() => section.card { (empty("No server to ask", link("/fleet", "Add one first"))) },
            Some(lookup) => @for it in &lookup.answers { (answer(&lookup.name, it)) },
            None if name.is_empty() => section.card { (empty("Type a name", html! {
                @if known.is_empty() { "Every application with a port has one, once it is deployed." }
                @for name in known { div { (link(cx.url_with("name", name), name)) } }
            })) },
            None => {}
        }
    }))
}

fn answer(name: &str, it: &LookupAnswer) -> Markup {
    let status = match (&*it.status, it.addresses.len()) {
        ("NOERROR", 1) => badge(Tone::Good, "1 address"),
        ("NOERROR", count) => badge(Tone::Good, format!("{count} addresses")),
        ("UNKNOWN", _) => badge(Tone::Bad, "Cannot be asked"),
        (status, _) => badge(Tone::Warn, status),
    };
    let row = |it: &Candidate| {
        let verdict = if it.is_given { badge(Tone::Good, "Given") } else { badge(Tone::Quiet, "Left out") };
        cells![
            code(&it.address),
            verdict,
            ui::titled(&it.name, format!("on {}", it.server_name)),
            text::sentence(&it.reason)
        ]
    };
    let why = match &it.error {
        Some(error) => text::sentence(error),
        None => format!(
            "No endpoint and no container has the name {name}. Check its spelling, and its namespace."
        ),
    };
    html! {
        section.card.answer {
            header {
                div { h2 title=(it.servers.join(", ")) { (text::some_of(&it.servers)) } p.faint.detail { (name) } }
                (status)
            }
            (ui::table(&["Address", "In the answer", "Of", "Why"], it.candidates.iter().map(row), html! { p.padded { (why) } }))
        }
    }
}

pub async fn firewall(cx: Cx) -> Result<Page> {
    let all: Vec<Summary> = cx.get("/inventory").await?;
    let parts = Vec::from_iter(
        all.iter().flat_map(|resource| resource.parts.iter().map(move |part| (resource, part))),
    );
    let [source, target] =
        ["source", "target_uuid"].map(|name| parts.iter().find(|it| it.1.uuid.as_str() == cx.query(name)));
    let path = source
        .zip(target)
        .map(|(from, to)| format!("/applications/{}/reach?target_uuid={}", from.1.uuid, to.1.uuid));
    let (reach, refusal) = ask::<Reach>(&cx, path).await?;
    let choices = || {
        parts.iter().map(|(_, it)| {
            (
                &it.uuid,
                it.address.as_ref().map_or(it.name.clone(), |address| format!("{} ({address})", it.name)),
            )
        })
    };
    let fields = [Field::select("source", "From", choices()), Field::select("target_uuid", "To", choices())];
    let question = match parts.is_empty() {
        true => empty("Nothing to check yet", "Deploy two resources, and see here whether they can talk."),
        false => cx.asking("reach", "Check", &fields, refusal.as_ref()),
    };
    let verdict = maybe(reach.zip(source.zip(target)), |(reach, (from, to))| {
        let content = html! {
            h2 { (from.1.name) @if reach.is_allowed { " may reach " } @else { " cannot reach " } (to.1.name) }
            p { "By the rules that " (reach.servers.join(" and ")) " hold now, for " (code(&reach.source)) " and " (code(&reach.target)) "." }
            @if reach.rules.is_empty() {
                p { "No rule allows it, and what no rule allows is dropped. "
                    (link(format!("/environments/{}/connections", from.0.environment_uuid), "Connect them")) }
            }
        };
        html! {
            (notice(if reach.is_allowed { Tone::Good } else { Tone::Bad }, content))
            @if !reach.rules.is_empty() { section.card { (ui::table(&["Rule", "Lets through", "In force"], reach.rules.iter().map(rule), html! {})) } }
        }
    });
    Ok(frame(&cx).body(html! { (ui::panel("Can they talk?", question)) (verdict) }))
}

fn rule(it: &MatchedRule) -> Vec<Markup> {
    let protocol = json!(it.protocol).as_str().unwrap_or_default().to_uppercase();
    cells![
        ui::titled(&it.reason, &it.id),
        if it.ports.is_empty() {
            "Every protocol and port".into()
        } else {
            format!("{protocol} {}", text::some_of(&it.ports))
        },
        match &it.missing_on[..] {
            [] => badge(Tone::Good, "Yes"),
            servers => badge(Tone::Bad, format!("Missing on {}", servers.join(" and "))),
        },
    ]
}
