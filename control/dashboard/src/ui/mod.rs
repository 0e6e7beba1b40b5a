//! The parts that pages are made of. Whatever is given to one as text is escaped.

/// A table's row, of anything that can be rendered.
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$(maud::html! { ($cell) }),*] };
}

pub mod chart;
mod icon;
mod page;
pub mod text;

use coolmesh_control::types::{Event, RunStatus};
use maud::{Markup, Render, html};

pub use self::{
    icon::Icon,
    page::{Page, Section, sign_out},
};
use crate::{context::Cx, tail::Tail};

pub const PAGE_SIZE: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Good,
    Quiet,
}

impl Tone {
    pub fn class(self) -> &'static str {
        ["bad", "warn", "busy", "good", "quiet"][self as usize]
    }
}

pub fn badge(tone: Tone, text: impl Render) -> Markup {
    html! { span.badge.(tone.class()) { (text) } }
}

pub fn tag(text: impl Render) -> Markup {
    html! { span.tag { (text) } }
}

pub fn notice(tone: Tone, content: impl Render) -> Markup {
    html! { div.notice.(tone.class()) role=(if tone == Tone::Bad { "alert" } else { "status" }) { (content) } }
}

/// From the API's `state:health`. `is_wanted` tells what was stopped from what has died.
pub fn health(status: &str, is_wanted: bool) -> (Tone, &'static str) {
    match status {
        "running:healthy" => (Tone::Good, "Healthy"),
        "running:unknown" => (Tone::Good, "Running"),
        "starting:unknown" => (Tone::Busy, "Starting"),
        "degraded:unhealthy" => (Tone::Warn, "Degraded"),
        "exited:completed" => (Tone::Quiet, "Completed"),
        "unknown:unknown" => (Tone::Bad, "Unreachable"),
        _ if is_wanted => (Tone::Bad, "Down"),
        _ => (Tone::Quiet, "Stopped"),
    }
}

pub fn health_badge(status: &str, is_wanted: bool) -> Markup {
    let (tone, word) = health(status, is_wanted);
    badge(tone, word)
}

pub fn run_badge(status: RunStatus) -> Markup {
    match status {
        RunStatus::Running => badge(Tone::Busy, "Running"),
        RunStatus::Success => badge(Tone::Good, "Succeeded"),
        RunStatus::Failed => badge(Tone::Bad, "Failed"),
        RunStatus::Skipped => badge(Tone::Quiet, "Skipped"),
    }
}

pub fn card(title: &str, actions: Markup, body: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } div.buttons { (actions) } } (body) } }
}

/// A card for prose or a form, which unlike a table keeps off its edges.
pub fn panel(title: &str, body: Markup) -> Markup {
    card(title, html! {}, html! { div.padded { (body) } })
}

/// What cannot be undone, each with what it is for and its button. Nothing, if no button is offered.
pub fn danger_zone(actions: impl IntoIterator<Item = (&'static str, Markup)>) -> Markup {
    let offered = Vec::from_iter(actions.into_iter().filter(|(_, button)| !button.0.is_empty()));
    html! {
        @if !offered.is_empty() {
            section.card.perilous {
                @for (text, button) in offered { div.spread { p { (text) } div.buttons { (button) } } }
            }
        }
    }
}

/// On a phone each row becomes a block. A column with no heading holds buttons.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<Markup>>, otherwise: Markup) -> Markup {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return otherwise;
    }
    html! {
        table {
            thead { tr { @for heading in headings {
                th scope="col" { @if heading.is_empty() { span.unseen { "Actions" } } @else { (heading) } }
            } } }
            tbody { @for row in rows { tr { @for (cell, heading) in row.iter().zip(headings) {
                @if heading.is_empty() { td.actions { div.buttons { (cell) } } }
                @else { td data-label=(heading) { @if !cell.0.is_empty() { div { (cell) } } } }
            } } } }
        }
    }
}

/// `next` says what to do about it.
pub fn empty(title: &str, next: impl Render) -> Markup {
    html! { div.empty { h3 { (title) } div { (next) } } }
}

/// Those with nothing to say are left out.
pub fn facts(pairs: impl IntoIterator<Item = (&'static str, Markup)>) -> Markup {
    html! {
        dl.facts { @for (label, value) in pairs { @if !value.0.is_empty() { div { dt { (label) } dd { (value) } } } } }
    }
}

pub fn link(href: impl Render, text: impl Render) -> Markup {
    html! { a href=(href) { (text) } }
}

pub fn code(text: impl ToString) -> Markup {
    html! { code { (text.to_string()) } }
}

pub fn faint(text: impl Render) -> Markup {
    html! { span.faint { (text) } }
}

/// A name, over a line about it.
pub fn titled(name: impl Render, detail: impl Render) -> Markup {
    html! { div.name { (name) } div.faint.detail { (detail) } }
}

pub fn maybe<T>(value: Option<T>, render: impl FnOnce(T) -> Markup) -> Markup {
    value.map(render).unwrap_or_default()
}

pub fn copyable(text: &str) -> Markup {
    html! { div.copyable { code { (text) } button type="button" data-copies { "Copy" } } }
}

/// For somebody else to open. The browser puts its own address before the path.
pub fn own_url(path: &str) -> Markup {
    html! { div.copyable { code data-origin { (path) } button type="button" data-copies { "Copy" } } }
}

/// An application's comma-separated URLs. Only the two schemes become links.
pub fn domains(urls: Option<&str>) -> Markup {
    html! {
        @for url in urls.unwrap_or_default().split(',').filter(|url| !url.is_empty()) {
            div { @match url.strip_prefix("https://").or(url.strip_prefix("http://")) {
                Some(name) => a href=(url) target="_blank" rel="noopener noreferrer" { (name) },
                None => (url),
            } }
        }
    }
}

pub fn events(events: &[Event]) -> Markup {
    html! {
        @if events.is_empty() { (empty("Nothing has happened yet", "What is done here will be listed.")) }
        ol.events { @for event in events { li {
            span { @match &event.deployment_uuid {
                Some(uuid) => (link(format!("/deployments/{uuid}"), &event.message)),
                // These say only who did it.
                None if event.message.starts_with("By ") => {
                    (text::words(event.kind.rsplit('.').next().unwrap_or_default()))
                    (faint(event.message.replacen("By", ", by", 1)))
                }
                None => (event.message),
            } }
            (text::when(&event.created_at))
        } } }
    }
}

/// How many items come before this page of a list.
pub fn skipped(cx: &Cx) -> usize {
    cx.query("page").parse::<usize>().unwrap_or(1).clamp(1, 1_000_000).saturating_sub(1) * PAGE_SIZE
}

/// A page past the end, as after its last item was deleted, is the last one.
fn skipped_of(cx: &Cx, total: usize) -> usize {
    skipped(cx).min(total.saturating_sub(1) / PAGE_SIZE * PAGE_SIZE)
}

pub fn paged<'a, T>(cx: &Cx, all: &'a [T]) -> impl Iterator<Item = &'a T> + use<'a, T> {
    all.iter().skip(skipped_of(cx, all.len())).take(PAGE_SIZE)
}

pub fn pager(cx: &Cx, total: usize) -> Markup {
    let skipped = skipped_of(cx, total);
    let page = skipped / PAGE_SIZE + 1;
    let to = |page: usize| cx.url_with("page", &page.to_string());
    html! {
        @if total > PAGE_SIZE || page > 1 {
            nav.spread.pager aria-label="Pages" {
                (faint(format!("{}–{} of {total}", total.min(skipped + 1), total.min(skipped + PAGE_SIZE))))
                div.buttons {
                    @if page > 1 { a.button href=(to(page - 1)) rel="prev" { "Previous" } }
                    @if skipped + PAGE_SIZE < total { a.button href=(to(page + 1)) rel="next" { "Next" } }
                }
            }
        }
    }
}

/// `log.js` fills it from the page's stream.
pub fn log(cx: &Cx, tail: Tail, tools: Markup, waiting: &str) -> Markup {
    cx.gathered.lock().tail = Some(tail);
    html! {
        section.card.log #log {
            header {
                input #log-search type="search" placeholder="Search the log" aria-label="Search the log";
                span.faint #log-count {}
                div.buttons {
                    (tools)
                    button #log-follow type="button" aria-pressed="true" { "Follow" }
                    button #log-save type="button" { "Download" }
                }
            }
            div.screen #log-screen tabindex="0" role="log" aria-live="off" aria-label="Log" {
                div #log-space { div #log-rows { p.waiting { (waiting) } } }
            }
        }
    }
}
