//! `start`, `stop`, `restart`, `rollback`, `scale` and `cancel`.

use anyhow::{Context as _, bail};
use coolmesh_control::types::{Deployment, Queued};
use serde_json::{Value, json};

use super::{
    deploy::{Wait, pairs},
    find::{self, AppArgs},
};
use crate::{Context, client::Client, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Go back to the previous release, or to a named one. It never builds
    Rollback {
        #[command(flatten)]
        target: Target,
        /// The release's number, from `coolmesh releases`
        release: Option<String>,
        /// The release of this commit, or of this image tag
        #[arg(long, conflicts_with = "release")]
        commit: Option<String>,
    },
    /// Change how many replicas an app has, and keep those that it can
    Scale {
        #[command(flatten)]
        target: Target,
        #[arg(required = true, value_name = "N|REGION=N")]
        replicas: Vec<String>,
    },
    /// Start a stopped app, with the image that it had
    Start(Target),
    /// Remove an app's containers, and keep all else
    Stop(Target),
    /// Replace an app's containers, with the same image and its present settings and variables
    Restart(Target),
    /// Cancel an app's unfinished deployments, and wait until they are undone
    Cancel(Target),
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    app: AppArgs,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let (target, verb, doing, body) = match command {
        Command::Cancel(target) => return cancel(&client, &target, context).await,
        Command::Start(target) => (target, "start", "Starting", json!({})),
        Command::Stop(target) => (target, "stop", "Stopping", json!({})),
        Command::Restart(target) => (target, "restart", "Restarting", json!({})),
        Command::Rollback { target, release, commit } => {
            (target, "rollback", "Rolling back", json!({"release": release, "commit": commit}))
        }
        Command::Scale { target, replicas } => (target, "scale", "Scaling", scale(&replicas)?),
    };
    let app = find::app(&client, &target.app).await?;
    let queued: Queued = client.post(&format!("/applications/{}/{verb}", app.uuid), &body).await?;
    match &queued.deployment_uuid {
        Some(id) => target.wait.report(&client, console, doing, (&app.name, app.fqdn.as_deref()), id).await?,
        None => console.result(&queued, |_| text::line(&queued.message)),
    }
    Ok(())
}

fn scale(words: &[String]) -> anyhow::Result<Value> {
    match words {
        [count] if count == "0" => bail!("to run no replica, use `coolmesh stop`"),
        [count] if !count.contains('=') => Ok(json!({"replicas": count})),
        _ => Ok(json!({"replicas_by_region": pairs("each region", words)?})),
    }
}

async fn cancel(client: &Client, target: &Target, context: &Context) -> anyhow::Result<()> {
    let app = find::app(client, &target.app).await?;
    let mut unfinished: Vec<Deployment> = client.get("/deployments").await?;
    unfinished.retain(|deployment| deployment.application_uuid == app.uuid);
    let oldest = unfinished.first().with_context(|| format!("{} has no unfinished deployment", app.name))?;
    // The one that waits goes first, or it would begin.
    for deployment in unfinished.iter().rev() {
        client
            .post::<Value>(&format!("/deployments/{}/cancel", deployment.deployment_uuid), &json!({}))
            .await?;
    }
    let ended = target.wait.follow(client, &context.console, &oldest.deployment_uuid).await?;
    context.console.result(&ended, |_| format!("Cancelled {}.", text::count(unfinished.len(), "deployment")));
    Ok(())
}
