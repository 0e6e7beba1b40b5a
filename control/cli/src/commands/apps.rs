//! `apps`.

use coolmesh_control::types::{Application, DeploymentPage, Replica};
use coolmesh_schema::facts::Health;
use serde_json::json;

use super::find::{self, AppArgs};
use crate::{
    Context,
    client::Client,
    login::Login,
    text::{self, Cell, Palette, Tone},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the apps (the default)
    #[command(alias = "ls")]
    List,
    /// Show an app and its replicas
    Show(AppArgs),
    /// Delete an app with its containers, domains and history
    #[command(aliases = ["rm", "remove"])]
    Delete {
        #[command(flatten)]
        app: AppArgs,
        /// Delete its volumes too, with their data
        #[arg(long)]
        volumes: bool,
    },
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Command::List) {
        Command::List => {
            let apps: Vec<Application> = client.get("/applications").await?;
            console.result(&apps, |palette| table(&apps, &client.login, palette));
        }
        Command::Show(wanted) => {
            let app = find::app(&client, &wanted).await?;
            let history = client.get(&format!("/deployments/applications/{}?take=1", app.uuid)).await?;
            console.result(&app, |palette| details(&app, &history, &client.login, palette));
        }
        Command::Delete { app: wanted, volumes } => {
            let app = find::app(&client, &wanted).await?;
            client.delete(&format!("/applications/{}?delete_volumes={volumes}", app.uuid)).await?;
            console.result(&json!({"uuid": app.uuid, "name": app.name, "deleted": true}), |palette| {
                format!(
                    "Deleted {}. Its containers are being removed.",
                    palette.paint(Tone::Strong, &app.name)
                )
            });
        }
    }
    Ok(())
}

pub fn table(apps: &[Application], login: &Login, palette: Palette) -> String {
    if apps.is_empty() {
        return "No apps yet. Deploy one with `coolmesh deploy --name web --image REF --port 80`.".into();
    }
    let rows = apps.iter().map(|app| {
        vec![
            Cell::new(Tone::Strong, &app.name),
            state(app),
            Cell::plain(serving(app)),
            Cell::plain(&app.namespace),
            Cell::plain(&app.image),
            Cell::plain(login.app_urls(app.fqdn.as_deref()).join(" ")),
        ]
    });
    palette.table(&["APP", "STATE", "SERVING", "NAMESPACE", "IMAGE", "URL"], rows)
}

fn details(app: &Application, history: &DeploymentPage, login: &Login, palette: Palette) -> String {
    let command: Vec<_> = app.command.iter().map(|word| text::shell_word(word)).collect();
    let last = history.deployments.first().map(|last| {
        let cause = last.error.as_ref().and_then(|error| error.lines().next());
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        format!("release {}, {} at {}{cause}", last.release, last.status.replace('_', " "), last.updated_at)
    });
    let fields = palette.fields([
        ("App", Cell::new(Tone::Strong, &app.name)),
        ("State", state(app)),
        ("Serving", Cell::maybe(app.release.map(|release| format!("{} of release {release}", serving(app))))),
        ("URL", Cell::plain(login.app_urls(app.fqdn.as_deref()).join(" "))),
        ("Internal name", Cell::plain(internal_name(app))),
        ("Image", Cell::plain(&app.image)),
        ("Command", Cell::plain(command.join(" "))),
        ("Ports", Cell::plain(&app.ports_exposes)),
        ("Last deployment", Cell::maybe(last)),
        ("UUID", Cell::plain(&app.uuid)),
    ]);
    if app.replica_status.is_empty() {
        return fields;
    }
    let headings = ["REPLICA", "STATE", "SERVER", "REGION", "ADDRESS", "RESTARTS"];
    format!("{fields}\n\n{}", palette.table(&headings, app.replica_status.iter().map(replica_row)))
}

fn replica_row(replica: &Replica) -> Vec<Cell> {
    let state = match replica.health {
        Some(Health::Healthy) if replica.serving => "healthy",
        Some(Health::Starting) if replica.state == "running" => "starting",
        Some(Health::Unhealthy) if replica.state == "running" => "unhealthy",
        _ => &replica.state,
    };
    vec![
        Cell::plain(&replica.container),
        Cell::new(if replica.serving { Tone::Good } else { Tone::Bad }, state),
        Cell::plain(&replica.server_name),
        Cell::maybe(replica.region.as_ref()),
        Cell::maybe(replica.address),
        Cell::plain(replica.restarts),
    ]
}

pub fn internal_name(app: &Application) -> String {
    format!("{}.{}.coolify.internal", app.service, app.namespace)
}

fn state(app: &Application) -> Cell {
    match app.status.split(':').next().unwrap_or_default() {
        "running" => Cell::new(Tone::Good, "running"),
        "exited" => Cell::new(Tone::Bad, "not running"),
        other => Cell::new(Tone::Busy, other),
    }
}

fn serving(app: &Application) -> String {
    let serving = app.replica_status.iter().filter(|replica| replica.serving).count();
    // `replicas` may already be that of a release that has not arrived.
    let wanted = if app.replica_status.is_empty() { app.replicas as usize } else { app.replica_status.len() };
    format!("{serving}/{wanted}")
}
