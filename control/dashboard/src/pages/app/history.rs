//! An application's deployments, and the releases that it can go back to.

use coolmesh_control::{
    api::Need,
    types::{Deployment, DeploymentPage, Release},
};
use maud::html;

use super::App;
use crate::{
    api::Result,
    context::Cx,
    pages::deployment,
    ui::{self, PAGE_SIZE, Page, Tone, badge, card, code, empty, link, maybe, text},
};

const MOST_RELEASES: usize = 5;

pub async fn page(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let (history, releases): (DeploymentPage, Vec<Release>) = tokio::try_join!(
        cx.get(format!(
            "/deployments/applications/{}?logs=false&take={PAGE_SIZE}&skip={}",
            app.it.uuid,
            ui::skipped(&cx)
        )),
        cx.get(format!("{}/releases?take=25", app.api())),
    )?;
    let row = |it: &Deployment| {
        let cause = it.error.as_ref().and_then(|cause| cause.lines().next());
        cells![
            ui::titled(
                link(format!("/deployments/{}", it.deployment_uuid), deployment::title(it)),
                cause.unwrap_or(&it.image)
            ),
            deployment::status(it),
            maybe(it.commit.as_deref(), deployment::commit),
            text::when(&it.created_at),
            maybe(deployment::took(it), |ms| html! { (text::duration(ms)) }),
        ]
    };
    let next = if app.may(&cx, Need::Deploy) {
        "Choose “Deploy” to make the first."
    } else {
        "A deployer can make the first."
    };
    let headings = ["Deployment", "Outcome", "Commit", "Queued", "Took"];
    let table =
        ui::table(&headings, history.deployments.iter().map(row), empty("It has never been deployed", next));
    let served = releases.iter().filter_map(|it| Some((it, it.served_at.as_ref()?))).take(MOST_RELEASES);
    let release = |(it, served_at): (&Release, &String)| {
        cells![
            html! { b { "v" (it.number) } @if it.serving { " " (badge(Tone::Good, "Serving")) } },
            it.commit.as_deref().map_or_else(|| code(&it.image), deployment::commit),
            text::when(served_at),
            cx.button(deployment::rollback(&cx, &app, it.number, "Roll back to this", !it.serving)),
        ]
    };
    let releases = ui::table(&["Release", "Runs", "First served", ""], served.map(release), html! {});
    Ok(app.frame(&cx).body(html! {
        (cx.live("releases", html! { @if !releases.0.is_empty() { (card("Releases", html! {}, releases)) } }))
        (card("History", html! {}, cx.live("history", html! { (table) (ui::pager(&cx, history.count as usize)) })))
    }))
}
