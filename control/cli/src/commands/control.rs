//! `init`, `setup-secret`, `dashboard`, `backup` and `restore`: what works on a control node's folder.

use std::path::{Path, PathBuf};

use coolmesh_control::{Entrance, Initialised};
use serde_json::json;

use crate::{
    Context,
    login::{DEFAULT_URL, Login},
    text::{self, Cell},
};

pub const DEFAULT_DATA_DIR: &str = "/var/lib/coolmesh/control";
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
    let public = coolmesh_control::public_url(&data_dir).await?;
    let base = Login::anonymous(public.as_deref().unwrap_or(url))?;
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
