//! What an operator can set.

mod file;
mod sources;
mod values;

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use coolmesh_schema::{envelope::DEFAULT_SOCKET_PATH, secret::Secret};
use tracing::level_filters::LevelFilter;

pub use self::sources::Given;
use self::values::{Switch, http_url, positive_seconds, seconds, secret};

/// Routes typed requests from a Unix socket to the hosts that are connected.
#[derive(Debug, Clone, Parser)]
#[command(name = "flux", version = coolmesh_schema::VERSION, args_override_self = true)]
#[command(
    after_help = "A setting such as --grpc-bind is also the variable COOLIFY_FLUX_GRPC_BIND, and the key \
    grpc_bind in the --config file. A flag wins over a variable, and a variable over the file."
)]
pub struct Settings {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print the settings in force, as TOML with no secrets, and exit
    #[arg(long)]
    pub print_config: bool,

    /// Where hosts connect
    #[arg(long, value_name = "IP:PORT")]
    pub grpc_bind: SocketAddr,
    /// Allow a wildcard address in --grpc-bind
    #[arg(long, switch = false)]
    pub allow_public_bind: bool,
    /// The certificate chain that hosts see, as PEM [default: no TLS]
    #[arg(long, value_name = "FILE")]
    pub tls_cert_path: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key_path: Option<PathBuf>,
    /// Where the control plane connects
    #[arg(long, default_value = DEFAULT_SOCKET_PATH, value_name = "PATH")]
    pub unix_socket_path: PathBuf,
    /// A group, by name or number, that may use the socket too
    #[arg(long, value_name = "GROUP")]
    pub unix_socket_group: Option<String>,
    /// Serve /metrics and /health on this address
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_bind: Option<SocketAddr>,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    pub log_level: LevelFilter,
    /// How each line of the log is written
    #[arg(long, default_value = "text", ignore_case = true, value_name = "FORMAT")]
    pub log_format: LogFormat,

    /// The public key for host tokens with no `kid` or the default one, as PEM
    #[arg(long, default_value = "/etc/coolify/jwt.pub", value_name = "FILE")]
    pub jwt_public_key_path: PathBuf,
    /// A folder of further public keys, each named `<kid>.pub`
    #[arg(long, value_name = "DIR")]
    pub jwt_keys_dir: Option<PathBuf>,
    /// Refuse tokens with longer than this left; 0 for no limit
    #[arg(long, default_value = "3600", value_parser = seconds, value_name = "SECS")]
    pub max_token_lifetime_secs: Duration,
    /// Where revoked tokens are kept
    #[arg(long, default_value = "/var/lib/coolify/flux/revocations.json", value_name = "FILE")]
    pub revocation_path: PathBuf,
    /// A token's `sub` must be the host's address or the id in its Hello
    #[arg(long, switch = true)]
    pub require_host_binding: bool,
    /// A token must name its team
    #[arg(long, switch = true)]
    pub require_team_id: bool,
    /// Let a wildcard capability grant every verb
    #[arg(long, switch = false)]
    pub allow_wildcard_capabilities: bool,

    /// How long a request waits for its host, unless it says otherwise
    #[arg(long, default_value = "30", value_parser = positive_seconds, value_name = "SECS")]
    pub dispatch_timeout_secs: Duration,
    /// The most requests in flight, over all hosts
    #[arg(long, default_value = "10000", value_name = "N")]
    pub pending_max: NonZeroUsize,
    /// The most requests in flight to one host
    #[arg(long, default_value = "1000", value_name = "N")]
    pub host_pending_max: NonZeroUsize,
    /// How long a result is kept for a caller that has gone; 0 keeps none
    #[arg(long, default_value = "3600", value_parser = seconds, value_name = "SECS")]
    pub late_result_secs: Duration,
    /// How long a host gets for each of its TLS handshake, its token and its Hello
    #[arg(long, default_value = "10", value_parser = positive_seconds, value_name = "SECS")]
    pub hello_timeout_secs: Duration,
    /// How often each host is pinged
    #[arg(long, default_value = "10", value_parser = positive_seconds, value_name = "SECS")]
    pub coold_ping_interval_secs: Duration,
    /// End the stream of a host that sends no pong for this long
    #[arg(long, default_value = "45", value_parser = positive_seconds, value_name = "SECS")]
    pub coold_pong_timeout_secs: Duration,
    /// How long the requests in flight at shutdown get to finish
    #[arg(long, default_value = "2", value_parser = seconds, value_name = "SECS")]
    pub shutdown_grace_secs: Duration,

    /// Where Laravel takes status reports
    #[arg(long, value_parser = http_url, value_name = "URL")]
    pub laravel_api_url: Option<reqwest::Url>,
    /// The bearer token for them. Other users can see a flag: prefer the variable or the file
    #[arg(long, value_parser = secret, value_name = "TOKEN")]
    pub laravel_api_token: Option<Secret>,
    /// This Flux's name. With both URLs, it turns on heartbeats and reports of connections
    #[arg(long, value_name = "NAME")]
    pub id: Option<String>,
    /// Where hosts reach this Flux, for the heartbeat
    #[arg(long, value_name = "URL")]
    pub public_url: Option<String>,
    /// Where the control plane reaches it, for the heartbeat
    #[arg(long, value_name = "URL")]
    pub internal_url: Option<String>,
    /// Its region, for the heartbeat
    #[arg(long, value_name = "NAME")]
    pub region: Option<String>,
    /// How many hosts it is meant for, for the heartbeat
    #[arg(long, default_value = "10000", value_name = "N")]
    pub agent_capacity: usize,
    /// How often the heartbeat goes
    #[arg(long, default_value = "10", value_parser = positive_seconds, value_name = "SECS")]
    pub laravel_heartbeat_interval_secs: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Settings {
    /// The rules that span several settings.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.allow_public_bind || !self.grpc_bind.ip().to_canonical().is_unspecified(),
            "{} listens on every interface; set COOLIFY_FLUX_ALLOW_PUBLIC_BIND=1 if you mean that",
            self.grpc_bind
        );
        ensure!(
            self.tls_cert_path.is_some() == self.tls_key_path.is_some(),
            "set both COOLIFY_FLUX_TLS_CERT_PATH and COOLIFY_FLUX_TLS_KEY_PATH, or neither"
        );
        ensure!(
            self.coold_ping_interval_secs < self.coold_pong_timeout_secs,
            "COOLIFY_FLUX_COOLD_PONG_TIMEOUT_SECS must be longer than COOLIFY_FLUX_COOLD_PING_INTERVAL_SECS"
        );
        Ok(())
    }
}
