//! `backups`, and waiting for data to arrive.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use coolmesh_control::types::{
    Backup, BackupId, BackupSchedule, BackupScheduleSaved, RunStatus, StackChanged, Transfer,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    find::{self, AppArgs},
    stacks, storages,
};
use crate::{
    Console, Context,
    client::{Client, given},
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the backups, newest first (the default)
    #[command(alias = "ls")]
    List {
        /// Only those of this database or app, even a deleted one
        name: Option<String>,
    },
    /// Back up a database, or a volume, by the clock; or change how that is done
    Schedule {
        #[command(flatten)]
        subject: Subject,
        /// When, such as "30 2 * * *" [default: daily]
        #[arg(long)]
        cron: Option<String>,
        /// [default: UTC]
        #[arg(long)]
        timezone: Option<String>,
        /// How many to keep; 0 for all [default: 7]
        #[arg(long, value_name = "COUNT")]
        keep: Option<u32>,
        /// For how long, at most; 0 for no limit
        #[arg(long, value_name = "DAYS")]
        keep_days: Option<u32>,
        /// How long one may take [default: 3600]
        #[arg(long, value_name = "SECS")]
        timeout: Option<u32>,
        #[arg(long, value_name = "BOOL")]
        enabled: Option<bool>,
    },
    /// List the schedules of a database or an app
    Schedules(AppArgs),
    /// Delete a schedule. Its backups stay
    Unschedule(Subject),
    /// Back up now, and wait until the copy is verified
    Run(Subject),
    /// Put a backup's data in the place of what is there
    Restore {
        backup: BackupId,
        /// A database or an app [default: its own]
        #[arg(long, value_name = "NAME")]
        into: Option<String>,
        /// Make a database of this name for it
        #[arg(long, value_name = "NAME", conflicts_with = "into")]
        into_new: Option<String>,
        /// The new database's [default: that of the one which was backed up]
        #[arg(long, requires = "into_new")]
        image: Option<String>,
        /// The volume to replace [default: the one of the same name]
        #[arg(long)]
        volume: Option<String>,
        #[command(flatten)]
        place: stacks::Place,
    },
    /// Delete one from its storage
    #[command(aliases = ["rm", "remove"])]
    Delete { backup: BackupId },
}

#[derive(clap::Args)]
pub struct Subject {
    #[command(flatten)]
    app: AppArgs,
    /// One of its volumes, in place of a dump
    #[arg(long)]
    volume: Option<String>,
    /// Whose dump tool to use, if its image's name does not say
    #[arg(long, conflicts_with = "volume")]
    engine: Option<String>,
    /// [default: the team's only one]
    #[arg(long)]
    storage: Option<String>,
}

impl Subject {
    /// The path of its app's schedules, the one that fits if there is one, and the fields that would make it.
    async fn find(&self, client: &Client) -> anyhow::Result<(String, Option<BackupSchedule>, Value)> {
        let path = find::app_path(client, &self.app, "backups").await?;
        let storage = match &self.storage {
            Some(name) => Some(storages::named(client, name).await?.uuid),
            None => None,
        };
        let mut all: Vec<BackupSchedule> = client.get(&path).await?;
        all.retain(|it| {
            it.volume == self.volume && storage.as_ref().is_none_or(|uuid| *uuid == it.s3_storage_uuid)
        });
        ensure!(all.len() <= 1, "several schedules fit; name the --storage");
        Ok((
            path,
            all.pop(),
            json!({"volume": self.volume, "engine": self.engine, "s3_storage_uuid": storage}),
        ))
    }

    /// `first` is for one that has to be made.
    async fn save(
        &self,
        client: &Client,
        changes: Value,
        first: Value,
    ) -> anyhow::Result<BackupScheduleSaved> {
        Ok(match self.find(client).await? {
            (path, Some(known), _) => {
                client.patch(&format!("{path}/{}", known.uuid), &given(changes)).await?
            }
            (path, None, own) => {
                let parts =
                    [own, first, changes].map(given).into_iter().filter_map(|part| part.as_object().cloned());
                client.post(&path, &Value::Object(parts.flatten().collect())).await?
            }
        })
    }
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Command::List { name: None }) {
        Command::List { name } => {
            let mut all: Vec<Backup> = client.get("/backups").await?;
            all.retain(|it| name.as_ref().is_none_or(|name| *name == it.application_name));
            console.list(&all, &["BACKUP", "OF", "WHAT", "BEGUN", "STATUS", "SIZE"], |it| {
                let outcome = it.size.map_or(it.message.lines().next().unwrap_or_default().into(), size);
                [
                    it.uuid.as_str(),
                    &it.application_name,
                    &it.subject,
                    &it.created_at,
                    it.status.name(),
                    &outcome,
                ]
                .map(Cell::plain)
                .into()
            });
        }
        Command::Schedule { subject, cron, timezone, keep, keep_days, timeout, enabled } => {
            let changes = json!({
                "frequency": cron, "timezone": timezone, "keep_count": keep, "keep_days": keep_days, "timeout": timeout,
                "enabled": enabled.unwrap_or(true),
            });
            let saved = subject.save(&client, changes, json!({})).await?;
            console.result(&saved, |_| text::line(&saved.message));
        }
        Command::Schedules(app) => {
            let all: Vec<BackupSchedule> =
                client.get(&find::app_path(&client, &app, "backups").await?).await?;
            console.list(&all, &["WHAT", "WHEN", "ZONE", "KEEPS", "NEXT"], |it| {
                let next = format!(
                    "{}{}",
                    it.next_at.as_deref().unwrap_or("disabled"),
                    if it.is_overdue { " (overdue)" } else { "" }
                );
                [&it.subject, &it.frequency, &it.timezone, &it.keep_count.to_string(), &next]
                    .map(Cell::plain)
                    .into()
            });
        }
        Command::Unschedule(subject) => {
            let (path, known, _) = subject.find(&client).await?;
            console.message(
                &client.delete(&format!("{path}/{}", known.context("it has no such schedule")?.uuid)).await?,
            );
        }
        Command::Run(subject) => {
            let saved = subject.save(&client, json!({"backup_now": true}), json!({"enabled": false})).await?;
            let path = format!("/backups/{}", saved.backup_uuid.context("no backup was begun")?);
            let backup: Backup = serde_json::from_value(outcome(&client, &path, "the backup").await?)?;
            console.result(&backup, |_| {
                text::line(
                    format!(
                        "Backup {} is verified: {}. {}",
                        backup.uuid,
                        size(backup.size.unwrap_or(0)),
                        backup.message
                    )
                    .trim_end(),
                )
            });
        }
        Command::Restore { backup, into, into_new, image, volume, place } => {
            let target = match (into, into_new) {
                (Some(app), _) => Some(
                    find::app(&client, &AppArgs { app, environment: place.environment.clone() })
                        .await?
                        .uuid
                        .to_string(),
                ),
                (_, Some(name)) => Some(
                    make_database(&client, &backup, json!({"name": name, "image": image}), &place).await?,
                ),
                _ => None,
            };
            let begun = client
                .post(
                    &format!("/backups/{backup}/restore"),
                    &json!({"target_uuid": target, "volume": volume}),
                )
                .await?;
            await_transfer(&client, console, begun, ("the restore", "Restored.")).await?;
        }
        Command::Delete { backup } => console.message(&client.delete(&format!("/backups/{backup}")).await?),
    }
    Ok(())
}

/// Gives its uuid. The restore waits for it to run.
async fn make_database(
    client: &Client,
    backup: &BackupId,
    mut body: Value,
    place: &stacks::Place,
) -> anyhow::Result<String> {
    let backup: Backup = client.get(&format!("/backups/{backup}")).await?;
    let engine = backup.engine.context("it is of a volume, and not of a database")?;
    ensure!(backup.status == RunStatus::Success, "only a backup that has succeeded can be restored");
    if body["image"].is_null() {
        body["image"] = json!(backup.image);
    }
    body["instant_deploy"] = true.into();
    place.add_to(&mut body, client).await?;
    Ok(client.post::<StackChanged>(&format!("/databases/{engine}"), &given(body)).await?.uuid.to_string())
}

pub async fn await_transfer(
    client: &Client,
    console: &Console,
    begun: Transfer,
    (what, done): (&str, &str),
) -> anyhow::Result<()> {
    let ended = outcome(client, &format!("/transfers/{}", begun.uuid), what).await?;
    console.result(&ended, |_| done.into());
    Ok(())
}

/// The server gives the work its deadline. It goes on if this command is interrupted.
async fn outcome(client: &Client, path: &str, what: &str) -> anyhow::Result<Value> {
    const LONGEST_OUTAGE: Duration = Duration::from_secs(300);
    let mut heard = Instant::now();
    loop {
        match client.get::<Value>(path).await {
            Ok(now) if now["status"] == "running" => heard = Instant::now(),
            Ok(now) if now["status"] == "success" => return Ok(now),
            Ok(now) => bail!("{what} failed: {}", now["message"].as_str().unwrap_or_default()),
            Err(error) if error.is_transient() && heard.elapsed() < LONGEST_OUTAGE => {}
            Err(error) => {
                return Err(error).context(format!("stopped following {what}, which may yet finish"));
            }
        }
        sleep(Duration::from_millis(300)).await;
    }
}

fn size(bytes: u64) -> String {
    if bytes < 1 << 20 {
        format!("{} KiB", bytes.div_ceil(1024))
    } else {
        format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
    }
}
