//! The `coolmesh` command: a client of the REST API, and the way to run the control plane.

mod args;
mod client;
mod commands;
mod console;
mod dotenv;
mod failover;
mod files;
mod local;
mod login;
mod text;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser};
use coolmesh_schema::secret::Secret;
use serde_json::json;

pub use crate::console::{Console, Stream};
use crate::{
    args::{Cli, Command},
    client::ApiError,
    console::{AlreadyReported, Exit},
    login::Login,
};

const FAILURE: u8 = 1;
const USAGE: u8 = 2;

/// What a command takes from the process that it runs in.
pub struct Context {
    pub console: Console,
    /// `COOLMESH_URL`.
    pub url: Option<String>,
    /// `COOLMESH_TOKEN`.
    pub token: Option<Secret>,
    /// The folder of the saved login.
    pub config_dir: Option<PathBuf>,
}

impl Context {
    fn of_process() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")));
        Self {
            console: Console::of_process(),
            url: variable("COOLMESH_URL"),
            token: variable("COOLMESH_TOKEN").map(Secret::from),
            config_dir: config.map(|dir| dir.join("coolmesh")),
        }
    }
}

#[tokio::main]
pub async fn main() -> ExitCode {
    if let Some(code) = coolmesh_ops::manual::write_if_asked(Cli::command) {
        return code;
    }
    run(std::env::args_os().collect(), Context::of_process()).await.into()
}

/// Runs one command line, and returns its exit status.
pub async fn run(args: Vec<OsString>, mut context: Context) -> u8 {
    let status = match Cli::try_parse_from(&args) {
        Ok(cli) => {
            context.console.json = cli.json;
            execute(cli.command, &context).await.map_or_else(|error| report(&error, &context), |()| 0)
        }
        Err(error) => {
            context.console.json = args.iter().take_while(|arg| *arg != "--").any(|arg| arg == "--json");
            report_usage(&error, &context.console)
        }
    };
    match context.console.lost_output() {
        Some(cause) => {
            context.console.error(&format!("cannot write the output: {cause}"));
            FAILURE
        }
        None => status,
    }
}

async fn execute(command: Command, context: &Context) -> anyhow::Result<()> {
    match command {
        Command::Up(args) => local::up(args, context).await,
        Command::Down(args) => local::down(args, context).await,
        Command::Deploy(args) => commands::deploy::run(*args, context).await,
        Command::Compose(command) => commands::compose::run(command, context).await,
        Command::Templates { command } => commands::compose::templates::run(command, context).await,
        Command::Databases { command } => commands::databases::run(command, context).await,
        Command::Backups { command } => commands::backups::run(command, context).await,
        Command::Storages { command } => commands::storages::run(command, context).await,
        Command::Status => commands::status::run(context).await,
        Command::Logs(args) => commands::logs::run(args, context).await,
        Command::Exec(args) => commands::exec::run(args, context).await,
        Command::Lifecycle(command) => commands::lifecycle::run(command, context).await,
        Command::History(command) => commands::history::run(command, context).await,
        Command::Env(command) => commands::variables::run(command, context).await,
        Command::Connections(command) => commands::attachments::connections(command, context).await,
        Command::Volumes { command } => commands::attachments::volumes(command, context).await,
        Command::Schedules(command) => commands::schedules::run(command, context).await,
        Command::Webhook(command) => commands::webhooks::run(command, context).await,
        Command::Previews(command) => commands::webhooks::previews(command, context).await,
        Command::Registries { command } => commands::credentials::registries(command, context).await,
        Command::Keys { command } => commands::credentials::keys(command, context).await,
        Command::Certificates { command } => commands::credentials::certificates(command, context).await,
        Command::RotateKey => commands::credentials::rotate_key(context).await,
        Command::Apps { command } => commands::apps::run(command, context).await,
        Command::Servers { command } => commands::servers::run(command, context).await,
        Command::Cloud { command } => commands::cloud::run(command, context).await,
        Command::Billing { command } => commands::billing::run(command, context).await,
        Command::Account { command } => commands::account::run(command, context).await,
        Command::Tokens { command } => commands::account::tokens(command, context).await,
        Command::Members { command } => commands::team::members(command, context).await,
        Command::Teams { command } => commands::team::teams(command, context).await,
        Command::Projects { command } => commands::projects::projects(command, context).await,
        Command::Clusters { command } => commands::projects::clusters(command, context).await,
        Command::Channels { command } => commands::channels::run(command, context).await,
        Command::Users { command } => commands::installation::users(command, context).await,
        Command::Sso { command } => commands::installation::sso(command, context).await,
        Command::Settings(args) => commands::installation::settings(args, context).await,
        Command::Audit(args) => commands::audit::run(args, context).await,
        Command::Session(command) => commands::session::run(command, context).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "coolmesh", &mut script);
            context.console.pass(&script, false);
            Ok(())
        }
        Command::Dashboard(args) => commands::control::dashboard(args, context).await,
        Command::SetupSecret(args) => commands::control::setup_secret(args, context).await,
        Command::Init(args) => commands::control::init(args, context).await,
        Command::Backup(args) => commands::control::backup(args, context).await,
        Command::Restore(args) => commands::control::restore(args, context).await,
        Command::Nodes { command } => commands::nodes::run(command, context).await,
        Command::Serve(args) => commands::serve::run(args, context).await,
    }
}

fn report(error: &anyhow::Error, context: &Context) -> u8 {
    let console = &context.console;
    if error.is::<AlreadyReported>() {
        return FAILURE;
    }
    if let Some(Exit(status)) = error.downcast_ref() {
        return *status;
    }
    let message = text::causes(error);
    if console.json {
        let mut object = json!({"error": message});
        if let Some(ApiError::Refused { status, answer }) = error.downcast_ref() {
            object["http_status"] = status.as_u16().into();
            if !answer.errors.is_empty() {
                object["errors"] = json!(answer.errors);
            }
        }
        console.print_json(&object);
    } else {
        console.error(&message);
        let is_from_up = || Login::current(context).is_ok_and(|login| login.local.is_some());
        if matches!(error.downcast_ref(), Some(ApiError::Unreachable { .. })) && is_from_up() {
            console.note("`coolmesh up` starts it again");
        }
    }
    FAILURE
}

/// Help and the version come here too.
fn report_usage(error: &clap::Error, console: &Console) -> u8 {
    let text = error.render().to_string();
    if !error.use_stderr() {
        console.print(text.trim_end());
        return 0;
    }
    if console.json {
        console.print_json(&json!({"error": text.trim().trim_start_matches("error: ")}));
    } else {
        console.progress(&text::lines(text.trim_end()));
    }
    USAGE
}
