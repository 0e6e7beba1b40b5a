//! Flags, each of which is also a `COOLIFY_FLUX_*` variable.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::{ArgAction, Parser, builder::BoolishValueParser};
use coolmesh_schema::envelope::DEFAULT_SOCKET_PATH;

/// Routes typed requests from a Unix socket to the hosts that are connected.
#[derive(Debug, Clone, Parser)]
#[command(name = "flux", version = coolmesh_schema::VERSION, args_override_self = true)]
pub struct Settings {
    /// Where hosts connect
    #[arg(long, env = "COOLIFY_FLUX_GRPC_BIND", value_name = "IP:PORT")]
    pub grpc_bind: SocketAddr,
    /// Allow a wildcard address in --grpc-bind
    #[arg(long, env = "COOLIFY_FLUX_ALLOW_PUBLIC_BIND", default_value = "0", value_name = "0|1")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "1")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub allow_public_bind: bool,
    /// The certificate chain that hosts see, as PEM
    #[arg(long, env = "COOLIFY_FLUX_TLS_CERT_PATH", value_name = "FILE")]
    pub tls_cert_path: PathBuf,
    /// Its private key, as PEM
    #[arg(long, env = "COOLIFY_FLUX_TLS_KEY_PATH", value_name = "FILE")]
    pub tls_key_path: PathBuf,
    /// Where the control plane connects
    #[arg(long, env = "COOLIFY_FLUX_UNIX_SOCKET_PATH", default_value = DEFAULT_SOCKET_PATH)]
    #[arg(value_name = "PATH")]
    pub unix_socket_path: PathBuf,
    /// A group, by name or number, that may use the socket too
    #[arg(long, env = "COOLIFY_FLUX_UNIX_SOCKET_GROUP", value_name = "GROUP")]
    pub unix_socket_group: Option<String>,

    /// The public key for host tokens with no `kid` or the default one, as PEM
    #[arg(long, env = "COOLIFY_FLUX_JWT_PUBLIC_KEY_PATH", default_value = "/etc/coolify/jwt.pub")]
    #[arg(value_name = "FILE")]
    pub jwt_public_key_path: PathBuf,
    /// A folder of further public keys, each named `<kid>.pub`
    #[arg(long, env = "COOLIFY_FLUX_JWT_KEYS_DIR", value_name = "DIR")]
    pub jwt_keys_dir: Option<PathBuf>,
    /// Refuse tokens with longer than this left; 0 for no limit
    #[arg(long, env = "COOLIFY_FLUX_MAX_TOKEN_LIFETIME_SECS", default_value = "3600")]
    #[arg(value_parser = seconds, value_name = "SECS")]
    pub max_token_lifetime_secs: Duration,
    /// A token's `sub` must be the host's address or the id in its Hello
    #[arg(long, env = "COOLIFY_FLUX_REQUIRE_HOST_BINDING", default_value = "1", value_name = "0|1")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "1")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub require_host_binding: bool,
    /// A token must name its team
    #[arg(long, env = "COOLIFY_FLUX_REQUIRE_TEAM_ID", default_value = "1", value_name = "0|1")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "1")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub require_team_id: bool,
    /// Let a wildcard capability grant every verb
    #[arg(long, env = "COOLIFY_FLUX_ALLOW_WILDCARD_CAPABILITIES", default_value = "0", value_name = "0|1")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "1")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub allow_wildcard_capabilities: bool,

    /// How long a request waits for its host, unless it says otherwise
    #[arg(long, env = "COOLIFY_FLUX_DISPATCH_TIMEOUT_SECS", default_value = "30")]
    #[arg(value_parser = positive_seconds, value_name = "SECS")]
    pub dispatch_timeout_secs: Duration,
    /// The most requests in flight, over all hosts
    #[arg(long, env = "COOLIFY_FLUX_PENDING_MAX", default_value = "10000", value_name = "N")]
    pub pending_max: usize,
    /// How long a host gets for each of its TLS handshake, its token and its Hello
    #[arg(long, env = "COOLIFY_FLUX_HELLO_TIMEOUT_SECS", default_value = "10")]
    #[arg(value_parser = positive_seconds, value_name = "SECS")]
    pub hello_timeout_secs: Duration,
    /// How often each host is pinged
    #[arg(long, env = "COOLIFY_FLUX_COOLD_PING_INTERVAL_SECS", default_value = "10")]
    #[arg(value_parser = positive_seconds, value_name = "SECS")]
    pub coold_ping_interval_secs: Duration,
    /// End the stream of a host that sends no pong for this long
    #[arg(long, env = "COOLIFY_FLUX_COOLD_PONG_TIMEOUT_SECS", default_value = "45")]
    #[arg(value_parser = positive_seconds, value_name = "SECS")]
    pub coold_pong_timeout_secs: Duration,
    /// error, warn, info, debug or trace
    #[arg(long, env = "COOLIFY_FLUX_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::level_filters::LevelFilter,
}

impl Settings {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.allow_public_bind || !self.grpc_bind.ip().to_canonical().is_unspecified(),
            "{} listens on every interface; set COOLIFY_FLUX_ALLOW_PUBLIC_BIND=1 if you mean that",
            self.grpc_bind
        );
        ensure!(self.pending_max > 0, "COOLIFY_FLUX_PENDING_MAX must be at least 1");
        ensure!(
            self.coold_ping_interval_secs < self.coold_pong_timeout_secs,
            "COOLIFY_FLUX_COOLD_PONG_TIMEOUT_SECS must be longer than COOLIFY_FLUX_COOLD_PING_INTERVAL_SECS"
        );
        Ok(())
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0 to 1000000000")
}

fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    Some(seconds(text)?).filter(|time| time.as_millis() > 0).ok_or("expected at least 0.001 seconds")
}
