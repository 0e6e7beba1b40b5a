//! Scheduled tasks. Each is a command, so it takes the right to deploy.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    Created, applications,
    caller::{Deployer, Reader},
    created,
    fields::{Fields, required},
    id, message,
    types::{Execution, Message, ScheduledTask, TeamId},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    model::{Frequency, Zone},
    schedule,
    serve::Context,
    store::{Application, Run, Schedule, Task, Tx},
};

const DEFAULT_TIMEOUT_SECS: u32 = 300;
const MAX_TIMEOUT_SECS: u32 = 24 * 3600;

type Ids = (String, String);

pub async fn list(
    State(context): State<Context>,
    caller: Reader,
    Path(app): Path<String>,
) -> Result<Json<Vec<ScheduledTask>>> {
    let mut tx = context.store.read().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    Ok(Json(tx.schedules(&app).await?.into_iter().map(Into::into).collect()))
}

pub async fn create(
    State(context): State<Context>,
    caller: Deployer,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Created<ScheduledTask>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    let schedule = tx.save_schedule(&app, None, &task(fields, None)?).await?;
    tx.commit().await?;
    created(schedule.into())
}

pub async fn update(
    State(context): State<Context>,
    caller: Deployer,
    Path(ids): Path<Ids>,
    fields: Fields,
) -> Result<Json<ScheduledTask>> {
    let mut tx = context.store.write().await?;
    let (app, schedule) = find(&mut tx, caller.team, ids).await?;
    let schedule = tx.save_schedule(&app, Some(schedule.uuid), &task(fields, Some(&schedule.task))?).await?;
    tx.commit().await?;
    Ok(Json(schedule.into()))
}

pub async fn delete(
    State(context): State<Context>,
    caller: Deployer,
    Path(ids): Path<Ids>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let (app, schedule) = find(&mut tx, caller.team, ids).await?;
    tx.delete_schedule(&app, &schedule).await?;
    tx.commit().await?;
    Ok(message("Scheduled task deleted."))
}

pub async fn execute(
    State(context): State<Context>,
    caller: Deployer,
    Path(ids): Path<Ids>,
) -> Result<Json<Execution>> {
    let mut tx = context.store.write().await?;
    let (_, schedule) = find(&mut tx, caller.team, ids).await?;
    let run = schedule::begin(&context, &mut tx, &schedule).await?;
    tx.commit().await?;
    Ok(Json(run.into()))
}

pub async fn executions(
    State(context): State<Context>,
    caller: Reader,
    Path(ids): Path<Ids>,
    fields: Fields,
) -> Result<Json<Vec<Execution>>> {
    let mut tx = context.store.read().await?;
    let (_, schedule) = find(&mut tx, caller.team, ids).await?;
    let (skip, take) = fields.page(20)?;
    Ok(Json(tx.runs(&schedule, skip, take).await?.into_iter().map(Into::into).collect()))
}

async fn find(tx: &mut Tx, team: TeamId, (app, task): Ids) -> Result<(Application, Schedule)> {
    let app = applications::find(tx, team, &app).await?;
    let schedule = tx.schedule(&app, &id(&task, "Scheduled task")?).await?;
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
