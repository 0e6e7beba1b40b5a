//! `init`, `setup-secret`, `dashboard`, `serve`, `backup` and `restore`: the control plane itself.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use coolmesh_control::{AcmeOptions, Entrance, Initialised, LETS_ENCRYPT, ServeOptions};
use coolmesh_schema::envelope::DEFAULT_SOCKET_PATH;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::{
    Context, local,
    login::{DEFAULT_URL, Login},
    text::{self, Cell},
};

const DEFAULT_DATA_DIR: &str = "/var/lib/coolmesh/control";
/// The file in the data folder that holds the first API token.
pub const ROOT_TOKEN_FILE: &str = "root-token";

#[derive(clap::Args)]
pub struct InitArgs {
    /// The control plane's folder
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// Keep intent in this PostgreSQL database, which several nodes can share [default: SQLite, in the folder]
    #[arg(long, env = "COOLMESH_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
}

#[derive(clap::Args)]
pub struct SetupSecretArgs {
    /// The control plane's folder
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct DashboardArgs {
    /// The control plane's folder [default: that of `up`, else /var/lib/coolmesh/control]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write
    file: PathBuf,
    /// The control plane's folder
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `coolmesh backup` wrote
    file: PathBuf,
    /// The key that the backup was made under [default: master.key in the folder]
    #[arg(long, value_name = "FILE")]
    master_key: Option<PathBuf>,
    #[command(flatten)]
    target: InitArgs,
}

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The folder that `init` made
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// Where the API listens, in plain HTTP
    #[arg(long, default_value = "127.0.0.1:8000", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Where hosts join and renew their credentials
    #[arg(long, default_value = "0.0.0.0:6444", value_name = "IP:PORT")]
    enrolment_listen: SocketAddr,
    /// The address or name that hosts reach this machine by [default: its address on the default route]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Flux's socket
    #[arg(long, default_value = DEFAULT_SOCKET_PATH, value_name = "PATH")]
    flux_socket: PathBuf,
    /// The port that hosts reach Flux on
    #[arg(long, default_value_t = 6443, value_name = "PORT")]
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
    /// error, warn, info, debug or trace
    #[arg(long, env = "COOLMESH_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

pub async fn init(args: InitArgs, context: &Context) -> anyhow::Result<()> {
    let made = coolmesh_control::init(&args.data_dir, args.database_url.as_deref()).await?;
    show(&made, &args.data_dir, "The control plane is ready for `coolmesh serve`.", context);
    Ok(())
}

pub async fn setup_secret(args: SetupSecretArgs, context: &Context) -> anyhow::Result<()> {
    let secret = coolmesh_control::setup_secret(&args.data_dir).await?;
    context.console.note("give this to `coolmesh setup`, within an hour");
    context.console.result(&json!({"secret": secret}), |_| secret.expose().into());
    Ok(())
}

/// The secret is in the link's fragment, which a browser sends to no server or proxy.
pub async fn dashboard(args: DashboardArgs, context: &Context) -> anyhow::Result<()> {
    let login = Login::current(context).ok();
    let of_up = login.as_ref().and_then(|it| Some(it.local.as_ref()?.token_file.parent()?.to_owned()));
    let data_dir = args.data_dir.or(of_up).unwrap_or(DEFAULT_DATA_DIR.into());
    let url = context.url.as_deref().or(login.as_ref().map(|it| &*it.url)).unwrap_or(DEFAULT_URL);
    let base = Login::anonymous(url)?;
    let (page, secret, note) = match coolmesh_control::entrance(&data_dir).await? {
        Entrance::Setup(secret) => {
            ("setup", secret, "this link makes the administrator: once, within an hour")
        }
        Entrance::SignIn(secret) => ("enter", secret, "this link signs you in: once, within ten minutes"),
    };
    let link = format!("{}/{page}#{}", base.urls().next().unwrap_or_default(), secret.expose());
    context.console.note(note);
    context.console.result(&json!({"url": link}), |_| link.clone());
    Ok(())
}

pub async fn backup(args: BackupArgs, context: &Context) -> anyhow::Result<()> {
    let header = coolmesh_control::backup(&args.data_dir, &args.file).await?;
    let result = json!({"file": args.file.to_string_lossy(), "created_at": header.created_at, "master_keys": header.keys});
    context.console.result(&result, |_| {
        let (file, key) = (args.file.display(), args.data_dir.join("master.key"));
        text::line(&format!(
            "Wrote {file}. Restoring it needs {}, which is not in it: keep a copy elsewhere.",
            key.display()
        ))
    });
    Ok(())
}

pub async fn restore(args: RestoreArgs, context: &Context) -> anyhow::Result<()> {
    let RestoreArgs { file, master_key, target: InitArgs { data_dir, database_url } } = args;
    let (header, made) =
        coolmesh_control::restore(&data_dir, &file, master_key.as_deref(), database_url.as_deref()).await?;
    let news =
        format!("The control plane is as it was at {}, and ready for `coolmesh serve`.", header.created_at);
    show(&made, &data_dir, &text::line(&news), context);
    Ok(())
}

fn show(made: &Initialised, data_dir: &Path, news: &str, context: &Context) {
    // The token stays in its file, out of scrollback and CI logs.
    let token_file = data_dir.join(ROOT_TOKEN_FILE);
    let result = json!({
        "data_dir": data_dir.to_string_lossy(),
        "token_file": token_file.to_string_lossy(),
        "flux_certificate": made.flux_certificate.to_string_lossy(),
        "flux_key": made.flux_key.to_string_lossy(),
        "flux_jwt_key": made.flux_jwt_key.to_string_lossy(),
    });
    context.console.result(&result, |palette| {
        let files = [
            ("Data", data_dir),
            ("API token", &token_file),
            ("Flux's certificate", &made.flux_certificate),
            ("Flux's key", &made.flux_key),
            ("Flux's token key", &made.flux_jwt_key),
        ];
        let files = palette.fields(files.map(|(label, path)| (label, Cell::plain(path.display()))));
        format!("{news}\n\n{files}")
    });
}

pub async fn serve(args: ServeArgs, context: &Context) -> anyhow::Result<()> {
    start_logging(args.log_level);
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
