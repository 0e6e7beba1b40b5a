//! An application's volumes, and their backups.

use axum::http::Method;
use coolmesh_control::{
    api::Need,
    types::{Backup, BackupSchedule, Server, Storage, Volume},
};
use maud::{Markup, html};
use serde_json::json;

use super::{App, Keeper, settings};
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    pages::backups,
    ui::{self, Page, Tone, badge, card, code, empty, link, maybe, text},
};

pub async fn page(cx: Cx) -> Result<Page> {
    let (app, may_list) = (App::of(&cx).await?, cx.may(Need::View));
    let (mut volumes, schedules, mut made, storages): (
        Vec<Volume>,
        Vec<BackupSchedule>,
        Vec<Backup>,
        Vec<Storage>,
    ) = tokio::try_join!(
        cx.get("/volumes"),
        cx.get(format!("{}/backups", app.holder_api())),
        cx.get("/backups"),
        cx.get_if(may_list, "/storages"),
    )?;
    let mounts = Vec::from_iter(
        app.it.configuration["volumes"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it.as_str()?.split(':').next()),
    );
    volumes.retain(|it| {
        it.application_uuid.as_ref() == Some(&app.it.uuid)
            || it.service_uuid.is_some() && it.service_uuid == app.it.service_uuid
    });
    made.retain(|it| it.application_uuid.as_ref() == Some(&app.it.uuid));
    let servers: Vec<Server> = cx.get_if(may_list && !volumes.is_empty(), "/servers").await?;
    let is_database = matches!(app.keeper, Keeper::Database(_));
    let names = Vec::from_iter(
        volumes.iter().map(|it| &*it.name).filter(|name| !app.is_own() || mounts.contains(name)),
    );
    let can_back_up = is_database || !names.is_empty();
    let subject =
        (!is_database).then(|| Field::select("volume", "Volume", names.iter().map(|name| (name, name))));
    let new = Form::post("new-schedule", "Schedule backups", format!("{}/backups", app.holder_api()))
        .fields(subject)
        .fields([Field::select(
            "s3_storage_uuid",
            "Keep them in",
            storages.iter().map(|it| (&it.uuid, &it.name)),
        )])
        .fields(policy())
        .values(&json!({"frequency": "daily", "timezone": "UTC", "keep_count": 14}))
        .fields([Field::check("backup_now", "Make the first one now").value(true)])
        .offered(can_back_up && !storages.is_empty() && app.may(&cx, Need::Configure));
    let next = match (can_back_up, storages.is_empty()) {
        (false, _) => html! { "Once it has a volume, you can back that up here." },
        _ if !may_list => html! { "Storages are the whole team’s, so a member of it has to schedule them." },
        (_, true) => html! { "The team needs " (link("/team/storage", "a storage")) " for them first." },
        _ => html! { "Choose “Schedule backups”. Each is encrypted, and read back before it counts." },
    };
    let rows = schedules.iter().map(|it| schedule(&cx, &app, it));
    let planned =
        ui::table(&["Of", "When", "Next", "Kept", ""], rows, empty("No backups are scheduled", next));
    let rights = backups::Rights {
        may_restore: app.may(&cx, Need::Deploy),
        may_delete: app.may(&cx, Need::Configure),
    };
    Ok(app.frame(&cx).body(html! {
        (backups::transfer(&cx).await?)
        (card("Volumes", html! {}, cx.live("volumes", volume_table(&cx, &app, &volumes, &servers))))
        @if app.is_own() { (settings::section(&cx, &app, "Mounts", [settings::volumes()])) }
        (card("Backup schedules", cx.dialog(new), cx.live("schedules", planned)))
        (cx.live("backups", html! { @if !made.is_empty() { (card("Backups", html! {}, backups::table(&cx, &made, rights))) } }))
    }))
}

fn volume_table(cx: &Cx, app: &App, volumes: &[Volume], servers: &[Server]) -> Markup {
    let row = |it: &Volume| {
        let others = Vec::from_iter(
            servers.iter().filter(|server| server.settings.is_usable && server.uuid != it.server_uuid),
        );
        let shift = Form::post(format!("move-{}", it.uuid), "Move", format!("/volumes/{}/move", it.uuid))
            .title(format!("Move {}", it.name))
            .text("Stop the application first, and start it again once the data is in place.")
            .fields([Field::select("server_uuid", "To", others.iter().map(|it| (&it.uuid, &it.name)))])
            .then_to_made(format!("{}?transfer=", cx.visit.path))
            .offered(!others.is_empty() && app.may(cx, Need::Deploy));
        let delete = backups::volume_deletion(it).offered(app.is_own() && app.may(cx, Need::Configure));
        cells![
            backups::volume_name(it),
            it.server_name,
            text::when(&it.created_at),
            html! { (cx.dialog(shift)) (cx.dialog(delete)) }
        ]
    };
    let next = if app.is_own() {
        "Name one under Mounts and deploy: data in it outlives every container."
    } else {
        "If it has any, they are made when it is first deployed."
    };
    ui::table(&["Volume", "Server", "Made", ""], volumes.iter().map(row), empty("No volumes", next))
}

fn policy() -> [Field; 4] {
    [
        super::schedules::frequency(),
        Field::text("timezone", "Time zone"),
        Field::text("keep_count", "Keep this many").hint("0 is no limit."),
        Field::text("keep_days", "Keep for so many days").hint("0 is no limit."),
    ]
}

fn schedule(cx: &Cx, app: &App, it: &BackupSchedule) -> Vec<Markup> {
    let (path, uuid, may) =
        (format!("{}/backups/{}", app.holder_api(), it.uuid), &it.uuid, app.may(cx, Need::Configure));
    let now = Form::new(Method::PATCH, format!("now-{uuid}"), "Back up now", &path)
        .fixed(json!({"backup_now": true}))
        .says("A backup has begun.");
    let edit = Form::patch(format!("edit-{uuid}"), "Edit", &path)
        .fields(policy())
        .fields([Field::check("enabled", "Enabled")])
        .values(it);
    let delete = Form::delete(format!("delete-{uuid}"), "Delete", &path, "No more backups of this are made.")
        .title("Delete this schedule")
        .fields([Field::check("delete_s3", "Also delete every backup that it has made")]);
    let kept = [(it.keep_count, "backup"), (it.keep_days, "day")]
        .map(|(most, noun)| (most > 0).then(|| text::count(most as usize, noun)));
    let kept = Some(Vec::from_iter(kept.into_iter().flatten()).join(", ")).filter(|kept| !kept.is_empty());
    cells![
        html! { b { (text::capital(&it.subject)) } @if it.is_overdue { " " (badge(Tone::Bad, "Overdue")) } },
        ui::titled(code(&it.frequency), &it.timezone),
        if it.enabled { maybe(it.next_at.as_deref(), text::when) } else { badge(Tone::Quiet, "Paused") },
        kept.unwrap_or("All".into()),
        html! { (cx.button(now.offered(may))) (cx.dialog(edit.offered(may))) (cx.dialog(delete.offered(may))) },
    ]
}
