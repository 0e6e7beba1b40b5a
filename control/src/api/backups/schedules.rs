//! The schedules of an application's or a database's backups.

use axum::Json;

use super::{MAX_SECS, engine_of};
use crate::{
    api::{
        applications::about,
        fields::{Fields, set},
        gate::{Call, Change, Created, List, Rows},
        message,
        types::{BackupExecutions, BackupSchedule, BackupScheduleSaved, Message},
    },
    data::Place,
    error::{Error, Result},
    model::{Frequency, MountName, Policy, Subject, Zone},
    store::{self, Application, Storage},
};

pub const FIELDS: &str =
    "frequency timezone enabled:boolean timeout:integer backup_now:boolean s3_storage_uuid
    save_s3:boolean volume engine databases_to_backup keep_count:integer keep_days:integer
    database_backup_retention_amount_locally:integer database_backup_retention_days_locally:integer
    database_backup_retention_max_storage_locally:number database_backup_retention_amount_s3:integer
    database_backup_retention_days_s3:integer database_backup_retention_max_storage_s3:number";

/// The one that the path names.
pub async fn find(rows: &mut Rows) -> Result<(Application, store::BackupSchedule)> {
    let (app, uuid) = (rows.holder().await?, rows.call().id("schedule", "Backup schedule")?);
    rows.backup_schedule(&app, &uuid).await.map(|schedule| (app, schedule))
}

pub async fn list(call: Call, fields: Fields) -> Result<List<BackupSchedule>> {
    let mut rows = call.read().await?;
    let app = rows.holder().await?;
    fields.slice(rows.backup_schedules(&app).await?.iter().map(render))
}

pub async fn executions(call: Call, _: Fields) -> Result<Json<BackupExecutions>> {
    let mut rows = call.read().await?;
    let (_, schedule) = find(&mut rows).await?;
    Ok(Json(BackupExecutions {
        executions: rows.backups_of(&schedule).await?.into_iter().map(Into::into).collect(),
    }))
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<BackupScheduleSaved>> {
    let mut change = call.write().await?;
    let app = change.holder().await?;
    let storage = storage(&mut change, &mut fields, None).await?;
    let Some(subject) = subject(&mut change, &app, &mut fields).await? else {
        return Err(fields.lacking("volume", "give a volume, or the engine that it runs"));
    };
    save(change, (app, None), storage, Policy::new(subject), fields).await.map(Created)
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<BackupScheduleSaved>> {
    let mut change = call.write().await?;
    let (app, schedule) = find(&mut change).await?;
    let (storage, mut policy) =
        (storage(&mut change, &mut fields, Some(&schedule)).await?, schedule.policy.clone());
    if let Subject::Dump { database, .. } = &mut policy.subject {
        set(database, database_name(&mut fields));
    }
    save(change, (app, Some(schedule)), storage, policy, fields).await.map(Json)
}

pub async fn delete(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let ((app, schedule), with_backups) =
        (find(&mut change).await?, fields.flag("delete_s3").unwrap_or(false));
    fields.finish()?;
    change.delete_backup_schedule(&schedule, with_backups).await?;
    change
        .commit(about(&app).noting("backup_schedule", &schedule.uuid).noting_if(
            with_backups,
            "backups",
            "deleted",
        ))
        .await?;
    Ok(message("Backup schedule deleted."))
}

async fn save(
    mut change: Change,
    (app, before): (Application, Option<store::BackupSchedule>),
    storage: Storage,
    mut policy: Policy,
    mut fields: Fields,
) -> Result<BackupScheduleSaved> {
    let frequency = fields
        .parsed::<String>("frequency")
        .filter(|it| fields.check("frequency", it.parse::<Frequency>()).is_some());
    set(&mut policy.frequency, frequency);
    let zone = fields
        .parsed::<String>("timezone")
        .filter(|it| fields.check("timezone", it.parse::<Zone>()).is_some());
    set(&mut policy.timezone, zone);
    set(&mut policy.is_enabled, fields.flag("enabled"));
    set(&mut policy.timeout_secs, fields.number("timeout", 1..=MAX_SECS));
    read_retention(&mut fields, &mut policy, matches!(change.access(&storage)?.place, Place::Folder(_)));
    if policy.is_enabled && policy.next_after(crate::clock::Timestamp::now()).is_none() {
        fields.refuse("frequency", "no day is like that");
    }
    let is_due = fields.flag("backup_now").unwrap_or(false);
    fields.finish()?;
    let schedule = change.save_backup_schedule(&app, before.as_ref(), &storage, &policy).await?;
    let backup_uuid = if is_due { Some(change.begin_backup(&schedule).await?) } else { None };
    let about =
        about(&app).changed(&before.as_ref().map(render), &render(&schedule)).noting("backup", &backup_uuid);
    change.commit(about).await?;
    Ok(BackupScheduleSaved { message: "Backup schedule saved.".into(), uuid: schedule.uuid, backup_uuid })
}

/// Coolify has limits for a local copy and for one in S3. Here there is one copy, and the other's are idle.
fn read_retention(fields: &mut Fields, policy: &mut Policy, is_local: bool) {
    for (place, applies) in [("locally", is_local), ("s3", !is_local)] {
        let [count, days] = ["amount", "days"]
            .map(|it| fields.number(&format!("database_backup_retention_{it}_{place}"), 0..=100_000));
        let gigabytes = fields.take(
            &format!("database_backup_retention_max_storage_{place}"),
            "a number of gigabytes",
            |it| it.as_f64().filter(|it| *it >= 0.0),
        );
        if applies {
            set(&mut policy.keep_count, count);
            set(&mut policy.keep_days, days);
            set(&mut policy.keep_bytes, gigabytes.map(|it| (it.min(1e6) * f64::from(1 << 30)) as u64));
        }
    }
    set(&mut policy.keep_count, fields.number("keep_count", 0..=100_000));
    set(&mut policy.keep_days, fields.number("keep_days", 0..=100_000));
}

/// The one that is named, or else the one that it has, or else the team's only one.
async fn storage(
    rows: &mut Rows,
    fields: &mut Fields,
    before: Option<&store::BackupSchedule>,
) -> Result<Storage> {
    let (named, wants_s3) = (fields.parsed::<String>("s3_storage_uuid"), fields.flag("save_s3"));
    let mut all = rows.usable_storages().await?;
    let storage = match (named, before) {
        (Some(uuid), _) => {
            all.into_iter().find(|it| it.uuid.as_str() == uuid).ok_or(Error::NotFound("Storage"))?
        }
        (None, Some(before)) => rows.storage(before.team_id, &before.storage_uuid).await?,
        (None, None) => all.pop().filter(|_| all.is_empty()).ok_or_else(|| {
            Error::invalid("s3_storage_uuid", "it is required, unless the team has just one storage")
        })?,
    };
    if wants_s3 == Some(true) && matches!(rows.access(&storage)?.place, Place::Folder(_)) {
        fields.refuse("save_s3", "the storage is a folder");
    }
    Ok(storage)
}

async fn subject(rows: &mut Rows, app: &Application, fields: &mut Fields) -> Result<Option<Subject>> {
    let Some(name) = fields.parsed::<MountName>("volume") else {
        let engine = fields.parsed("engine").or(engine_of(rows, app).await?);
        return Ok(engine.map(|engine| Subject::Dump { engine, database: database_name(fields).flatten() }));
    };
    let own = Vec::from_iter(std::collections::BTreeSet::from_iter(app.spec.data().map(MountName::as_str)));
    if !own.contains(&name.as_str()) {
        fields.refuse("volume", format!("it has no such volume, only: {}", own.join(", ")));
    }
    Ok(Some(Subject::Volume(name)))
}

fn database_name(fields: &mut Fields) -> Option<Option<String>> {
    let name = fields.clearable::<String>("databases_to_backup")?;
    let is_plain =
        |name: &String| name.len() <= 63 && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let rule = "give one name, of letters, digits, '_' or '-'; each database has a schedule of its own";
    fields.check("databases_to_backup", name.as_ref().is_none_or(is_plain).then_some(name).ok_or(rule))
}

fn render(schedule: &store::BackupSchedule) -> BackupSchedule {
    let policy = &schedule.policy;
    BackupSchedule {
        uuid: schedule.uuid.clone(),
        subject: policy.subject.to_string(),
        volume: if let Subject::Volume(name) = &policy.subject { Some(name.to_string()) } else { None },
        s3_storage_uuid: schedule.storage_uuid.clone(),
        enabled: policy.is_enabled,
        frequency: policy.frequency.clone(),
        timezone: policy.timezone.clone(),
        timeout: policy.timeout_secs,
        keep_count: policy.keep_count,
        keep_days: policy.keep_days,
        keep_bytes: policy.keep_bytes,
        next_at: schedule.next_at.map(|time| time.rfc3339()),
        is_overdue: schedule.owed_at.is_some_and(|owed| (owed + policy.timeout()).has_passed()),
    }
}
