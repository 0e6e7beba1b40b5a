//! Backups and volumes, as an application and the team both list them.

use coolmesh_control::types::{Backup, RunStatus, Transfer, Volume};
use maud::{Markup, html};

use crate::{
    api::{Result, encode},
    context::Cx,
    form::Form,
    ui::{self, Tone, badge, maybe, notice, text},
};

#[derive(Clone, Copy)]
pub struct Rights {
    pub may_restore: bool,
    pub may_delete: bool,
}

/// The restore or the move that the page's query names.
pub async fn transfer(cx: &Cx) -> Result<Markup> {
    let uuid = encode(cx.query("transfer"));
    let transfer: Option<Transfer> = cx.get_if(!uuid.is_empty(), format!("/transfers/{uuid}")).await?;
    let tell = |it: Transfer| match it.status {
        RunStatus::Running => notice(Tone::Busy, "The data is being copied. You need not stay on this page."),
        RunStatus::Success => notice(Tone::Good, html! { b { "The data is in place. " } (it.message) }),
        _ => notice(Tone::Bad, html! { b { "The data was not copied. " } (text::sentence(&it.message)) }),
    };
    Ok(cx.live("transfer", maybe(transfer, tell)))
}

pub fn table(cx: &Cx, backups: &[Backup], rights: Rights) -> Markup {
    let row = |it: &Backup| {
        let (path, what) =
            (format!("/backups/{}", it.uuid), format!("{} of {}", it.subject, it.application_name));
        let restore = Form::post(format!("restore-{}", it.uuid), "Restore", format!("{path}/restore"))
            .title("Restore this backup")
            .danger(format!(
                "All that is in {what} now is replaced. Whatever was written after this backup is lost."
            ))
            .confirmed_by(&it.application_name)
            .then_to_made(format!("{}?transfer=", cx.visit.path))
            .offered(rights.may_restore && it.status == RunStatus::Success && it.application_uuid.is_some());
        let delete = Form::delete(
            format!("delete-{}", it.uuid),
            "Delete",
            &path,
            format!("This copy of {what} is deleted for good."),
        )
        .title("Delete this backup")
        .offered(rights.may_delete && it.status != RunStatus::Running);
        cells![
            ui::titled(
                text::capital(&what),
                if it.status == RunStatus::Failed { &it.message } else { &it.filename }
            ),
            ui::run_badge(it.status),
            text::when(&it.created_at),
            it.size.map(text::bytes).unwrap_or_default(),
            html! { (cx.dialog(restore)) (cx.dialog(delete)) },
        ]
    };
    let table =
        ui::table(&["Backup", "Outcome", "Made", "Size", ""], ui::paged(cx, backups).map(row), html! {});
    html! { (table) (ui::pager(cx, backups.len())) }
}

pub fn volume_name(volume: &Volume) -> Markup {
    let name =
        html! { (volume.name) @if volume.is_being_deleted { " " (badge(Tone::Busy, "Being deleted")) } };
    ui::titled(name, &volume.name_on_host)
}

pub fn volume_deletion(it: &Volume) -> Form {
    let loss =
        format!("All the data in it, on {}, is deleted for good. Nothing may be using it.", it.server_name);
    Form::delete(format!("delete-{}", it.uuid), "Delete", format!("/volumes/{}", it.uuid), loss)
        .title(format!("Delete the volume {}", it.name))
        .confirmed_by(&it.name)
}
