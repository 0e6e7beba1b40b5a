//! `releases`, `deployments` and `events`.

use coolmesh_control::types::{Deployment, DeploymentId, DeploymentPage, Event, Release};

use super::{
    find::{self, AppArgs},
    stacks::{DATABASES, Named, SERVICES},
};
use crate::{
    Context,
    client::Client,
    text::{self, Cell, Tone},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an app's releases
    Releases(AppArgs),
    /// List an app's deployments, or print the log of one
    Deployments {
        #[command(flatten)]
        app: AppArgs,
        /// The deployment's uuid
        deployment: Option<DeploymentId>,
    },
    /// List what has happened to an app, or to something else
    Events {
        #[command(flatten)]
        resource: AppArgs,
        /// What kind of thing is named
        #[arg(long, default_value = "app", value_parser = ["app", "stack", "database", "environment", "project", "server", "cluster"])]
        of: String,
        /// Print new events as they happen
        #[arg(long, short)]
        follow: bool,
    },
}

pub async fn run(command: Command, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command {
        Command::Releases(app) => {
            let releases: Vec<Release> =
                client.get(&find::app_path(&client, &app, "releases").await?).await?;
            console.list(&releases, &["RELEASE", "STATE", "SOURCE", "COMMIT", "CREATED"], |it| {
                let state = match it.served_at {
                    _ if it.serving => Cell::new(Tone::Good, "serving"),
                    Some(_) => Cell::plain("has served"),
                    None => Cell::new(Tone::Faint, "never served"),
                };
                let commit = it.commit.as_ref().map(|commit| format!("{commit:.12}"));
                vec![
                    Cell::plain(it.number),
                    state,
                    Cell::plain(&it.image),
                    Cell::maybe(commit),
                    Cell::plain(&it.created_at),
                ]
            });
        }
        Command::Deployments { deployment: Some(id), .. } => {
            let deployment: Deployment = client.get(&format!("/deployments/{id}")).await?;
            let entries = deployment.entries()?.into_iter().map(|entry| text::lines(&entry.output));
            console.result(&deployment, |_| Vec::from_iter(entries).join("\n"));
        }
        Command::Deployments { app, .. } => {
            let app = find::app(&client, &app).await?;
            let page: DeploymentPage =
                client.get(&format!("/deployments/applications/{}?take=20", app.uuid)).await?;
            console.list(
                &page.deployments,
                &["DEPLOYMENT", "KIND", "RELEASE", "STATE", "CREATED", "CAUSE"],
                |it| {
                    let cause = Cell::maybe(it.error.as_ref().and_then(|error| error.lines().next()));
                    let (id, kind, state) =
                        (Cell::plain(&it.deployment_uuid), it.kind.name(), it.state.name());
                    vec![
                        id,
                        Cell::plain(kind),
                        Cell::plain(it.release),
                        Cell::plain(state),
                        Cell::plain(&it.created_at),
                        cause,
                    ]
                },
            );
        }
        Command::Events { resource, of, follow } => events(&client, &resource, &of, follow, context).await?,
    }
    Ok(())
}

async fn events(
    client: &Client,
    resource: &AppArgs,
    kind: &str,
    follow: bool,
    context: &Context,
) -> anyhow::Result<()> {
    let (name, console) = (&resource.app, &context.console);
    let named = Named { name: name.clone(), environment: resource.environment.clone() };
    let path = match kind {
        "stack" => named.find(client, SERVICES).await?.0 + "/events",
        "database" => named.find(client, DATABASES).await?.0 + "/events",
        "server" => format!("/servers/{}/events", find::server(client, name).await?.uuid),
        "project" => format!("/projects/{}/events", find::project(client, name).await?.uuid),
        "cluster" => format!("/clusters/{}/events", find::cluster(client, name).await?.uuid),
        "environment" => find::environment_path(client, name).await? + "/events",
        _ => find::app_path(client, resource, "events").await?,
    };
    if follow {
        let print = |it: Event| {
            let line = match console.json {
                true => text::json(&serde_json::json!(it).to_string()),
                false => text::line(&format!("{}  {}  {}", it.created_at, it.kind, it.message)),
            };
            console.pass((line + "\n").as_bytes(), false)
        };
        return client.follow(&format!("{path}/follow"), print).await;
    }
    console.list(&client.get::<Vec<Event>>(&path).await?, &["TIME", "KIND", "WHAT"], |it| {
        [&it.created_at, &it.kind, &it.message].map(Cell::plain).into()
    });
    Ok(())
}
