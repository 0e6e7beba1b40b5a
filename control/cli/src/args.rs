//! The command line. Each command's own flags stand beside its code.

use clap::{Parser, Subcommand};

use crate::{
    commands::{apps, control, deploy, logs, servers, session},
    local,
};

/// Deploy apps across your own servers.
#[derive(Parser)]
#[command(name = "coolmesh", version = coolmesh_schema::VERSION)]
#[command(
    after_help = "Commands reach the API at COOLMESH_URL with COOLMESH_TOKEN, or else by the saved login."
)]
pub struct Cli {
    /// Print the result, or the error, as one JSON value
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the control plane, Flux and coold on this machine, in the background
    Up(local::UpArgs),
    /// Undo `up`: remove its containers, network and data
    Down(local::DownArgs),
    /// Create or update an app, and wait until it runs
    Deploy(Box<deploy::Args>),
    /// Show servers, apps and unfinished deployments
    Status,
    /// Print the last lines of an app's output
    Logs(logs::Args),
    /// List, show or delete apps
    Apps {
        #[command(subcommand)]
        command: Option<apps::Command>,
    },
    /// List, add or remove servers
    Servers {
        #[command(subcommand)]
        command: Option<servers::Command>,
    },
    /// Check an API token and save it
    Login(session::LoginArgs),
    /// Forget the saved login
    Logout,
    /// Make the control plane's database, keys and first token
    Init(control::InitArgs),
    /// Run the control plane in the foreground
    Serve(control::ServeArgs),
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definitions_agree_with_each_other() {
        super::Cli::command().debug_assert();
    }
}
