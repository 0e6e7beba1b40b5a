//! `storages`.

use std::path::PathBuf;

use coolmesh_control::types::{Storage, StorageKey};
use serde_json::json;

use super::find;
use crate::{
    Context,
    client::{Client, given},
    files,
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the storages (the default)
    #[command(alias = "ls")]
    List,
    /// Add one, or change the one of that name. It is tried first
    #[command(alias = "add")]
    Set {
        name: String,
        /// On the control node, or on a mount that all of them share
        #[arg(long, conflicts_with = "endpoint")]
        folder: Option<PathBuf>,
        /// Such as https://s3.eu-central-1.amazonaws.com
        #[arg(long, value_name = "URL")]
        endpoint: Option<String>,
        /// [default: us-east-1]
        #[arg(long)]
        region: Option<String>,
        #[arg(long)]
        bucket: Option<String>,
        #[arg(long)]
        prefix: Option<String>,
        #[arg(long)]
        access_key: Option<String>,
        /// - is standard input
        #[arg(long, value_name = "FILE")]
        secret_key_file: Option<PathBuf>,
    },
    /// Print the key that opens its backups with `age`
    Key { name: String },
    /// Delete one, and its key
    #[command(aliases = ["rm", "remove"])]
    Delete {
        name: String,
        /// Even if it holds backups, which stay in it and are forgotten here
        #[arg(long)]
        force: bool,
    },
}

pub async fn named(client: &Client, name: &str) -> anyhow::Result<Storage> {
    find::named(("storage", name), client.get("/storages").await?, |it: &Storage| {
        [it.name.clone(), it.uuid.to_string()]
    })
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Command::List) {
        Command::List => {
            let all: Vec<Storage> = client.get("/storages").await?;
            console
                .list(&all, &["STORAGE", "LOCATION"], |it| [&it.name, &it.location].map(Cell::plain).into());
        }
        Command::Set { name, folder, endpoint, region, bucket, prefix, access_key, secret_key_file } => {
            let secret = files::secret(secret_key_file)?;
            let body = given(json!({
                "name": name, "folder": folder, "endpoint": endpoint, "region": region, "bucket": bucket,
                "prefix": prefix, "access_key": access_key, "secret_key": secret,
            }));
            let saved: Storage =
                match client.get::<Vec<Storage>>("/storages").await?.iter().find(|it| it.name == name) {
                    Some(known) => client.patch(&format!("/storages/{}", known.uuid), &body).await?,
                    None => client.post("/storages", &body).await?,
                };
            console.result(&saved, |_| {
                text::line(&format!(
                    "Saved. Keep what `coolmesh storages key {}` prints somewhere safe.",
                    text::shell_word(&name)
                ))
            });
        }
        Command::Key { name } => {
            let found: StorageKey =
                client.get(&format!("/storages/{}/key", named(&client, &name).await?.uuid)).await?;
            console.result(&found, |_| text::line(found.key.expose()));
        }
        Command::Delete { name, force } => {
            console.message(
                &client
                    .delete(&format!("/storages/{}?force={force}", named(&client, &name).await?.uuid))
                    .await?,
            );
        }
    }
    Ok(())
}
