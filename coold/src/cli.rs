//! The `coold` command.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use coolmesh_ops::manual;
use coolmesh_schema::{
    enrolment::{Enrolment, JoinToken},
    facts::Member,
    primitives::MeshMembers,
};
use serde_json::Value;

use crate::{
    agent, daemon,
    data_dir::{DataDir, Entry},
    doctor,
    enrol::{self, Membership},
    local, runtime,
    settings::Settings,
    standalone, table,
};

const MAX_SQL_ROWS: usize = 1_000_000;

/// The coolmesh agent: runs containers, networks and DNS on one host.
#[derive(Parser)]
#[command(name = "coold", version)]
struct Cli {
    /// Where this host keeps its identity and state
    #[arg(long, global = true, env = "COOLIFY_COOLD_DATA_DIR", default_value = DataDir::DEFAULT)]
    data_dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Join a cluster, save the settings given, and start the agent in the background
    Join {
        /// From `coolmesh servers add`; `-` reads it from standard input
        #[arg(required_unless_present = "identity")]
        token: Option<String>,
        /// Join by a file from `coold mesh issue` instead, or take a renewed one
        #[arg(long, value_name = "FILE", conflicts_with = "token")]
        identity: Option<PathBuf>,
        /// Only join, for a supervisor that will call `coold run`
        #[arg(long)]
        no_start: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Run the agent in the foreground
    Run(Settings),
    /// Start the agent in the background, and wait until it is ready
    Start(Settings),
    /// Stop the agent; containers and their network keep running
    Stop,
    /// Leave the cluster: remove this host's containers, network, firewall table and identity
    Leave,
    /// List the cluster's hosts, as this one sees them
    Members {
        #[arg(long)]
        json: bool,
    },
    /// Query this host's replica, read-only; the views are hosts, containers and endpoints
    Sql {
        query: String,
        /// Print an array with an object for each row
        #[arg(long)]
        json: bool,
    },
    /// Run a primitive on this host, and print its reply
    Call {
        /// Such as '{"type": "containers.list"}'; `-` reads it from standard input
        command: String,
    },
    /// Check that this host can run coold, and say how to mend what is wrong
    Doctor {
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Make a cluster's authority and its hosts' identities, for a control plane of your own
    #[command(subcommand)]
    Mesh(standalone::Action),
    /// Be one of the processes that outlive the agent
    #[command(hide = true, subcommand)]
    Helper(crate::helper::Role),
}

pub fn main() -> ExitCode {
    if let Some(code) = manual::write_if_asked(Cli::command) {
        return code;
    }
    let cli = Cli::parse();
    let outcome = match cli.action {
        Action::Helper(role) => role.run(),
        action => DataDir::new(&cli.data_dir).and_then(|dir| {
            // The agent waits far more than it computes, and each thread costs memory.
            let runtime =
                tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
            let outcome = runtime.block_on(perform(&dir, action));
            runtime.shutdown_background();
            outcome
        }),
    };
    match outcome {
        Err(error)
            if error.downcast_ref::<io::Error>().is_none_or(|e| e.kind() != io::ErrorKind::BrokenPipe) =>
        {
            eprintln!("coold: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

async fn perform(dir: &DataDir, action: Action) -> Result<()> {
    match action {
        Action::Join { token, identity, no_start, settings } => {
            let mut settings = settings.over_saved(dir)?;
            let joined = match identity {
                Some(file) => join_by_identity(dir, &file, &mut settings)?,
                None => {
                    let token: JoinToken = argument_or_input(token.unwrap_or_default())?.parse()?;
                    require_fit(dir, &settings)?;
                    enrol::join(dir, &token, &mut settings).await?
                }
            };
            print(&format!("Joined as {joined}."))?;
            if no_start {
                return Ok(());
            }
            let mend = "this host has joined; once the cause is mended, run `coold start`";
            daemon::start(dir, &settings).await.context(mend)?;
            print(&format!("coold is running; its log is {}.", daemon::log(dir, &settings)))
        }
        Action::Run(settings) => agent::run(dir, &settings.over_saved(dir)?).await,
        Action::Mesh(action) => print(&action.run()?),
        Action::Start(settings) => {
            Membership::load(dir)?;
            if daemon::is_claimed(dir) && settings != Settings::default() {
                eprintln!(
                    "coold: it is already running, and keeps the settings that it started with; to change \
                     them, run `coold stop` first"
                );
            }
            daemon::start(dir, &settings.over_saved(dir)?).await
        }
        Action::Stop => daemon::stop(dir).await,
        Action::Leave => leave(dir).await,
        Action::Members { json } => {
            let members = local::Client::new(dir)?.call(&MeshMembers {}).await?;
            print(&if json { serde_json::to_string_pretty(&members)? } else { members_table(&members)? })
        }
        Action::Sql { query, json } => print(&sql(dir, &query, json)?),
        Action::Call { command } => {
            let reply = local::Client::new(dir)?.call_raw(argument_or_input(command)?).await?;
            print(&String::from_utf8_lossy(&reply))
        }
        Action::Doctor { json, settings } => doctor::run(dir, &settings.over_saved(dir)?, json).await,
        Action::Helper(_) => unreachable!("it runs outside tokio"),
    }
}

/// Checked before anything is spent or saved.
fn require_fit(dir: &DataDir, settings: &Settings) -> Result<()> {
    enrol::require_unjoined(dir)?;
    if settings.has_runtime() {
        runtime::check_host()?;
        runtime::check_ports(settings)?;
    }
    Ok(())
}

fn join_by_identity(dir: &DataDir, file: &Path, settings: &mut Settings) -> Result<Enrolment> {
    let identity = enrol::read_identity(file, settings)?;
    if !enrol::holds(dir, &identity) {
        require_fit(dir, settings)?;
    }
    enrol::adopt(dir, identity, settings)
}

async fn leave(dir: &DataDir) -> Result<()> {
    if !dir.root().try_exists()? {
        return Ok(());
    }
    let settings = Settings::default().over_saved(dir)?;
    local::Client::new(dir)?.announce_leave().await;
    daemon::stop(dir).await?;
    runtime::remove(dir, &settings).await?;
    dir.remove()
}

fn members_table(members: &[Member]) -> Result<String> {
    let row = |member: &Member| {
        let mut fields = serde_json::to_value(member)?;
        fields["round_trip"] = member.round_trip_us.map(|us| format!("{:.1} ms", us as f64 / 1000.0)).into();
        Ok(["id", "state", "region", "address", "round_trip", "lag"].map(|key| fields[key].take()).to_vec())
    };
    let rows = members.iter().map(row).collect::<Result<Vec<_>>>()?;
    Ok(table::render(&["HOST", "STATE", "REGION", "ADDRESS", "ROUND TRIP", "LAG"], &rows))
}

fn sql(dir: &DataDir, query: &str, json: bool) -> Result<String> {
    let found = coolmesh_mesh::query(&dir.path(Entry::Mesh), query, MAX_SQL_ROWS + 1)?;
    anyhow::ensure!(
        found.rows.len() <= MAX_SQL_ROWS,
        "the query gives over {MAX_SQL_ROWS} rows; add a LIMIT"
    );
    if !json {
        return Ok(table::render(&found.columns, &found.rows));
    }
    let object = |row: Vec<Value>| Value::Object(found.columns.iter().cloned().zip(row).collect());
    Ok(serde_json::to_string_pretty(&found.rows.into_iter().map(object).collect::<Vec<_>>())?)
}

fn argument_or_input(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let limit = coolmesh_schema::envelope::MAX_DISPATCH_BYTES;
    let text =
        io::read_to_string(io::stdin().take(limit as u64 + 1)).context("cannot read standard input")?;
    anyhow::ensure!(text.len() <= limit, "standard input is over {limit} bytes");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}
