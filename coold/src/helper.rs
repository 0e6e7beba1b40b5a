//! The processes that coold starts from its own program.

use anyhow::Result;

use crate::{dns::standby, network, runtime::sandbox};

#[derive(clap::Subcommand)]
pub enum Role {
    /// Be the WireGuard device, where the kernel has none
    Wireguard,
    /// Hold the DNS sockets, and answer on them while the agent is away
    Dns { orders: String },
    /// Run one program of a build in its sandbox
    Build {
        orders: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

impl Role {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Wireguard => network::run_userspace(),
            Self::Dns { orders } => standby::run(&orders),
            Self::Build { orders, command } => sandbox::run(&orders, &command),
        }
    }
}
