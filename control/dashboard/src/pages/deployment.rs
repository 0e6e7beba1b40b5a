//! One deployment: why it failed, its steps, its log, and what it changes.

use coolmesh_control::{
    api::Need,
    types::{Deployment, Kind, Report, State, Step},
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::app::{App, Keeper};
use crate::{
    api::Result,
    context::Cx,
    form::Form,
    tail::Tail,
    ui::{self, Page, Tone, badge, card, code, empty, maybe, notice, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let path = format!("/deployments/{}", cx.param("deployment"));
    let (it, report): (Deployment, Report) =
        tokio::try_join!(cx.get(format!("{path}?logs=false")), cx.get(format!("{path}/report")))?;
    let app = App::find(&cx, it.application_uuid.as_str()).await?;
    let subtitle = html! {
        (code(&it.image)) (maybe(it.commit.as_deref(), commit))
        span { @if it.is_webhook { "By webhook, " } @else { "Queued " } (text::when(&it.created_at)) }
        @if let Some(ms) = took(&it) { span { "Took " (text::duration(ms)) } }
        @if it.state == State::Running { (ui::domains(app.it.fqdn.as_deref())) }
    };
    let since = report.previous_release.map_or("Changes".into(), |number| format!("Changes since v{number}"));
    Ok(app
        .page(&title(&it))
        .crumb(format!("{}/deployments", app.url()), &app.it.name)
        .status(cx.live("status", status(&it)))
        .subtitle(cx.live("about", subtitle))
        .actions(cx.live("controls", controls(&cx, &app, &it, &report)))
        .body(html! {
            (cx.live("cause", cause(&app, &it)))
            div.cards {
                (card("Timeline", html! {}, cx.live("timeline", timeline(&it, &report.steps))))
                (cx.live("changes", card(&since, html! {}, changes(&report))))
            }
            (ui::log(&cx, Tail::Deployment(path), html! {}, "It waits for its turn."))
        }))
}

pub fn title(it: &Deployment) -> String {
    let verb = match it.kind {
        Kind::Deploy => "Deploy",
        Kind::Start => "Start",
        Kind::Restart => "Restart",
        Kind::Rollback => "Roll back to",
        Kind::Scale => "Scale",
        Kind::Stop => "Stop",
        Kind::Heal => "Heal",
    };
    format!("{verb} v{}", it.release)
}

pub fn step_name(state: State) -> &'static str {
    match state {
        State::Pending => "Queued",
        State::Building => "Building",
        State::Pulling => "Pulling the image",
        State::Creating => "Creating containers",
        State::Starting => "Starting",
        State::HealthWaiting => "Waiting for health",
        State::Cutover => "Moving traffic",
        State::Rollback => "Going back",
        State::Cleanup => "Cleaning up",
        State::Running | State::Stopped => "Succeeded",
        State::Failed => "Failed",
        State::Cancelled => "Cancelled",
    }
}

pub fn status(it: &Deployment) -> Markup {
    let tone = match it.state {
        State::Running | State::Stopped => Tone::Good,
        State::Failed => Tone::Bad,
        State::Cancelled => Tone::Quiet,
        _ => Tone::Busy,
    };
    badge(tone, step_name(it.state))
}

pub fn commit(id: &str) -> Markup {
    html! { code title=(id) { (id.get(..7).unwrap_or(id)) } }
}

/// In milliseconds, once it has ended.
pub fn took(it: &Deployment) -> Option<u64> {
    let (start, end) = (text::parse_time(&it.created_at)?, text::parse_time(it.finished_at.as_ref()?)?);
    (end - start).whole_milliseconds().try_into().ok()
}

/// A stack's services go back together, by its revisions.
pub fn rollback(cx: &Cx, app: &App, release: i64, label: &str, applies: bool) -> Form {
    let is_alone = matches!(app.keeper, Keeper::Itself | Keeper::Parent(_));
    Form::post(format!("rollback-{release}"), label, format!("{}/rollback", app.api()))
        .text(format!("Deploys v{release} again, with the image, settings and variables that it had. Volumes stay as they are."))
        .fixed(json!({"release": release}))
        .offered(applies && is_alone && app.may(cx, Need::Deploy))
}

fn controls(cx: &Cx, app: &App, it: &Deployment, report: &Report) -> Markup {
    let cancel = Form::post("cancel", "Cancel", format!("/deployments/{}/cancel", it.deployment_uuid))
        .danger("What it has started is removed, and the earlier release keeps serving.")
        .then(cx.url())
        .offered(it.state < State::Rollback && app.may(cx, Need::Deploy));
    let is_serving = app.it.release == Some(it.release);
    let target = if is_serving {
        report.previous_release.filter(|before| *before != it.release)
    } else {
        Some(it.release)
    };
    let back = maybe(target, |to| {
        cx.button(rollback(cx, app, to, &format!("Roll back to v{to}"), it.state == State::Running))
    });
    html! { (cx.button(cancel)) (back) a.button href=(app.url()) { "Overview" } }
}

fn cause(app: &App, it: &Deployment) -> Markup {
    let Some(error) = &it.error else { return html! {} };
    let (first, rest) = error.split_once('\n').unwrap_or((error, ""));
    let content = html! {
        h2 { (text::capital(first)) }
        @if !rest.trim().is_empty() { pre tabindex="0" { (rest) } }
        @match app.it.release {
            Some(number) if number != it.release => p { "Traffic goes to v" (number) "." },
            _ => {}
        }
    };
    notice(if it.state == State::Cancelled { Tone::Quiet } else { Tone::Bad }, content)
}

/// A row for each state, with a bar for each time that the rollout was in it.
fn timeline(it: &Deployment, steps: &[Step]) -> Markup {
    let whole = steps.last().map_or(1, |last| last.start_ms + last.duration_ms).max(1) as f64;
    let percent = |ms: u64| format!("{:.2}%", ms as f64 / whole * 100.0);
    let states = std::collections::BTreeSet::from_iter(steps.iter().map(|step| step.state));
    let is_work = |step: &&Step| step.state < State::Rollback;
    let failed = steps.iter().rfind(is_work).filter(|_| it.error.is_some()).map(|step| step.state);
    html! {
        ol.timeline { @for state in states {
            @let own = || steps.iter().filter(move |step| step.state == state);
            @let tone = if Some(state) == failed { Tone::Bad } else if state == it.state { Tone::Busy } else { Tone::Good };
            li.(tone.class()) {
                span.dotted { (step_name(state)) @if tone == Tone::Bad { span.unseen { " (it ended here)" } } }
                svg aria-hidden="true" { @for step in own() {
                    rect x=(percent(step.start_ms)) width=(percent(step.duration_ms.max(whole as u64 / 100))) height="100%" rx="2" {}
                } }
                span.faint { (text::duration(own().map(|step| step.duration_ms).sum())) }
            }
        } }
    }
}

fn changes(report: &Report) -> Markup {
    match report.previous_release {
        None => empty("The first release", "The next deployment will be compared with this one."),
        Some(_) if report.changes.is_empty() => {
            empty("Nothing differs", "The image, the settings and the variables are the same.")
        }
        Some(_) => difference(&report.changes),
    }
}

/// Each is `{"from", "to"}`, or a word on what was done. The audit log has the same.
pub fn difference<'a>(changes: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Markup {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    html! {
        dl.difference { @for (field, change) in changes {
            dt { (field) }
            dd { @match change.get("from").zip(change.get("to")) {
                Some((from, to)) => {
                    @if !from.is_null() { del { (plain(from)) } }
                    @if !to.is_null() { ins { (plain(to)) } }
                }
                None => span { (plain(change)) },
            } }
        } }
    }
}
