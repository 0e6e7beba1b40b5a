//! Where backups go, every backup, and the volumes that have outlived their applications.

use axum::http::Method;
use coolmesh_control::{
    api::Need,
    types::{Backup, Storage, StorageKey, Volume},
};
use maud::{Markup, html};

use super::frame;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    pages::backups,
    ui::{self, Page, card, empty, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let (storages, made, mut volumes): (Vec<Storage>, Vec<Backup>, Vec<Volume>) =
        tokio::try_join!(cx.get("/storages"), cx.get("/backups"), cx.get("/volumes"))?;
    let may = cx.may(Need::Manage);
    volumes.retain(|it| it.application_uuid.is_none() && it.service_uuid.is_none());
    let kinds = [("s3", "An S3 bucket"), ("folder", "A folder of the control plane")];
    let bucket = [
        Field::text("endpoint", "Endpoint").example("https://s3.example.com"),
        Field::text("bucket", "Bucket"),
        Field::text("access_key", "Access key"),
        Field::new_password("secret_key", "Secret key"),
        Field::text("region", "Region").extra(),
        Field::text("prefix", "Prefix").extra(),
    ];
    let new = Form::post("new", "Add a storage", "/storages")
        .fields([Field::text("name", "Name").required()])
        .fields([Field::select(
            "kind",
            "Kind",
            kinds.into_iter().take(1 + usize::from(cx.may(Need::Administrator))),
        )])
        .fields(bucket.map(|field| field.when("kind", "s3")))
        .fields([Field::text("folder", "Folder").example("/var/backups/coolmesh").when("kind", "folder")])
        .reshaped(|body| {
            body.remove("kind");
            Ok(())
        })
        .says("Added. Keep a copy of its key elsewhere.")
        .offered(may);
    let none = empty(
        "Backups have nowhere to go",
        "Add a storage, and then schedule backups on a database’s or an application’s Storage tab.",
    );
    let volume = |it: &Volume| {
        cells![
            backups::volume_name(it),
            it.server_name,
            text::when(&it.created_at),
            cx.dialog(backups::volume_deletion(it).offered(may))
        ]
    };
    let rights = backups::Rights { may_restore: cx.may(Need::Deploy), may_delete: cx.may(Need::Configure) };
    Ok(frame(&cx).body(html! {
        (backups::transfer(&cx).await?)
        (card("Backup storage", cx.dialog(new), ui::table(&["Storage", "Key", ""], storages.iter().map(|it| row(&cx, it)), none)))
        (cx.live("backups", html! { @if !made.is_empty() { (card("All backups", html! {}, backups::table(&cx, &made, rights))) } }))
        @if !volumes.is_empty() {
            (card("Volumes left by deleted resources", html! {}, ui::table(&["Volume", "Server", "Made", ""], volumes.iter().map(volume), html! {})))
        }
    }))
}

fn row(cx: &Cx, it: &Storage) -> Vec<Markup> {
    let (path, reveal, may) =
        (format!("/storages/{}", it.uuid), format!("reveal-{}", it.uuid), cx.may(Need::Manage));
    let key: Option<StorageKey> = cx.outcome(&reveal);
    let reveal = Form::new(Method::GET, reveal, "Reveal its key", format!("{path}/key"))
        .showing_answer()
        .offered(may && key.is_none());
    let loss = "Its key is lost, and with it the means to open its backups, unless you have a copy. The files themselves stay.";
    let delete = Form::delete(format!("delete-{}", it.uuid), "Delete", &path, loss)
        .title(format!("Delete {}", it.name))
        .fields([Field::check("force", "Even if it holds backups")])
        .confirmed_by(&it.name)
        .offered(may);
    cells![
        ui::titled(&it.name, &it.location),
        key.map_or(ui::faint("••••••••••"), |key| ui::copyable(key.key.expose())),
        html! { (cx.button(reveal)) (cx.dialog(delete)) },
    ]
}
