//! What a database has that other applications lack.

use axum::http::Method;
use coolmesh_control::{api::Need, types::Database};
use maud::{Markup, html};

use super::{App, settings};
use crate::{
    api::{Refusal, Result, Stop},
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, card, faint, link, maybe, text},
};

/// Its pages are those of its application.
pub async fn find(cx: Cx) -> Result<Page> {
    let database: Database = cx.get(format!("/databases/{}?reveal=false", cx.param("database"))).await?;
    let app = database.stack.applications.first().ok_or_else(|| Refusal::missing("Database"))?;
    Err(Stop::Redirect(format!("/apps/{}", app.uuid)))
}

pub fn connection(cx: &Cx, app: &App, database: &Database) -> Markup {
    let url = cx.outcome::<Database>("reveal").and_then(|it| it.internal_db_url);
    let reveal = Form::new(Method::GET, "reveal", "Reveal the URL", app.holder_api())
        .showing_answer()
        .offered(url.is_none() && app.may(cx, Need::REVEAL));
    let linked = match &database.links[..] {
        [] => {
            html! { (faint("None. ")) (link(format!("{}/connections", app.home.url()), "Link an application")) }
        }
        names => html! { (text::some_of(names)) },
    };
    let facts = ui::facts([
        ("Engine", html! { (database.database_type) }),
        ("Linked applications", linked),
        ("Public port", maybe(database.public_port, ui::code)),
    ]);
    let url = maybe(url, |url| html! { div.padded { (ui::copyable(url.expose())) } });
    card("Connection", cx.button(reveal), html! { (facts) (url) })
}

pub fn settings(cx: &Cx, app: &App, database: &Database) -> Markup {
    let may = app.may(cx, Need::Configure);
    let form = Form::patch("general", "Save", app.holder_api())
        .fields([Field::text("name", "Name").required(), Field::text("description", "Description")])
        .fields([Field::text("image", "Image")
            .hint("Another major version may not read its files. Back it up first.")])
        .fields(settings::limits())
        .fields([Field::check("is_public", "Open it to everyone, on a port of its server").extra()])
        .fields([Field::text("public_port", "That port").extra()])
        .values(database)
        .fields([Field::deploying("Deploy after saving, which restarts it")])
        .offered(may)
        .says("Saved. It takes effect at the next deployment.");
    let loss = "Its container, its credentials and its backup schedules are deleted for good. Backups that were made stay.";
    let delete = Form::delete("delete", "Delete database", app.holder_api(), loss)
        .fields([Field::check("delete_volumes", "Also delete its volume, and all of its data")])
        .confirmed_by(&database.stack.name)
        .offered(may)
        .then(app.home.url());
    html! {
        (ui::panel("General", cx.inline(form)))
        (ui::danger_zone([("A database can be deleted once nothing is linked to it.", cx.dialog(delete))]))
    }
}
