//! `compose`.

mod folder;
mod plan;
pub mod templates;
mod up;

use std::path::PathBuf;

use coolmesh_control::types::{Revision, Service};
use serde_json::json;

use super::{
    deploy::Wait,
    stacks::{self, Named},
};
use crate::{Context, client::Client, text::Cell};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what a compose file would come to, with no server
    Check {
        #[arg(value_name = "FILE")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        input: plan::Input,
    },
    /// Create or update a stack, and wait until it runs
    Up(up::Args),
    /// List the stacks
    #[command(alias = "ls")]
    List,
    /// List what a stack has been
    Revisions(Named),
    /// Go back to the revision before, or to one by its number
    Rollback {
        #[command(flatten)]
        stack: Named,
        revision: Option<u32>,
        #[command(flatten)]
        wait: Wait,
    },
    #[command(flatten)]
    Common(stacks::Command),
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    let console = &context.console;
    match command {
        Command::Check { paths, mut input } => {
            input.files.splice(..0, paths);
            let (_, _, plan) = input.read(console)?;
            console.result(&plan, |palette| plan::show(&plan, palette));
        }
        Command::Up(args) => up::run(args, context).await?,
        Command::List => {
            let all: Vec<Service> = Client::current(context)?.get("/services").await?;
            console.list(&all, &["STACK", "STATE", "SERVICES", "NAMESPACE"], |Service { stack, .. }| {
                let services =
                    Vec::from_iter(stack.applications.iter().map(|app| app.service.as_str())).join(", ");
                [&*stack.name, &stack.status, &services, stack.namespace.as_str()].map(Cell::plain).into()
            });
        }
        Command::Revisions(stack) => {
            let client = Client::current(context)?;
            let all: Vec<Revision> =
                client.get(&format!("{}/revisions", stack.find(&client, stacks::SERVICES).await?.0)).await?;
            console.list(&all, &["REVISION", "STATE", "MADE", "SERVICES"], |it| {
                let state = if it.is_current {
                    "current"
                } else if it.has_served {
                    "served"
                } else {
                    "never ran whole"
                };
                [&*it.number.to_string(), state, &it.created_at, &it.services.join(", ")]
                    .map(Cell::plain)
                    .into()
            });
        }
        Command::Rollback { stack, revision, wait } => {
            let client = Client::current(context)?;
            let (path, stack) = stack.find(&client, stacks::SERVICES).await?;
            let changed = client.post(&format!("{path}/rollback"), &json!({"revision": revision})).await?;
            stacks::follow(&client, console, &wait, &stack.name, changed).await?;
        }
        Command::Common(command) => stacks::run(command, stacks::SERVICES, context).await?,
    }
    Ok(())
}
