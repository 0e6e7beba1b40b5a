//! `databases`.

use std::path::PathBuf;

use anyhow::Context as _;
use coolmesh_control::types::{Database, Linked, StackChanged};
use serde_json::{Value, json};

use super::{
    deploy::Wait,
    find::{self, AppArgs},
    stacks::{self, DATABASES, Named},
};
use crate::{
    Context,
    client::{Client, given},
    files,
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the databases (the default)
    #[command(alias = "ls")]
    List,
    /// Make one with generated credentials, and wait until it answers
    #[command(alias = "add")]
    Create {
        #[arg(value_parser = ["postgresql", "postgres", "mysql", "mariadb", "redis", "valkey", "mongodb"])]
        engine: String,
        name: String,
        #[command(flatten)]
        place: stacks::Place,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change one, and deploy it
    Set {
        #[command(flatten)]
        database: Named,
        #[command(flatten)]
        settings: Settings,
    },
    /// Print its URL, password included
    Url(Named),
    /// Let an app reach it, and give the app its URL
    Link {
        #[command(flatten)]
        ends: Ends,
        /// [default: DATABASE_URL, REDIS_URL or MONGODB_URL]
        #[arg(long, value_name = "KEY")]
        variable: Option<String>,
    },
    /// Take that back, and cut what is open
    Unlink(Ends),
    #[command(flatten)]
    Common(stacks::Command),
}

#[derive(clap::Args)]
pub struct Settings {
    /// One that takes the variables of the engine's official image
    #[arg(long)]
    image: Option<String>,
    /// Such as 2g
    #[arg(long)]
    memory: Option<String>,
    #[arg(long)]
    cpus: Option<String>,
    /// Open it to everyone, at this port of its server; 0 closes it
    #[arg(long, value_name = "PORT")]
    public_port: Option<u16>,
    /// Settings in the engine's own syntax
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub struct Ends {
    #[command(flatten)]
    database: Named,
    app: String,
    /// Where to look for the app
    #[arg(long, value_name = "ENVIRONMENT")]
    app_environment: Option<String>,
}

impl Settings {
    fn body(&self, engine: &str) -> anyhow::Result<Value> {
        let family = [("postgresql", "postgres"), ("valkey", "redis"), ("mongodb", "mongo")]
            .into_iter()
            .find(|it| it.0 == engine);
        Ok(given(json!({
            "image": self.image, "limits_memory": self.memory, "limits_cpus": self.cpus, "instant_deploy": true,
            "is_public": self.public_port.map(|port| port > 0), "public_port": self.public_port.filter(|port| *port > 0),
            format!("{}_conf", family.map_or(engine, |it| it.1)): self.config.as_deref().map(files::read_text).transpose()?,
        })))
    }
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let ends = async |Ends { database, app, app_environment }| {
        let app = find::app(&client, &AppArgs { app, environment: app_environment }).await?;
        anyhow::Ok((database.find(&client, DATABASES).await?.0, app.uuid))
    };
    match command.unwrap_or(Command::List) {
        Command::List => {
            let all: Vec<Database> = client.get("/databases").await?;
            console.list(&all, &["DATABASE", "STATE", "IMAGE", "PUBLIC PORT", "LINKED TO"], |it| {
                vec![
                    Cell::plain(&it.stack.name),
                    Cell::plain(&it.stack.status),
                    Cell::plain(&it.image),
                    Cell::maybe(it.public_port),
                    Cell::plain(it.links.join(", ")),
                ]
            });
        }
        Command::Create { engine, name, place, settings } => {
            let engine = if engine == "postgres" { "postgresql" } else { &engine };
            let mut body = settings.body(engine)?;
            body["name"] = json!(name);
            place.add_to(&mut body, &client).await?;
            let changed: StackChanged = client.post(&format!("/databases/{engine}"), &body).await?;
            stacks::follow(&client, console, &settings.wait, &name, changed).await?;
        }
        Command::Set { database, settings } => {
            let (path, stack) = database.find(&client, DATABASES).await?;
            let all: Vec<Database> = client.get("/databases").await?;
            let engine =
                all.into_iter().find(|it| it.stack.uuid == stack.uuid).context("it is gone")?.database_type;
            let changed = client.patch(&path, &settings.body(&engine)?).await?;
            stacks::follow(&client, console, &settings.wait, &stack.name, changed).await?;
        }
        Command::Url(database) => {
            let found: Database = client.get(&database.find(&client, DATABASES).await?.0).await?;
            let url = found.internal_db_url.context("this takes the permission reveal_secrets")?;
            console.result(&json!({"url": url}), |_| text::line(url.expose()));
        }
        Command::Link { ends: named, variable } => {
            let (path, app) = ends(named).await?;
            let linked: Linked = client
                .post(&format!("{path}/links"), &json!({"target_uuid": app, "variable": variable}))
                .await?;
            console.result(&linked, |_| text::line(&linked.message));
        }
        Command::Unlink(named) => {
            let (path, app) = ends(named).await?;
            console.message(&client.delete(&format!("{path}/links/{app}")).await?);
        }
        Command::Common(command) => stacks::run(command, DATABASES, context).await?,
    }
    Ok(())
}
