//! The command line. Each command's own flags stand beside its code.

use clap::{Parser, Subcommand};

use crate::{
    commands::{
        account, apps, attachments, audit, backups, billing, channels, cloud, compose, control, credentials,
        databases, deploy, exec, history, installation, lifecycle, logs, nodes, projects, schedules, serve,
        servers, session, storages, team, variables, webhooks,
    },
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
    #[command(flatten)]
    Lifecycle(lifecycle::Command),
    /// Check, deploy and manage compose stacks
    #[command(subcommand)]
    Compose(compose::Command),
    /// List or import the templates of stacks
    Templates {
        #[command(subcommand)]
        command: Option<compose::templates::Command>,
    },
    /// List, make or link databases
    #[command(alias = "db")]
    Databases {
        #[command(subcommand)]
        command: Option<databases::Command>,
    },
    /// Back up databases and volumes, and restore them
    Backups {
        #[command(subcommand)]
        command: Option<backups::Command>,
    },
    /// List or change where backups go
    Storages {
        #[command(subcommand)]
        command: Option<storages::Command>,
    },
    /// Show servers, apps and unfinished deployments
    Status,
    /// Print the last lines of an app's output
    Logs(logs::Args),
    /// Run a command, or a shell, in one of an app's replicas
    Exec(exec::Args),
    #[command(flatten)]
    History(history::Command),
    /// List, set or delete variables
    #[command(subcommand)]
    Env(variables::Command),
    /// Let apps of different environments reach each other
    #[command(subcommand)]
    Connections(attachments::Connections),
    /// Run commands by the clock
    #[command(subcommand)]
    Schedules(schedules::Command),
    /// Have a forge deploy an app
    #[command(subcommand)]
    Webhook(webhooks::Command),
    /// List or remove the previews of pull requests
    #[command(subcommand)]
    Previews(webhooks::Previews),
    /// List, move or delete volumes
    Volumes {
        #[command(subcommand)]
        command: Option<attachments::Volumes>,
    },
    /// List, add or delete logins to private registries
    Registries {
        #[command(subcommand)]
        command: Option<credentials::Registries>,
    },
    /// List, add or delete deploy keys
    Keys {
        #[command(subcommand)]
        command: Option<credentials::Keys>,
    },
    /// List, upload or delete certificates
    #[command(alias = "certs")]
    Certificates {
        #[command(subcommand)]
        command: Option<credentials::Certs>,
    },
    /// List, show or delete apps
    Apps {
        #[command(subcommand)]
        command: Option<apps::Command>,
    },
    /// List, add, drain or remove servers
    Servers {
        #[command(subcommand)]
        command: Option<servers::Command>,
    },
    /// Rent servers from Hetzner or DigitalOcean
    Cloud {
        #[command(subcommand)]
        command: Option<cloud::Command>,
    },
    /// Show the team's plan and usage, or subscribe; set plans, as an administrator
    Billing {
        #[command(subcommand)]
        command: Option<billing::Command>,
    },
    /// List or remove control nodes
    Nodes {
        #[command(subcommand)]
        command: Option<nodes::Command>,
    },
    /// Show or change your own account
    Account {
        #[command(subcommand)]
        command: Option<account::Command>,
    },
    /// List, make or delete API tokens
    Tokens {
        #[command(subcommand)]
        command: Option<account::Tokens>,
    },
    /// List, invite, change or remove the team's members
    Members {
        #[command(subcommand)]
        command: Option<team::Members>,
    },
    /// List, make, rename or leave teams
    Teams {
        #[command(subcommand)]
        command: Option<team::Teams>,
    },
    /// List or change projects and their environments
    Projects {
        #[command(subcommand)]
        command: Option<projects::Projects>,
    },
    /// List, make or share clusters
    Clusters {
        #[command(subcommand)]
        command: Option<projects::Clusters>,
    },
    /// List or change where notifications go
    Channels {
        #[command(subcommand)]
        command: Option<channels::Command>,
    },
    /// List or change accounts, as an administrator
    Users {
        #[command(subcommand)]
        command: Option<installation::Users>,
    },
    /// List or change identity providers, as an administrator
    Sso {
        #[command(subcommand)]
        command: Option<installation::Sso>,
    },
    /// Show or change the installation's settings, as an administrator
    Settings(installation::SettingsArgs),
    /// Search or export the audit log
    Audit(audit::Args),
    #[command(flatten)]
    Session(session::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Print a link that signs you in to the dashboard; run it on a control node
    Dashboard(control::DashboardArgs),
    /// Print the one-time secret that makes the first administrator
    SetupSecret(control::SetupSecretArgs),
    /// Make the control plane's database, keys and first token
    Init(control::InitArgs),
    /// Run the control plane in the foreground
    Serve(serve::Args),
    /// Write the control plane's database to a file, while it runs
    Backup(control::BackupArgs),
    /// Make a control node out of a backup, on SQLite or PostgreSQL
    Restore(control::RestoreArgs),
    /// Put every stored secret under a new master key
    RotateKey,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_definitions_agree_with_each_other() {
        super::Cli::command().debug_assert();
    }
}
