//! What is the whole installation's, for its administrators.

pub mod sso;

use coolmesh_control::types::{ControlNode, Reset, Settings, Team, TeamCreated, User};
use maud::{Markup, html};

use super::team::members::invited;
use crate::{
    api::{Result, encode},
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Section, Tone, badge, card, code, maybe, notice, tag, text},
};

pub fn frame() -> Page {
    let tabs = [
        (true, "", "Settings"),
        (true, "/users", "Users"),
        (true, "/teams", "Teams"),
        (true, "/sso", "Single sign-on"),
        (true, "/nodes", "Control nodes"),
        (true, "/billing", "Billing"),
        (true, "/audit", "Audit log"),
    ];
    Page::new(Section::Installation, "Installation").tabs("/installation", tabs)
}

pub async fn settings(cx: Cx) -> Result<Page> {
    let settings: Settings = cx.get("/installation/settings").await?;
    let form = |id| Form::patch(id, "Save", "/installation/settings");
    let general = form("general").fields([
        Field::text("public_url", "Public URL")
            .example("https://coolmesh.example.com")
            .hint("For links in mail, and for single sign-on."),
        Field::text("wildcard_domain", "Wildcard domain")
            .example("apps.example.com")
            .hint("Stacks get their generated domains under it."),
        Field::text("retention_days", "Days to keep events and the audit log"),
        Field::text("requests_per_minute", "Requests a minute, for each user"),
    ]);
    let mail = form("mail")
        .text(
            settings
                .smtp_host
                .as_ref()
                .map_or("No mail is sent: invitations are passed on by hand.".into(), |host| {
                    format!("Mail goes through {host}.")
                }),
        )
        .fields([
            Field::new_password("smtp_url", "SMTP URL")
                .example("smtps://user:password@mail.example.com")
                .hint("It is never shown."),
            Field::text("mail_from", "From"),
        ]);
    let network = form("network").fields([
        Field::lines("trusted_proxies", "Trusted proxies")
            .example("127.0.0.1")
            .hint("Their X-Forwarded-For says who is asking."),
        Field::lines("allowed_networks", "Private networks that users’ URLs may reach").example("10.0.0.0/8"),
    ]);
    let sections = [("General", general), ("Mail", mail), ("Network", network)];
    Ok(frame().body(
        html! { @for (title, form) in sections { (ui::panel(title, cx.inline(form.values(&settings)))) } },
    ))
}

pub async fn users(cx: Cx) -> Result<Page> {
    let users: Vec<User> = cx.get("/installation/users").await?;
    let reset =
        users.iter().find_map(|user| Some((user, cx.outcome::<Reset>(&format!("reset-{}", user.id))?)));
    let table = ui::table(
        &["User", "Standing", "Joined", ""],
        ui::paged(&cx, &users).map(|it| user(&cx, it)),
        html! {},
    );
    Ok(frame().body(html! {
        @if let Some((user, reset)) = reset {
            (notice(Tone::Good, html! {
                p { b { "Send this link to " (user.email) "." } " It works once, for an hour." }
                (ui::own_url(&format!("/reset#{}", reset.secret.expose())))
            }))
        }
        (card("Users", html! {}, html! { (table) (ui::pager(&cx, users.len())) }))
    }))
}

fn user(cx: &Cx, it: &User) -> Vec<Markup> {
    let path = format!("/installation/users/{}", it.id);
    let edit = Form::patch(format!("edit-{}", it.id), "Edit", &path)
        .title(format!("Edit {}", it.name))
        .fields([
            Field::check("is_administrator", "Administrator of the installation"),
            Field::check("is_disabled", "Disabled")
                .hint("Their sessions end, and their tokens stop working."),
        ])
        .values(it);
    let reset = Form::post(format!("reset-{}", it.id), "Reset password", format!("{path}/reset"))
        .text("You get a link to pass on, with which they choose a new one.")
        .fields([
            Field::check("remove_totp", "Also remove their second factor"),
            Field::check("unlink", "Also unlink their providers"),
        ])
        .showing_answer();
    let tags = [
        (it.is_administrator, "Administrator"),
        (it.is_disabled, "Disabled"),
        (it.two_factor_confirmed_at.is_some(), "Two factors"),
    ];
    cells![
        ui::titled(&it.name, &it.email),
        html! { @for (_, word) in tags.iter().filter(|it| it.0) { (tag(word)) " " } },
        text::when(&it.created_at),
        html! { (cx.dialog(reset)) (cx.dialog(edit)) },
    ]
}

pub async fn teams(cx: Cx) -> Result<Page> {
    let teams: Vec<Team> = cx.get("/installation/teams").await?;
    let new = Form::post("new", "New team", "/teams")
        .text("A team has its own projects, servers and secrets, which no other can see.")
        .fields([
            Field::text("name", "Name").required(),
            Field::text("owner", "Owner’s email").hint("Leave it empty to own it yourself."),
        ])
        .showing_answer()
        .primary();
    let invitation = cx.outcome::<TeamCreated>("new").and_then(|it| it.invitation);
    let row = |it: &Team| {
        cells![
            ui::titled(&it.name, it.description.as_deref().unwrap_or_default()),
            it.id,
            text::when(&it.created_at)
        ]
    };
    let table = ui::table(&["Team", "Id", "Made"], ui::paged(&cx, &teams).map(row), html! {});
    Ok(frame().body(html! {
        (maybe(invitation.as_ref(), invited))
        (card("Teams", cx.dialog(new), html! { (table) (ui::pager(&cx, teams.len())) }))
    }))
}

pub async fn nodes(cx: Cx) -> Result<Page> {
    let nodes: Vec<ControlNode> = cx.get("/control-nodes").await?;
    let row = |it: &ControlNode| {
        let address = encode(&it.address);
        let forget = Form::delete(
            format!("forget-{address}"),
            "Forget",
            format!("/control-nodes/{address}"),
            "Servers stop dialling it.",
        );
        let state = match (it.is_leader, it.is_alive) {
            (true, _) => badge(Tone::Good, "Leads"),
            (_, true) => badge(Tone::Quiet, "Stands by"),
            _ => badge(Tone::Bad, "Down"),
        };
        let name = html! { (code(&it.address)) @if it.is_self { " " (tag("Serves this page")) } };
        cells![name, state, it.version, cx.dialog(forget.offered(!it.is_alive))]
    };
    let table = ui::table(&["Node", "State", "Version", ""], nodes.iter().map(row), html! {});
    Ok(frame().body(card("Control nodes", html! {}, cx.live("nodes", table))))
}
