//! Scheduled tasks. Each is a command, so it takes that permission.

use axum::Json;

use super::{
    applications::about,
    fields::{Fields, required},
    gate::{Call, Created, List, Rows},
    message,
    types::{Execution, Message, ScheduledTask},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    model::{Frequency, Zone},
    schedule,
    store::{Application, Run, Schedule, Task},
};

const DEFAULT_TIMEOUT_SECS: u32 = 300;
const MAX_TIMEOUT_SECS: u32 = 24 * 3600;

pub const FIELDS: &str = "name command frequency timezone timeout:integer enabled:boolean";

pub async fn list(call: Call, fields: Fields) -> Result<List<ScheduledTask>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    fields.slice(rows.schedules(&app).await?.into_iter().map(Into::into))
}

pub async fn create(call: Call, fields: Fields) -> Result<Created<ScheduledTask>> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    let schedule = change.save_schedule(&app, None, &task(fields, None)?).await?;
    change.commit(about(&app).made(&schedule.task).noting("task_uuid", &schedule.uuid)).await?;
    Ok(Created(schedule.into()))
}

pub async fn update(call: Call, fields: Fields) -> Result<Json<ScheduledTask>> {
    let mut change = call.write().await?;
    let (app, schedule) = find(&mut change).await?;
    let before = schedule.task;
    let schedule = change.save_schedule(&app, Some(schedule.uuid), &task(fields, Some(&before))?).await?;
    change.commit(about(&app).changed(&before, &schedule.task).noting("task_uuid", &schedule.uuid)).await?;
    Ok(Json(schedule.into()))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let (app, schedule) = find(&mut change).await?;
    change.delete_schedule(&app, &schedule).await?;
    change.commit(about(&app).changed(&schedule.task, &()).noting("task_uuid", &schedule.uuid)).await?;
    Ok(message("Scheduled task deleted."))
}

pub async fn execute(call: Call, _: Fields) -> Result<Json<Execution>> {
    let mut change = call.write().await?;
    let (app, schedule) = find(&mut change).await?;
    let run = schedule::begin(call.fleet(), &mut change, &schedule).await?;
    change
        .commit(about(&app).noting("task_uuid", &schedule.uuid).noting("command", &schedule.task.command))
        .await?;
    Ok(Json(run.into()))
}

pub async fn executions(call: Call, fields: Fields) -> Result<List<Execution>> {
    let mut rows = call.read().await?;
    let (_, schedule) = find(&mut rows).await?;
    let (skip, take) = fields.page(20)?;
    Ok(rows.runs(&schedule, skip, take).await?.into_iter().map(Into::into).collect())
}

async fn find(rows: &mut Rows) -> Result<(Application, Schedule)> {
    let (app, uuid) = (rows.app().await?, rows.call().id("task", "Scheduled task")?);
    let schedule = rows.schedule(&app, &uuid).await?;
    Ok((app, schedule))
}

fn task(mut fields: Fields, current: Option<&Task>) -> Result<Task> {
    let name = fields.name().or(current.map(|it| it.name.clone()));
    let command = fields.parsed("command").or(current.map(|it| it.command.clone()));
    let frequency: Option<String> = fields.parsed("frequency").or(current.map(|it| it.frequency.clone()));
    let timezone =
        fields.parsed("timezone").or(current.map(|it| it.timezone.clone())).unwrap_or("UTC".into());
    let timeout_secs = fields.number("timeout", 1..=MAX_TIMEOUT_SECS).or(current.map(|it| it.timeout_secs));
    let is_enabled = fields.flag("enabled").unwrap_or(current.is_none_or(|it| it.is_enabled));
    fields.check("timezone", timezone.parse::<Zone>());
    fields.check("frequency", frequency.as_deref().map(str::parse::<Frequency>).transpose());
    fields.finish()?;
    let task = Task {
        name: required("name", name)?,
        command: required("command", command)?,
        frequency: required("frequency", frequency)?,
        timezone,
        timeout_secs: timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS),
        is_enabled,
    };
    task.next_at().map(|_| task).ok_or_else(|| Error::invalid("frequency", "that time never comes"))
}

impl From<Schedule> for ScheduledTask {
    fn from(Schedule { uuid, id, task, next_at, created_at, updated_at, .. }: Schedule) -> Self {
        Self {
            id,
            uuid,
            name: task.name,
            command: task.command.as_str().into(),
            frequency: task.frequency,
            timezone: task.timezone,
            timeout: task.timeout_secs,
            enabled: task.is_enabled,
            next_run_at: next_at.map(Timestamp::rfc3339),
            created_at: created_at.rfc3339(),
            updated_at: updated_at.rfc3339(),
        }
    }
}

impl From<Run> for Execution {
    fn from(Run { uuid, status, message, exit_code, created_at, finished_at, .. }: Run) -> Self {
        Self {
            uuid,
            status,
            message,
            exit_code,
            duration: finished_at.map(|end| (end.0 - created_at.0) as f64 / 1000.0),
            created_at: created_at.rfc3339(),
            started_at: created_at.rfc3339(),
            finished_at: finished_at.map(Timestamp::rfc3339),
        }
    }
}
