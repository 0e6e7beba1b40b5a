//! The commands that `compose` and `databases` share.

use coolmesh_control::types::{Deployment, Stack, StackChanged};
use serde_json::{Value, json};

use super::{apps, deploy::Wait, find};
use crate::{
    Console, Context,
    client::Client,
    console::AlreadyReported,
    text::{Cell, Tone},
};

/// What people call one, and where the API has them.
pub type Kind = (&'static str, &'static str);
pub const SERVICES: Kind = ("stack", "/services");
pub const DATABASES: Kind = ("database", "/databases");

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show it, with the apps that run it
    #[command(alias = "ps")]
    Show(Named),
    /// Deploy what is stopped, or has changed
    Start(Action),
    /// Remove its containers. Its volumes stay
    Stop(Action),
    /// Replace its containers
    Restart {
        #[command(flatten)]
        action: Action,
        /// Read its images' tags afresh
        #[arg(long)]
        pull: bool,
    },
    /// Delete it with its containers, variables and history. Its backups stay
    #[command(aliases = ["down", "rm", "remove"])]
    Delete {
        #[command(flatten)]
        named: Named,
        /// Delete its volumes too, with their data
        #[arg(long)]
        volumes: bool,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// Its name or uuid
    pub name: String,
    /// Where to look, if several environments have one of that name
    #[arg(long)]
    pub environment: Option<String>,
}

#[derive(clap::Args)]
pub struct Action {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub struct Place {
    /// Where it is made [default: the one whose namespace is `default`]
    #[arg(long)]
    pub environment: Option<String>,
    /// The one server that may run it; empty for any
    #[arg(long)]
    server: Option<String>,
}

impl Place {
    pub async fn add_to(&self, body: &mut Value, client: &Client) -> anyhow::Result<()> {
        if let Some(name) = &self.environment {
            body["environment_uuid"] = json!(find::environment(client, name).await?.uuid);
        }
        match self.server.as_deref() {
            Some("") => body["server_uuid"] = "".into(),
            Some(name) => body["server_uuid"] = json!(find::server(client, name).await?.uuid),
            None => {}
        }
        Ok(())
    }
}

impl Named {
    /// With its path in the API.
    pub async fn find(&self, client: &Client, (kind, base): Kind) -> anyhow::Result<(String, Stack)> {
        let mut all: Vec<Stack> = client.get(base).await?;
        if let Some(name) = &self.environment {
            let environment = find::environment(client, name).await?;
            all.retain(|stack| stack.environment_uuid == environment.uuid);
        }
        let stack = find::named((kind, &self.name), all, |it| [it.name.clone(), it.uuid.to_string()])?;
        Ok((format!("{base}/{}", stack.uuid), stack))
    }
}

pub async fn run(command: Command, kind: Kind, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let (verb, body, action) = match command {
        Command::Show(named) => {
            let (_, stack) = named.find(&client, kind).await?;
            console.result(&stack, |palette| {
                let head = palette.fields([
                    ("Name", Cell::new(Tone::Strong, &stack.name)),
                    ("State", Cell::plain(&stack.status)),
                    ("Revision", Cell::maybe(stack.revision)),
                    ("UUID", Cell::plain(&stack.uuid)),
                ]);
                if stack.applications.is_empty() {
                    head
                } else {
                    format!("{head}\n\n{}", apps::table(&stack.applications, &client.login, palette))
                }
            });
            return Ok(());
        }
        Command::Delete { named, volumes } => {
            let (path, _) = named.find(&client, kind).await?;
            console.message(&client.delete(&format!("{path}?delete_volumes={volumes}")).await?);
            return Ok(());
        }
        Command::Start(action) => ("start", json!({}), action),
        Command::Stop(action) => ("stop", json!({}), action),
        Command::Restart { action, pull } => ("restart", json!({"latest": pull}), action),
    };
    let (path, stack) = action.named.find(&client, kind).await?;
    follow(&client, console, &action.wait, &stack.name, client.post(&format!("{path}/{verb}"), &body).await?)
        .await
}

/// Follows each service's deployment in turn, and fails unless all succeed.
pub async fn follow(
    client: &Client,
    console: &Console,
    wait: &Wait,
    name: &str,
    changed: StackChanged,
) -> anyhow::Result<()> {
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for service in &changed.deployments {
        let Some(id) = &service.deployment_uuid else {
            outcomes.push((&service.name, "unchanged"));
            continue;
        };
        console.progress(&console.palette().paint(Tone::Strong, &service.name));
        let Deployment { state, error, .. } = wait.follow(client, console, id).await?;
        outcomes.push((&service.name, state.name()));
        failures.extend(error.map(|cause| format!("{}: {cause}", service.name)));
    }
    let urls = client.login.app_urls(Some(&changed.domains.join(",")));
    let mut report = json!(changed);
    (report["services"], report["urls"]) =
        (json!(std::collections::BTreeMap::from_iter(outcomes.clone())), json!(urls));
    console.result(&report, |palette| {
        let rows = outcomes
            .iter()
            .map(|(service, state)| vec![Cell::plain(format!("  {service}")), Cell::plain(state)]);
        let urls =
            String::from_iter(urls.iter().map(|url| format!("\n  {}", palette.paint(Tone::Strong, url))));
        format!("{}\n{}{urls}", palette.paint(Tone::Strong, name), palette.table(&[], rows))
    });
    failures.iter().for_each(|failure| console.error(failure));
    if failures.is_empty() { Ok(()) } else { Err(AlreadyReported.into()) }
}
