//! `servers`.

use coolmesh_control::api::types::{MeshState, NewServer, Server, ServerAdded};
use serde_json::json;

use super::{deploy::pairs, find};
use crate::{
    Context,
    client::Client,
    text::{self, Cell, Palette, Tone},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the servers (the default)
    #[command(alias = "ls")]
    List,
    /// Print the command that joins a new server
    Add {
        /// Its name [default: its host name]
        #[arg(long)]
        name: Option<String>,
        /// Where it stands; traffic prefers replicas in the same region
        #[arg(long)]
        region: Option<String>,
        /// How long the join token lasts [default: 3600]
        #[arg(long, value_name = "SECS")]
        expires: Option<u32>,
        /// The cluster's uuid, if the team has several
        #[arg(long, value_name = "UUID")]
        cluster: Option<String>,
    },
    /// Change a server's labels or its role
    Update {
        /// Its name or uuid
        server: String,
        /// Replaces its labels. Repeat for more; '' removes them all
        #[arg(long, value_name = "KEY=VALUE")]
        label: Vec<String>,
        /// Whether it is given builds first, and no replicas
        #[arg(long, value_name = "BOOL")]
        build_server: Option<bool>,
    },
    /// Remove a server that runs no replicas
    #[command(aliases = ["rm", "delete"])]
    Remove {
        /// Its name or uuid
        server: String,
    },
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Command::List) {
        Command::List => {
            let servers: Vec<Server> = client.get("/servers").await?;
            console.result(&servers, |palette| table(&servers, palette));
        }
        Command::Add { name, region, expires, cluster } => {
            let new =
                NewServer { name, region, expires_in: expires, cluster_uuid: cluster, description: None };
            let ServerAdded { uuid, join_token, expires_at } = client.post("/servers", &new).await?;
            let command = format!("coold join {}", text::shell_word(join_token.expose()));
            if !console.json && console.stdout_is_terminal() {
                let until = text::line(&expires_at);
                console.progress(&format!(
                    "Run this as root on the new server. It works once, until {until}.\n"
                ));
            }
            let result =
                json!({"uuid": uuid, "token": join_token, "command": command, "expires_at": expires_at});
            console.result(&result, |_| text::line(&command));
        }
        Command::Update { server, label, build_server } => {
            let body = json!({"labels": pairs("--label", &label)?, "is_build_server": build_server});
            let server: Server = client
                .patch(&format!("/servers/{}", find::server(&client, &server).await?.uuid), &body)
                .await?;
            console.result(&server, |palette| table(std::slice::from_ref(&server), palette));
        }
        Command::Remove { server } => {
            let server = find::server(&client, &server).await?;
            client.delete(&format!("/servers/{}", server.uuid)).await?;
            console.result(&json!({"uuid": server.uuid, "name": server.name, "removed": true}), |palette| {
                let next =
                    if server.joined { " To clean up the machine, run `coold leave` on it." } else { "" };
                format!("Removed {}.{next}", palette.paint(Tone::Strong, &server.name))
            });
        }
    }
    Ok(())
}

pub fn table(servers: &[Server], palette: Palette) -> String {
    if servers.is_empty() {
        return "No servers yet. Add one with `coolmesh servers add`.".into();
    }
    let rows = servers.iter().map(|server| {
        let (tone, state) = state(server);
        let role =
            [(server.settings.is_build_server, "build server"), (server.settings.is_builder, "builder")];
        let role = role.into_iter().find_map(|(is, name)| is.then(|| name.to_owned()));
        let traits =
            role.into_iter().chain(server.labels.iter().map(|(key, value)| format!("{key}={value}")));
        vec![
            Cell::new(Tone::Strong, &server.name),
            Cell::new(tone, state),
            Cell::plain(&server.region),
            Cell::plain(&server.ip),
            Cell::maybe(server.subnet),
            Cell::new(Tone::Faint, &server.uuid),
            Cell::plain(Vec::from_iter(traits).join(", ")),
        ]
    });
    let problems = servers.iter().filter_map(|server| {
        let problem = format!("{}: {}", server.name, server.configuration_error.as_ref()?);
        Some(format!("\n{}", palette.paint(Tone::Bad, &problem)))
    });
    palette.table(&["SERVER", "STATE", "REGION", "ADDRESS", "SUBNET", "UUID", "LABELS"], rows)
        + &problems.collect::<String>()
}

/// Flux and the mesh each have a view of a server; this is both in a word or two.
pub fn state(server: &Server) -> (Tone, &'static str) {
    match (server.connected, server.mesh_state) {
        _ if !server.joined => (Tone::Faint, "not joined"),
        _ if server.settings.is_usable && server.configuration_error.is_some() => {
            (Tone::Bad, "misconfigured")
        }
        _ if server.settings.is_usable => (Tone::Good, "ready"),
        (true, MeshState::Alive) => (Tone::Busy, "no runtime"),
        (true, _) => (Tone::Busy, "not in the mesh"),
        (false, MeshState::Alive) => (Tone::Busy, "not connected"),
        (false, MeshState::Left) => (Tone::Faint, "left"),
        (false, MeshState::Down) => (Tone::Bad, "down"),
        (false, MeshState::Unknown) => (Tone::Bad, "unreachable"),
    }
}
