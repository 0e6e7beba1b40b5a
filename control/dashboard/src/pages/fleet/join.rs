//! Adding a server: one line to copy, and then its progress.

use coolmesh_control::{
    api::Need,
    types::{Server, ServerAdded},
};
use maud::{Markup, html};
use serde_json::json;

use super::{cluster_choice, clusters};
use crate::{
    api::{Result, encode},
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Section, Tone, card, empty, notice, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let (own, _, chosen) = clusters(&cx).await?;
    let page = Page::new(Section::Fleet, "Add a server").crumb("/fleet", "Fleet");
    let added: Option<ServerAdded> = cx.outcome("add");
    let uuid = added.as_ref().map_or_else(|| encode(cx.query("server")), |it| it.uuid.to_string());
    if uuid.is_empty() {
        let form = Form::post("add", "Show the line to run", "/servers")
            .text("Any Linux machine will do. It dials out, so it may be behind NAT.")
            .fields([
                Field::text("name", "Name").hint("Leave it empty for the machine’s own."),
                Field::text("region", "Region")
                    .example("default")
                    .hint("Traffic prefers replicas in its own region."),
            ])
            .fixed(json!({"cluster_uuid": own.get(chosen).map(|it| &it.uuid)}))
            .showing_answer()
            .offered(cx.may(Need::Manage));
        let form = cx.inline(form);
        let content = if cx.may(Need::Manage) {
            form
        } else {
            empty("You may not add servers", "That takes the role admin.")
        };
        return Ok(page.actions(cluster_choice(&cx, &own, chosen)).body(ui::panel("The server", content)));
    }
    let server: Server = cx.get(format!("/servers/{uuid}")).await?;
    cx.gathered.lock().live_query = Some(format!("server={uuid}"));
    Ok(page.body(html! {
        @if let Some(added) = added {
            (ui::panel("Run this on the server", html! {
                @if let Some(line) = &added.install_command {
                    p { "As root, on Debian or Ubuntu:" }
                    (ui::copyable(line.expose()))
                    p { "Or, if it has coold already:" }
                }
                (ui::copyable(&format!("sudo coold join {}", added.join_token.expose())))
                p.hint { "It works once, is shown only now, and expires " (text::when(&added.expires_at)) "." }
            }))
        }
        (cx.live("progress", progress(&server)))
    }))
}

fn progress(server: &Server) -> Markup {
    let steps = [
        (server.joined, "It enrols", "It gets a certificate and a subnet."),
        (server.connected, "It connects", "Its agent dials the control plane."),
        (server.settings.is_usable, "It joins the mesh", "It can then take replicas."),
    ];
    let next = steps.iter().position(|step| !step.0);
    let list = html! {
        ol.steps { @for (index, (is_done, title, detail)) in steps.into_iter().enumerate() {
            li.done[is_done].waiting[next == Some(index)] { div { h3 { (title) } p { (detail) } } }
        } }
    };
    html! {
        @if next.is_none() {
            (notice(Tone::Good, html! { div.spread {
                b { (server.name) " is ready for apps." }
                div.buttons { a.button href="/fleet" { "See the fleet" } a.button.primary href="/" { "Continue" } }
            } }))
        }
        (card(if next.is_some() { "Waiting for the server" } else { "Progress" }, html! {}, list))
    }
}
