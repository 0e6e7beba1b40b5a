//! `servers`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use coolmesh_control::types::{Drain, Duty, MeshState, NewServer, Server, ServerAdded, Standing};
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
    /// Print the command that installs the agent on a new server, and joins it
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
        /// For a machine that has coold already
        #[arg(long)]
        no_install: bool,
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
    /// Give a server no new replicas; it keeps those that it has
    Cordon {
        /// Its name or uuid
        server: String,
    },
    /// Undo `cordon` or `drain`
    Uncordon {
        /// Its name or uuid
        server: String,
    },
    /// Cordon a server, move its replicas to others, and wait for that
    Drain {
        /// Its name or uuid
        server: String,
        /// Stop waiting after this long; the drain goes on
        #[arg(long, default_value_t = 1800, value_name = "SECS")]
        timeout: u64,
    },
    /// Remove a server that runs no replicas and holds no data
    #[command(aliases = ["rm", "delete"])]
    Remove {
        /// Its name or uuid
        server: String,
        /// At once, whatever it runs: for one that is stolen or gone for good. Its volumes are given up
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    match command.unwrap_or(Command::List) {
        Command::List => {
            let servers: Vec<Server> = client.get("/servers").await?;
            console.result(&servers, |palette| table(&servers, palette));
        }
        Command::Add { name, region, expires, cluster, no_install } => {
            let new =
                NewServer { name, region, expires_in: expires, cluster_uuid: cluster, description: None };
            let ServerAdded { uuid, join_token, install_command, expires_at } =
                client.post("/servers", &new).await?;
            let command = match install_command.filter(|_| !no_install) {
                Some(line) => line.expose().into(),
                None => format!("coold join {}", text::shell_word(join_token.expose())),
            };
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
        Command::Cordon { server } => assign(&client, context, &server, "cordon").await?,
        Command::Uncordon { server } => assign(&client, context, &server, "uncordon").await?,
        Command::Drain { server, timeout } => {
            drain(&client, context, &server, Duration::from_secs(timeout)).await?
        }
        Command::Remove { server, force } => {
            let server = find::server(&client, &server).await?;
            client.delete(&format!("/servers/{}?force={force}", server.uuid)).await?;
            console.result(&json!({"uuid": server.uuid, "name": server.name, "removed": true}), |palette| {
                let next =
                    if server.joined { " To clean up the machine, run `coold leave` on it." } else { "" };
                format!("Removed {}.{next}", palette.paint(Tone::Strong, &server.name))
            });
        }
    }
    Ok(())
}

async fn assign(client: &Client, context: &Context, server: &str, verb: &str) -> anyhow::Result<()> {
    let path = format!("/servers/{}", find::server(client, server).await?.uuid);
    client.post::<Drain>(&format!("{path}/{verb}"), &json!({})).await?;
    let server: Server = client.get(&path).await?;
    context.console.result(&server, |palette| table(std::slice::from_ref(&server), palette));
    Ok(())
}

async fn drain(client: &Client, context: &Context, server: &str, limit: Duration) -> anyhow::Result<()> {
    let (Server { uuid, name, .. }, start) = (find::server(client, server).await?, Instant::now());
    let path = format!("/servers/{uuid}/drain");
    let (mut drain, mut shown): (Drain, _) = (client.post(&path, &json!({})).await?, String::new());
    loop {
        ensure!(drain.duty == Duty::Draining, "somebody has ended the drain of {name}");
        let moving = drain.remaining.iter().filter(|it| it.obstacle.is_none());
        let moving = Vec::from_iter(moving.map(|it| it.application_name.as_str())).join(", ");
        if moving.is_empty() {
            break;
        }
        ensure!(start.elapsed() < limit, "{name} still runs {moving}; `coolmesh events APP` says why");
        if moving != shown {
            context.console.progress(&text::line(&format!("Moving {moving}")));
            shown = moving;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        match client.get(&path).await {
            Err(error) if error.is_transient() => {}
            answer => drain = answer?,
        }
    }
    let stuck = drain
        .remaining
        .iter()
        .filter_map(|it| Some(format!("\n{}: {}", it.application_name, it.obstacle.as_ref()?)));
    if !drain.volumes.is_empty() {
        context.console.note(&format!(
            "it still holds {}; stop what uses them, and `coolmesh volumes move` them",
            drain.volumes.join(", ")
        ));
    }
    ensure!(drain.remaining.is_empty(), "{name} keeps what cannot move:{}", String::from_iter(stuck));
    context
        .console
        .result(&drain, |palette| format!("{} runs no replicas.", palette.paint(Tone::Strong, &name)));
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
            Cell::maybe(server.version.as_ref()),
            Cell::new(Tone::Faint, &server.uuid),
            Cell::plain(Vec::from_iter(traits).join(", ")),
        ]
    });
    let problems = servers.iter().filter_map(|server| {
        let problem = match server.standing {
            Standing::Present | Standing::Missing => {
                format!("{}: {}", server.name, server.configuration_error.as_ref()?)
            }
            standing => format!("{} {}", server.name, standing.describe()),
        };
        Some(format!("\n{}", palette.paint(Tone::Bad, &problem)))
    });
    palette.table(&["SERVER", "STATE", "REGION", "ADDRESS", "SUBNET", "VERSION", "UUID", "LABELS"], rows)
        + &problems.collect::<String>()
}

/// Flux and the mesh each have a view of a server; this is both in a word or two.
pub fn state(server: &Server) -> (Tone, &'static str) {
    match (server.connected, server.mesh_state) {
        _ if !server.joined => (Tone::Faint, "not joined"),
        _ if server.standing.is_given_up() => (Tone::Bad, server.standing.name()),
        (true, MeshState::Alive) if server.duty != Duty::Open => (Tone::Busy, server.duty.name()),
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
