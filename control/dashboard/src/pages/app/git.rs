//! What a repository sets off: its webhook, the deliveries to that, and previews.

use axum::http::Method;
use coolmesh_control::{
    api::Need,
    types::{Application, Delivery, Outcome, Webhook},
};
use maud::{Markup, html};

use super::{App, settings};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Tone, badge, card, empty, link, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let (previews, deliveries): (Vec<Application>, Vec<Delivery>) = tokio::try_join!(
        cx.get(format!("{}/previews", app.api())),
        cx.get(format!("{}/webhook/deliveries", app.api())),
    )?;
    let fields = [
        Field::check("is_auto_deploy_enabled", "Deploy each push to its branch"),
        Field::check("is_preview_deployments_enabled", "Deploy a preview of each pull request"),
        Field::check(
            "is_pr_deployments_public_enabled",
            "Also of those from forks, which run strangers’ code",
        )
        .extra(),
        Field::text("preview_url_template", "Previews’ domain").extra(),
        Field::area("watch_paths", "Only when these paths change").example("src/**").extra(),
    ];
    let none = empty("No previews", "With previews turned on, each open pull request gets one.");
    let previews = ui::table(
        &["Pull request", "Health", "Domains", ""],
        previews.iter().map(|it| preview(&cx, &app, it)),
        none,
    );
    let none = empty("Nothing has been delivered", "Add the webhook to your repository, and push.");
    let deliveries =
        ui::table(&["Event", "Outcome", "Result", "Received"], deliveries.iter().map(delivery), none);
    Ok(app.frame(&cx).body(html! {
        (webhook(&cx, &app))
        (settings::section(&cx, &app, "On push", fields))
        (card("Previews", html! {}, cx.live("previews", previews)))
        (card("Webhook deliveries", html! {}, cx.live("deliveries", deliveries)))
    }))
}

fn webhook(cx: &Cx, app: &App) -> Markup {
    let (path, may) = (format!("{}/webhook", app.api()), app.may(cx, Need::Deploy));
    let shown: Option<Webhook> = cx.outcome("reveal").or_else(|| cx.outcome("rotate"));
    let reveal = Form::new(Method::GET, "reveal", "Show URL and secret", &path)
        .showing_answer()
        .offered(may && shown.is_none());
    let rotate = Form::post("rotate", "Replace the secret", format!("{path}/rotate"))
        .danger("The present secret stops working at once. Pushes deploy nothing until the forge has the new one.")
        .showing_answer()
        .offered(may);
    let body = html! {
        div.padded {
            p.lead { "Add it to the repository on GitHub, GitLab, Gitea or Bitbucket, for pushes and pull requests." }
            @if let Some(webhook) = shown { (webhook.url.as_deref().map_or_else(|| ui::own_url(&webhook.path), ui::copyable)) (ui::copyable(webhook.secret.expose())) }
        }
    };
    card("Webhook", html! { (cx.dialog(rotate)) (cx.button(reveal)) }, body)
}

fn preview(cx: &Cx, app: &App, it: &Application) -> Vec<Markup> {
    let number = it.pull_request_id.unwrap_or_default();
    let loss = "Its containers and its history go. The next push to the pull request makes it anew.";
    let delete =
        Form::delete(format!("delete-{number}"), "Delete", format!("{}/previews/{number}", app.api()), loss)
            .title(format!("Delete the preview of #{number}"))
            .offered(app.may(cx, Need::Configure));
    cells![
        link(format!("/apps/{}", it.uuid), format!("#{number}")),
        ui::health_badge(&it.status, !it.replica_status.is_empty()),
        ui::domains(it.fqdn.as_deref()),
        cx.dialog(delete),
    ]
}

fn delivery(it: &Delivery) -> Vec<Markup> {
    let tone = match it.outcome {
        Outcome::Accepted => Tone::Good,
        Outcome::Ignored | Outcome::Duplicate => Tone::Quiet,
        Outcome::Rejected | Outcome::Failed => Tone::Bad,
    };
    cells![
        ui::titled(&it.event, &it.forge),
        badge(tone, text::words(it.outcome.name())),
        it.deployment_uuid
            .as_ref()
            .map_or(html! { (it.message) }, |uuid| link(format!("/deployments/{uuid}"), &it.message)),
        text::when(&it.created_at),
    ]
}
