//! `schedules`.

use coolmesh_control::types::{Execution, RunStatus, ScheduledTask};
use serde_json::json;

use super::find::{self, AppArgs};
use crate::{
    Context,
    client::Client,
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an app's scheduled commands
    #[command(alias = "ls")]
    List(AppArgs),
    /// Add one, or change the one of that name
    #[command(alias = "add")]
    Set {
        #[command(flatten)]
        task: Task,
        /// When, such as "30 2 * * 1-5" or daily
        #[arg(long)]
        cron: Option<String>,
        /// What a new container of the serving release runs
        #[arg(long, value_name = "SHELL")]
        command: Option<String>,
        /// Such as Europe/Berlin [default: UTC]
        #[arg(long)]
        timezone: Option<String>,
        /// How long a run may take [default: 300]
        #[arg(long, value_name = "SECS")]
        timeout: Option<u32>,
        #[arg(long, value_name = "BOOL")]
        enabled: Option<bool>,
    },
    /// Begin a run now
    Run(Task),
    /// List its latest runs
    Runs(Task),
    /// Delete it with its history
    #[command(aliases = ["rm", "remove"])]
    Delete(Task),
}

#[derive(clap::Args)]
pub struct Task {
    #[command(flatten)]
    app: AppArgs,
    name: String,
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let list = async |app: &AppArgs| {
        let path = find::app_path(&client, app, "scheduled-tasks").await?;
        anyhow::Ok((client.get::<Vec<ScheduledTask>>(&path).await?, path))
    };
    let path_of = async |Task { app, name }| {
        let (all, path) = list(&app).await?;
        let task = find::named(("schedule", &name), all, |it| [it.name.clone(), it.uuid.to_string()])?;
        anyhow::Ok(format!("{path}/{}", task.uuid))
    };
    match command {
        Command::List(app) => {
            console.list(&list(&app).await?.0, &["NAME", "WHEN", "ZONE", "NEXT", "COMMAND"], |it| {
                [
                    &it.name,
                    &it.frequency,
                    &it.timezone,
                    it.next_run_at.as_deref().unwrap_or("disabled"),
                    &it.command,
                ]
                .map(Cell::plain)
                .into()
            })
        }
        Command::Set { task: Task { app, name }, cron, command, timezone, timeout, enabled } => {
            let body = json!({"name": name, "frequency": cron, "command": command, "timezone": timezone, "timeout": timeout, "enabled": enabled});
            let (all, path) = list(&app).await?;
            let saved: ScheduledTask = match all.iter().find(|it| it.name == name) {
                Some(known) => client.patch(&format!("{path}/{}", known.uuid), &body).await?,
                None => client.post(&path, &body).await?,
            };
            console.result(&saved, |_| {
                text::line(&format!("Saved. Next run: {}", saved.next_run_at.as_deref().unwrap_or("none")))
            });
        }
        Command::Run(task) => {
            let run: Execution =
                client.post(&format!("{}/execute", path_of(task).await?), &json!({})).await?;
            anyhow::ensure!(run.status != RunStatus::Skipped, "it was skipped: {}", run.message);
            console.result(&run, |_| "It has begun; `coolmesh schedules runs` shows how it ends.".into());
        }
        Command::Runs(task) => {
            let runs: Vec<Execution> = client.get(&format!("{}/executions", path_of(task).await?)).await?;
            console.list(&runs, &["STARTED", "STATUS", "EXIT", "LAST LINE"], |it| {
                vec![
                    Cell::plain(&it.started_at),
                    Cell::plain(it.status.name()),
                    Cell::maybe(it.exit_code),
                    Cell::maybe(it.message.lines().last()),
                ]
            });
        }
        Command::Delete(task) => console.message(&client.delete(&path_of(task).await?).await?),
    }
    Ok(())
}
