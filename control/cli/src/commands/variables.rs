//! `env`.

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use coolmesh_control::types::EnvironmentVariable;
use serde_json::json;

use super::find::{self, AppArgs};
use crate::{
    Context,
    client::Client,
    dotenv,
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the variables
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        owner: Owner,
        /// Show their values
        #[arg(long)]
        reveal: bool,
    },
    /// Set variables, for the next deployment or restart
    Set {
        #[command(flatten)]
        owner: Owner,
        /// With no '=', the value is this command's own
        #[arg(value_name = "KEY[=VALUE]", required_unless_present = "env_file")]
        settings: Vec<String>,
        /// A .env file; - for standard input
        #[arg(long, value_name = "FILE")]
        env_file: Vec<PathBuf>,
        /// Give them to the build too
        #[arg(long)]
        build: bool,
        /// What looks like {{team.KEY}} in them is text
        #[arg(long)]
        literal: bool,
    },
    /// Delete variables
    #[command(alias = "rm")]
    Unset {
        #[command(flatten)]
        owner: Owner,
        #[arg(required = true)]
        keys: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Owner {
    /// An app, or @stack:NAME; or for shared variables @team, @project:NAME or @environment:NAME
    owner: String,
    /// Where to look, if several environments have an app of that name
    #[arg(long)]
    environment: Option<String>,
    /// Those of the app's previews, which get none of its own
    #[arg(long)]
    preview: bool,
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command {
        Command::List { owner, reveal } => {
            let mut variables = owner.list(&client).await?.1;
            for variable in variables.iter_mut().filter(|_| !reveal) {
                (variable.value, variable.real_value) = (None, None);
            }
            console.list(&variables, &["KEY", "FOR", "VALUE"], |it| {
                let uses = [(it.is_runtime, "replicas"), (it.is_buildtime, "build")];
                let uses: Vec<_> = uses.into_iter().filter_map(|(is, name)| is.then_some(name)).collect();
                [&*it.key, &uses.join(", "), it.value.as_ref().map_or("<hidden>", |value| value.expose())]
                    .map(Cell::plain)
                    .into()
            });
        }
        Command::Set { owner, settings, env_file, build, literal } => {
            let variables = dotenv::gather(&env_file, &settings, &|name| std::env::var(name).ok())?;
            let data = variables.iter().map(|(key, value)| {
                json!({"key": key, "value": value, "is_preview": owner.preview.then_some(true), "is_literal": literal.then_some(true), "is_buildtime": build.then_some(true)})
            });
            let path = format!("{}/bulk", owner.path(&client).await?);
            client.patch::<serde_json::Value>(&path, &json!({"data": Vec::from_iter(data)})).await?;
            console.result(&json!({"set": Vec::from_iter(variables.keys())}), |_| {
                format!(
                    "Set {}, for the next deployment or restart.",
                    text::count(variables.len(), "variable")
                )
            });
        }
        Command::Unset { owner, keys } => {
            let (path, variables) = owner.list(&client).await?;
            let find = |key: &String| {
                variables
                    .iter()
                    .find(|it| it.key == *key)
                    .with_context(|| format!("there is no variable {key:?}"))
            };
            for variable in keys.iter().map(find).collect::<anyhow::Result<Vec<_>>>()? {
                client.delete(&format!("{path}/{}", variable.uuid)).await?;
            }
            console.result(&json!({"deleted": keys}), |_| {
                format!("Deleted {}.", text::count(keys.len(), "variable"))
            });
        }
    }
    Ok(())
}

impl Owner {
    async fn path(&self, client: &Client) -> anyhow::Result<String> {
        ensure!(!(self.preview && self.owner.starts_with('@')), "only an app has previews");
        Ok(match self.owner.split_once(':').unwrap_or((&self.owner, "")) {
            ("@team", "") => "/team/envs".into(),
            ("@stack", name) => {
                let named = super::stacks::Named { name: name.into(), environment: self.environment.clone() };
                format!("{}/envs", named.find(client, super::stacks::SERVICES).await?.0)
            }
            ("@project", name) => format!("/projects/{}/envs", find::project(client, name).await?.uuid),
            ("@environment", name) => {
                let environment = find::environment(client, name).await?;
                format!("/projects/{}/environments/{}/envs", environment.project_uuid, environment.uuid)
            }
            _ => {
                find::app_path(
                    client,
                    &AppArgs { app: self.owner.clone(), environment: self.environment.clone() },
                    "envs",
                )
                .await?
            }
        })
    }

    async fn list(&self, client: &Client) -> anyhow::Result<(String, Vec<EnvironmentVariable>)> {
        let path = self.path(client).await?;
        let mut variables: Vec<EnvironmentVariable> = client.get(&path).await?;
        variables.retain(|variable| variable.is_preview == self.preview);
        Ok((path, variables))
    }
}
