//! Commands that run on a schedule, and how they went.

use coolmesh_control::{
    api::Need,
    types::{Execution, ScheduledTask},
};
use maud::{Markup, html};
use serde_json::json;

use super::App;
use crate::{
    api::Result,
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Tone, badge, card, code, empty, link, maybe, text},
};

pub fn frequency() -> Field {
    Field::text("frequency", "When").hint("hourly, daily, weekly, monthly, or a cron expression.").required()
}

fn fields() -> [Field; 5] {
    [
        Field::text("name", "Name").required(),
        Field::area("command", "Command")
            .hint("A shell runs it in a container of the application.")
            .required(),
        frequency(),
        Field::text("timezone", "Time zone"),
        Field::text("timeout", "Time limit, in seconds").extra(),
    ]
}

pub async fn page(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let (path, may) = (format!("{}/scheduled-tasks", app.api()), app.may(&cx, Need::COMMANDS));
    let tasks: Vec<ScheduledTask> = cx.get(&path).await?;
    let new = Form::post("new", "New schedule", &path)
        .fields(fields())
        .values(&json!({"frequency": "daily", "timezone": "UTC"}))
        .says("Scheduled.")
        .offered(may);
    let next = if may {
        "Choose “New schedule” to run a command at set times."
    } else {
        "Those that your team adds will be listed here."
    };
    let rows = tasks.iter().map(|task| row(&cx, &path, task, may));
    let table = ui::table(&["Name", "When", "Next", ""], rows, empty("No schedules", next));
    let chosen = tasks.iter().find(|task| task.uuid.as_str() == cx.query("task")).or(tasks.first());
    let runs = match chosen {
        Some(task) => runs(task, &cx.get::<Vec<_>>(format!("{path}/{}/executions", task.uuid)).await?),
        None => html! {},
    };
    Ok(app.frame(&cx).body(html! {
        (card("Schedules", cx.dialog(new), cx.live("schedules", table)))
        (cx.live("runs", runs))
    }))
}

fn row(cx: &Cx, path: &str, task: &ScheduledTask, may: bool) -> Vec<Markup> {
    let (uuid, own) = (&task.uuid, cx.url_with("task", task.uuid.as_str()));
    let path = format!("{path}/{uuid}");
    let run = Form::post(format!("run-{uuid}"), "Run now", format!("{path}/execute")).then(&own);
    let edit = Form::patch(format!("edit-{uuid}"), "Edit", &path)
        .fields(fields())
        .fields([Field::check("enabled", "Enabled")])
        .values(task);
    let delete = Form::delete(
        format!("delete-{uuid}"),
        "Delete",
        &path,
        "It runs no more, and the record of its runs is lost.",
    )
    .title(format!("Delete {}", task.name));
    cells![
        ui::titled(link(own, &task.name), &task.command),
        ui::titled(code(&task.frequency), &task.timezone),
        if task.enabled {
            maybe(task.next_run_at.as_deref(), text::when)
        } else {
            badge(Tone::Quiet, "Paused")
        },
        html! { (cx.button(run.offered(may))) (cx.dialog(edit.offered(may))) (cx.dialog(delete.offered(may))) },
    ]
}

fn runs(task: &ScheduledTask, runs: &[Execution]) -> Markup {
    let row = |it: &Execution| {
        cells![
            text::when(&it.started_at),
            ui::run_badge(it.status),
            it.duration.map(|seconds| text::duration((seconds * 1000.0) as u64)).unwrap_or_default(),
            html! { @if !it.message.is_empty() { pre tabindex="0" { (it.message) } } },
        ]
    };
    let none = empty("It has not run yet", "Wait for its time, or choose “Run now”.");
    card(
        &format!("Runs of {}", task.name),
        html! {},
        ui::table(&["Started", "Outcome", "Took", "Output"], runs.iter().map(row), none),
    )
}
