//! `serve`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use coolmesh_control::{AcmeOptions, Endpoints, HttpsOptions, LETS_ENCRYPT, ServeOptions};
use coolmesh_schema::envelope::DEFAULT_SOCKET_PATH;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use super::control::DEFAULT_DATA_DIR;
use crate::{Context, local};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `init` made
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// Where the API listens, in plain HTTP
    #[arg(long, env = "COOLMESH_LISTEN", default_value = "127.0.0.1:8000", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Serve HTTPS here too, once the public URL is an https one
    #[arg(long, env = "COOLMESH_HTTPS_LISTEN", value_name = "IP:PORT")]
    https_listen: Option<SocketAddr>,
    /// Beside that, answer ACME's challenges here, and redirect to it
    #[arg(long, env = "COOLMESH_HTTP_LISTEN", requires = "https_listen", value_name = "IP:PORT")]
    http_listen: Option<SocketAddr>,
    /// Serve /metrics and /health on this address
    #[arg(long, env = "COOLMESH_METRICS_LISTEN", value_name = "IP:PORT")]
    metrics_listen: Option<SocketAddr>,
    /// The folder of the agent's Debian packages, which new servers install
    #[arg(
        long,
        env = "COOLMESH_PACKAGES",
        default_value = "/usr/share/coolmesh/packages",
        value_name = "DIR"
    )]
    packages: PathBuf,
    /// Where hosts join and renew their credentials
    #[arg(long, env = "COOLMESH_ENROLMENT_LISTEN", default_value = "0.0.0.0:6444", value_name = "IP:PORT")]
    enrolment_listen: SocketAddr,
    /// The address or name that hosts reach this machine by [default: its address on the default route]
    #[arg(long, env = "COOLMESH_ADVERTISE", value_name = "HOST")]
    advertise: Option<String>,
    /// Flux's socket
    #[arg(long, default_value = DEFAULT_SOCKET_PATH, value_name = "PATH")]
    flux_socket: PathBuf,
    /// The port that hosts reach Flux on
    #[arg(long, env = "COOLMESH_FLUX_PORT", default_value_t = 6443, value_name = "PORT")]
    flux_port: u16,
    /// The authority that certificates are ordered from. Using one accepts its terms
    #[arg(long, env = "COOLMESH_ACME_DIRECTORY", default_value = LETS_ENCRYPT, value_name = "URL")]
    acme_directory: String,
    /// For the authority's notices
    #[arg(long, env = "COOLMESH_ACME_EMAIL", value_name = "ADDRESS")]
    acme_email: Option<String>,
    /// The CA of the directory's own certificate, if the system does not trust it
    #[arg(long, env = "COOLMESH_ACME_CA", value_name = "FILE")]
    acme_ca: Option<PathBuf>,
    /// Remove old images and build caches from a server whose disk is fuller than this
    #[arg(long, env = "COOLMESH_DISK_THRESHOLD", default_value_t = 80, value_name = "PERCENT")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    disk_threshold: u8,
    /// How long a server may be gone before its replicas are replaced elsewhere
    #[arg(long, env = "COOLMESH_GRACE", default_value_t = 10, value_name = "SECS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    grace: u32,
    /// Where Hetzner Cloud's API is
    #[arg(long, env = "COOLMESH_HETZNER_URL", default_value = "https://api.hetzner.cloud", value_parser = api_url, value_name = "URL")]
    hetzner_url: String,
    /// Where DigitalOcean's API is
    #[arg(long, env = "COOLMESH_DIGITALOCEAN_URL", default_value = "https://api.digitalocean.com", value_parser = api_url, value_name = "URL")]
    digitalocean_url: String,
    /// Where Stripe's API is
    #[arg(long, env = "COOLMESH_STRIPE_URL", default_value = "https://api.stripe.com", value_parser = api_url, value_name = "URL")]
    stripe_url: String,
    /// error, warn, info, debug or trace
    #[arg(long, env = "COOLMESH_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    start_logging(args.log_level);
    let _spans = coolmesh_ops::trace::start("coolmesh")?;
    // Each client and each call to Flux holds a descriptor, and the usual soft limit is 1024.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listening_on = Some(args.enrolment_listen.ip()).filter(|address| !address.is_unspecified());
    let advertise = (args.advertise.or_else(|| Some(listening_on?.to_string())))
        .unwrap_or_else(|| local::own_address().to_string());
    let options = ServeOptions {
        data_dir: args.data_dir,
        listen: args.listen,
        https: args.https_listen.map(|listen| HttpsOptions { listen, http_listen: args.http_listen }),
        metrics_listen: args.metrics_listen,
        packages: args.packages,
        endpoints: Endpoints {
            hetzner: args.hetzner_url,
            digitalocean: args.digitalocean_url,
            stripe: args.stripe_url,
        },
        enrolment_listen: args.enrolment_listen,
        advertise,
        flux_socket: args.flux_socket,
        flux_port: args.flux_port,
        acme: AcmeOptions { directory: args.acme_directory, email: args.acme_email, ca: args.acme_ca },
        disk_threshold: args.disk_threshold,
        grace: Duration::from_secs(args.grace.into()),
        front: coolmesh_dashboard::router,
    };
    let signalled = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    coolmesh_control::serve(options, signalled).await?;
    context.console.result(&json!({"stopped": true}), |_| String::new());
    Ok(())
}

fn start_logging(level: LevelFilter) {
    // Below `warn`, other crates log queries and headers, which may hold secrets.
    let targets = Targets::new().with_target("coolmesh", level).with_default(level.min(LevelFilter::WARN));
    let stderr = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // It fails only when a logger is already in place.
    let _ = tracing_subscriber::registry().with(stderr.log_internal_errors(false)).with(targets).try_init();
}

fn api_url(text: &str) -> Result<String, &'static str> {
    let url = reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    Ok(url.ok_or("give an http:// or https:// URL")?.as_str().trim_end_matches('/').into())
}
