//! `webhook` and `previews`.

use coolmesh_control::types::{Application, Delivery, Webhook};
use serde_json::json;

use super::{
    apps,
    find::{self, AppArgs},
};
use crate::{Context, client::Client, text::Cell};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the address and the secret to give the forge
    Show(AppArgs),
    /// Replace the secret
    Rotate(AppArgs),
    /// List the latest deliveries, and what came of each
    Deliveries(AppArgs),
}

#[derive(clap::Subcommand)]
pub enum Previews {
    /// List an app's previews
    #[command(alias = "ls")]
    List(AppArgs),
    /// Remove one, with its volumes
    #[command(aliases = ["rm", "remove"])]
    Delete {
        #[command(flatten)]
        app: AppArgs,
        pull_request: u64,
    },
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let hook: Webhook = match command {
        Command::Show(app) => client.get(&find::app_path(&client, &app, "webhook").await?).await?,
        Command::Rotate(app) => {
            client.post(&find::app_path(&client, &app, "webhook/rotate").await?, &json!({})).await?
        }
        Command::Deliveries(app) => {
            let deliveries: Vec<Delivery> =
                client.get(&find::app_path(&client, &app, "webhook/deliveries").await?).await?;
            console.list(&deliveries, &["TIME", "FORGE", "EVENT", "OUTCOME", "WHY"], |it| {
                [&it.created_at, &it.forge, &it.event, it.outcome.name(), &it.message].map(Cell::plain).into()
            });
            return Ok(());
        }
    };
    let url = hook
        .url
        .unwrap_or_else(|| format!("{}{}", client.login.urls().next().unwrap_or_default(), hook.path));
    console.result(&json!({"url": url, "secret": hook.secret}), |palette| {
        palette.fields([("URL", Cell::plain(&url)), ("Secret", Cell::plain(hook.secret.expose()))])
    });
    Ok(())
}

pub async fn previews(command: Previews, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command {
        Previews::List(app) => {
            let all: Vec<Application> = client.get(&find::app_path(&client, &app, "previews").await?).await?;
            console.result(&all, |palette| {
                if all.is_empty() { "None.".into() } else { apps::table(&all, &client.login, palette) }
            });
        }
        Previews::Delete { app, pull_request } => {
            console.message(
                &client
                    .delete(&find::app_path(&client, &app, &format!("previews/{pull_request}")).await?)
                    .await?,
            );
        }
    }
    Ok(())
}
