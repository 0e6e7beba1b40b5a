//! A compose stack's pages. Each of its services has an application's.

use axum::http::Method;
use coolmesh_control::{
    api::Need,
    types::{Application, Event, Revision, Service, StackChanged},
};
use maud::{Markup, html};
use serde_json::json;

use super::{
    environment::Home,
    variables::{self, Owner},
};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Tone, badge, card, empty, link, notice, text},
};

struct Stack {
    it: Service,
    /// Its page and its place in the API alike.
    path: String,
    home: Home,
}

impl Stack {
    async fn of(cx: &Cx) -> Result<Self> {
        let path = format!("/services/{}", cx.param("service"));
        let it: Service = cx.get(format!("{path}?reveal=false")).await?;
        Ok(Self { home: Home::find(cx, it.stack.environment_uuid.as_str()).await?, it, path })
    }

    fn may(&self, cx: &Cx, need: Need) -> bool {
        cx.may_in(need, &self.home.environment)
    }

    fn frame(&self, cx: &Cx) -> Page {
        let (stack, path, may) = (&self.it.stack, &self.path, self.may(cx, Need::Deploy));
        let is_running = stack.applications.iter().any(|app| !app.replica_status.is_empty());
        let stop = Form::post("stop", "Stop", format!("{path}/stop"))
            .title(format!("Stop {}", stack.name))
            .danger("Every service stops, and answers no request until the stack is deployed again. Its volumes stay.");
        let controls = html! {
            (cx.dialog(stop.then(path).offered(may && is_running)))
            (cx.button(Form::post("restart", "Restart", format!("{path}/restart")).then(path).offered(may && is_running)))
            (cx.button(Form::post("deploy", "Deploy", format!("{path}/start")).then(path).primary().offered(may)))
        };
        self.home
            .page(&stack.name)
            .status(cx.live("health", ui::health_badge(&stack.status, is_running)))
            .subtitle(stack.description.clone().unwrap_or_default())
            .actions(cx.live("controls", controls))
            .tabs(
                path,
                [(true, "", "Services"), (true, "/variables", "Variables"), (true, "/settings", "Settings")],
            )
    }
}

pub async fn page(cx: Cx) -> Result<Page> {
    let stack = Stack::of(&cx).await?;
    let (revisions, events): (Vec<Revision>, Vec<Event>) = tokio::try_join!(
        cx.get(format!("{}/revisions?take=10", stack.path)),
        cx.get(format!("{}/events?take=8", stack.path)),
    )?;
    let service = |it: &Application| {
        cells![
            ui::titled(link(format!("/apps/{}", it.uuid), it.service.as_str()), &it.image),
            ui::health_badge(&it.status, !it.replica_status.is_empty()),
            format!("{} of {}", it.replica_status.iter().filter(|it| it.serving).count(), it.replicas),
            ui::domains(it.fqdn.as_deref()),
            html! { a.button href={ "/apps/" (it.uuid) "/logs" } { "Logs" } },
        ]
    };
    let none = empty("It has not been deployed", "Fill in the variables that it needs, and choose “Deploy”.");
    let services = ui::table(
        &["Service", "Health", "Replicas", "Domains", ""],
        stack.it.stack.applications.iter().map(service),
        none,
    );
    let revision = |it: &Revision| {
        let back = Form::post(
            format!("rollback-{}", it.number),
            "Roll back to this",
            format!("{}/rollback", stack.path),
        )
        .fixed(json!({"revision": it.number}))
        .then(&stack.path)
        .offered(it.has_served && !it.is_current && stack.may(&cx, Need::Deploy));
        let number = html! { b { "r" (it.number) } @if it.is_current { " " (badge(Tone::Good, "Current")) } };
        cells![number, text::some_of(&it.services), text::when(&it.created_at), cx.button(back)]
    };
    let revisions =
        ui::table(&["Revision", "Services", "Made", ""], revisions.iter().map(revision), html! {});
    Ok(stack.frame(&cx).body(html! {
        section.card { (cx.live("services", services)) }
        (cx.live("revisions", html! { @if !revisions.0.is_empty() { (card("Revisions", html! {}, revisions)) } }))
        (card("Activity", html! {}, cx.live("events", ui::events(&events))))
    }))
}

pub async fn variables(cx: Cx) -> Result<Page> {
    let stack = Stack::of(&cx).await?;
    let (may_change, may_reveal) = (stack.may(&cx, Need::Configure), stack.may(&cx, Need::REVEAL));
    let owner = Owner { scope: None, ..Owner::shared(stack.path.clone(), "", may_change, may_reveal) };
    Ok(stack.frame(&cx).body(variables::section(&cx, owner).await?))
}

pub async fn settings(cx: Cx) -> Result<Page> {
    let stack = Stack::of(&cx).await?;
    let (path, may) = (&stack.path, stack.may(&cx, Need::Configure));
    let general = Form::patch("general", "Save", path)
        .fields([Field::text("name", "Name").required(), Field::text("description", "Description")])
        .values(&stack.it)
        .offered(may);
    let loss = "Its containers, domains, history and variables are deleted for good, generated passwords among them.";
    let delete = Form::delete("delete", "Delete stack", path, loss)
        .fields([Field::check("delete_volumes", "Also delete its volumes, and all the data in them")])
        .confirmed_by(&stack.it.stack.name)
        .offered(may)
        .then(stack.home.url());
    Ok(stack.frame(&cx).body(html! {
        (ui::panel("General", cx.inline(general)))
        (compose_file(&cx, &stack))
        (ui::danger_zone([("Deleting a stack cannot be undone.", cx.dialog(delete))]))
    }))
}

fn compose_file(cx: &Cx, stack: &Stack) -> Markup {
    let shown = cx.outcome::<Service>("reveal").and_then(|it| it.docker_compose_raw);
    let reveal = Form::new(Method::GET, "reveal", "Show the file", &stack.path)
        .showing_answer()
        .offered(shown.is_none() && stack.may(cx, Need::REVEAL));
    let may = stack.may(cx, Need::COMMANDS);
    let file = Field::area("docker_compose_raw", "Compose file").value(shown.as_ref().map(|it| it.expose()));
    let form = Form::patch("compose", "Save", &stack.path)
        .text("The file may hold secrets, so it is shown only when you ask. What you save here replaces it.")
        .fields([file.required().always(), Field::deploying("Deploy after saving")])
        .showing_answer()
        .offered(may);
    let saved = cx.outcome::<StackChanged>("compose").map(|it| {
        let content = html! {
            b { (it.message) }
            @if !it.missing.is_empty() { p { "It needs these variables before it can be deployed: " (it.missing.join(", ")) } }
            @for note in &it.notes { p { (note) } }
        };
        notice(if it.missing.is_empty() { Tone::Good } else { Tone::Warn }, content)
    });
    card(
        "Compose file",
        cx.button(reveal),
        html! { div.padded { (saved.unwrap_or_default()) (cx.inline(form)) } },
    )
}
