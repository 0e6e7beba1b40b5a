//! What runs, where, and how hard it works.

use coolmesh_control::{
    api::Need,
    types::{Deployment, DeploymentPage, Event, Replica, State, Usage},
};
use coolmesh_schema::facts::Health;
use maud::{Markup, html};
use serde_json::json;

use super::{App, Keeper, database};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    pages::deployment,
    ui::{
        self, Page, Tone, badge, card,
        chart::{Measure, chart},
        code, empty, link, maybe, notice, text,
    },
};

pub async fn page(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let (history, events, usage): (DeploymentPage, Vec<Event>, Option<Vec<Usage>>) = tokio::try_join!(
        cx.get(format!("/deployments/applications/{}?take=1&logs=false", app.it.uuid)),
        cx.get(format!("{}/events?take=8", app.api())),
        cx.get_slow(format!("{}/usage", app.api())),
    )?;
    let facts = ui::facts([
        ("Source", code(&app.it.image)),
        (
            "Release",
            maybe(app.it.release, |number| link(format!("{}/deployments", app.url()), format!("v{number}"))),
        ),
        ("Domains", ui::domains(app.it.fqdn.as_deref())),
        (
            "Inside the mesh",
            html! { @if !app.it.ports_exposes.is_empty() {
                (code(format!("{}.{}.coolify.internal", app.it.service, app.it.namespace))) " on " (app.it.ports_exposes)
            } },
        ),
    ]);
    let charts = [Measure::Cpu, Measure::Memory].map(|measure| chart(measure, usage.as_deref(), None));
    Ok(app.frame(&cx).body(html! {
        (cx.live("latest", maybe(history.deployments.first(), latest)))
        section.card { (cx.live("facts", facts)) }
        @if let Keeper::Database(it) = &app.keeper { (database::connection(&cx, &app, it)) }
        (cx.live("charts", html! { @if app.is_running() { div.cards { @for chart in charts { (chart) } } } }))
        (card("Replicas", cx.dialog(scaling(&cx, &app)), cx.live("replicas", replicas(&cx, &app))))
        (card("Activity", html! {}, cx.live("events", ui::events(&events))))
    }))
}

fn latest(it: &Deployment) -> Markup {
    let more = link(format!("/deployments/{}", it.deployment_uuid), "See the deployment");
    match (&it.error, it.state) {
        (Some(cause), State::Failed) => notice(
            Tone::Bad,
            html! {
                b { "The last deployment failed. " } (text::sentence(cause.lines().next().unwrap_or_default())) " " (more)
            },
        ),
        (_, state) if !state.is_final() => notice(
            Tone::Busy,
            html! {
                b { (deployment::title(it)) ": " } (deployment::step_name(state)) ". " (more)
            },
        ),
        _ => html! {},
    }
}

fn scaling(cx: &Cx, app: &App) -> Form {
    let regions = Field::pairs("replicas_by_region", "Or by region")
        .example("eu=2\nus=1")
        .hint("This goes before the number above.");
    Form::post("scale", "Scale", format!("{}/scale", app.api()))
        .fields([Field::text("replicas", "Replicas").required(), regions])
        .values(&app.values())
        .reshaped(|body| {
            if body.contains_key("replicas_by_region") {
                body.remove("replicas");
            }
            Ok(())
        })
        .offered(app.is_own() && app.may(cx, Need::Deploy))
}

fn replicas(cx: &Cx, app: &App) -> Markup {
    let mut all = Vec::from_iter(&app.it.replica_status);
    all.sort_by_key(|it| (&it.region, &it.server_name, &it.container));
    let row = |it: &&Replica| {
        let server = html! { @if cx.may(Need::View) { (link(format!("/servers/{}", it.server_uuid), &it.server_name)) } @else { (it.server_name) } };
        cells![
            ui::titled(server, maybe(it.region.as_ref(), |region| html! { (region) })),
            state(it),
            code(&it.container),
            maybe(it.address, code),
            it.restarts,
            html! { @if it.state == "running" && app.may(cx, Need::TERMINAL) {
                a.button href={ (app.url()) "/terminal?replica=" (it.container) } { "Terminal" }
            } },
        ]
    };
    let next = if app.may(cx, Need::Deploy) {
        "Deploy it, with the button above."
    } else {
        "A deployer can start it."
    };
    let headings = ["Server", "State", "Container", "Address", "Restarts", ""];
    html! { (ui::table(&headings, ui::paged(cx, &all).map(row), empty("Nothing runs", next))) (ui::pager(cx, all.len())) }
}

fn state(replica: &Replica) -> Markup {
    match (&*replica.state, replica.health) {
        ("running", Some(Health::Healthy)) => badge(Tone::Good, "Healthy"),
        ("running", Some(Health::Unchecked)) => badge(Tone::Good, "Running"),
        ("running", Some(Health::Starting)) => badge(Tone::Busy, "Starting"),
        ("running", health) => badge(Tone::Warn, text::words(json!(health).as_str().unwrap_or("unknown"))),
        ("unknown", _) => badge(Tone::Bad, "Server is down"),
        ("backing_off", _) => badge(Tone::Bad, "Crash loop"),
        (other, _) => badge(Tone::Bad, text::words(other)),
    }
}
