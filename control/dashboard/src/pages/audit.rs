//! The audit log, of a team or of the installation.

use axum::http::StatusCode;
use coolmesh_control::types::AuditEntry;
use maud::{Markup, html};

use super::{deployment::difference, installation, team};
use crate::{
    api::Result,
    context::Cx,
    form::Field,
    ui::{self, PAGE_SIZE, Page, Tone, badge, card, code, empty, text},
};

pub async fn of_team(cx: Cx) -> Result<Page> {
    Ok(team::frame(&cx).body(log(&cx, "team", "/audit").await?))
}

pub async fn of_installation(cx: Cx) -> Result<Page> {
    Ok(installation::frame().body(log(&cx, "installation", "/installation/audit").await?))
}

async fn log(cx: &Cx, scope: &str, path: &str) -> Result<Markup> {
    let fields = [
        Field::text("search", "Search").example("Any text"),
        Field::text("actor", "Who").example("An email address"),
        Field::text("since", "Since").example("YYYY-MM-DD"),
        Field::select("is_denied", "Outcome", [("", "Any"), ("false", "Done"), ("true", "Denied")]),
    ];
    let query = |names: &[&str]| {
        let given = names.iter().map(|name| (name, cx.query(name))).filter(|(_, value)| !value.is_empty());
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    };
    let filter = query(&fields.each_ref().map(|field| field.name));
    let (entries, refusal) = match cx
        .api
        .get::<Vec<AuditEntry>>(&format!("{path}?take={PAGE_SIZE}&{filter}&{}", query(&["before"])))
        .await
    {
        Err(refusal) if refusal.status == StatusCode::UNPROCESSABLE_ENTITY => (Vec::new(), Some(refusal)),
        entries => (entries?, None),
    };
    let none = empty(
        "Nothing fits",
        "Every change, sign-in, denial and secret that is shown is recorded. Try a wider search.",
    );
    let table = ui::table(&["What", "On", "Who", "When"], entries.iter().map(row), none);
    let older = entries
        .last()
        .filter(|_| entries.len() == PAGE_SIZE)
        .map(|last| cx.url_with("before", &last.id.to_string()));
    let export = html! { a.button href={ "/audit/" (scope) "/export?" (filter) } download { "Export" } };
    Ok(card(
        "Audit log",
        export,
        html! {
            div.padded { (cx.asking("filter", "Filter", &fields, refusal.as_ref())) }
            (table)
            @if older.is_some() || !cx.query("before").is_empty() {
                nav.spread.pager aria-label="Pages" {
                    a.button href=(cx.url_with("before", "")) { "Newest" }
                    @if let Some(older) = older { a.button href=(older) rel="next" { "Older" } }
                }
            }
        },
    ))
}

fn row(it: &AuditEntry) -> Vec<Markup> {
    let action = html! { (code(&it.action)) @if it.is_denied { " " (badge(Tone::Bad, "Denied")) } };
    cells![
        html! { @if it.changes.is_empty() { (action) } @else { details { summary { (action) } (difference(&it.changes)) } } },
        ui::titled(
            if it.resource_name.is_empty() { &it.resource } else { &it.resource_name },
            &it.resource_type
        ),
        ui::titled(
            &it.actor,
            html! { (it.address) @if let Some(token) = it.token_id { " · token " (token) } }
        ),
        text::when(&it.created_at),
    ]
}
