//! `down`.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};
use coolmesh_schema::envelope::DEFAULT_SOCKET_PATH;
use serde_json::json;

use super::{
    coold::Coold,
    daemon::Daemon,
    layout::{DEFAULT_DATA_DIR, Layout, is_occupied},
    preflight,
    settings::Record,
    up::displaced_login,
};
use crate::{Console, Context, files, login::Login, text};

#[derive(clap::Args)]
pub struct DownArgs {
    /// The folder that `up` was given
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    data_dir: PathBuf,
    /// Only stop the control plane, Flux and coold; `up` resumes
    #[arg(long)]
    keep_data: bool,
    /// Do not ask first, even at a terminal
    #[arg(long, short)]
    yes: bool,
}

pub async fn down(args: DownArgs, context: &Context) -> anyhow::Result<()> {
    super::require_root("down")?;
    let (layout, console) = (Layout::new(&args.data_dir)?, &context.console);
    let _lock = layout.root.exists().then(|| layout.lock()).transpose()?;
    let report = |was_up: bool, summary: &str| {
        let result =
            json!({"was_up": was_up, "data_removed": was_up && !args.keep_data, "data_dir": layout.root});
        console.result(&result, |_| text::lines(summary));
        Ok(())
    };
    let Some(record) = files::read_json::<Record>(&layout.record())? else {
        return report(
            false,
            &format!("Nothing to do: `coolmesh up` has nothing in {}.", layout.root.display()),
        );
    };
    let lost = if record.adopted_control {
        "this machine's containers"
    } else {
        "this machine's containers, and every app, token and key of the control plane"
    };
    if !args.keep_data && !args.yes && console.is_interactive() {
        let answer =
            console.ask(&format!("This deletes {lost}.\n`--keep-data` only stops. Delete? [y/N] "))?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    }

    // The control plane goes first, or it would replace the containers that coold removes.
    for daemon in [Daemon::control(&layout.processes()), Daemon::flux(&layout.processes())] {
        if daemon.stop().await? {
            console.done(&format!("Stopped {}", daemon.title));
        }
    }
    remove_socket(&record.settings.flux_socket).await?;
    let coold = is_occupied(&layout.coold()).then(|| Coold::new(&layout));
    if args.keep_data {
        if let Some(coold) = coold {
            coold.stop().await?;
            console.done("Stopped coold");
        }
        return report(true, "Stopped. The data and the containers stay; `coolmesh up` resumes.");
    }
    if let Some(coold) = coold {
        coold.leave().await.context("the data is kept, so that `coolmesh down` can be run again")?;
        console.done("Removed coold's containers, network and firewall rules");
    }
    remove_data(&layout, &record, console)?;
    report(
        true,
        &format!(
            "coolmesh is down. Deleted: {lost}.\nAny other server keeps running until `coold leave` is run on it."
        ),
    )
}

/// A Flux that was killed leaves its socket behind.
async fn remove_socket(path: &Path) -> anyhow::Result<()> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && !preflight::is_live(path).await {
        files::remove(path)?;
    }
    if let Some(folder) = path.parent().filter(|_| path == Path::new(DEFAULT_SOCKET_PATH)) {
        remove_if_empty(folder);
    }
    Ok(())
}

fn remove_data(layout: &Layout, record: &Record, console: &Console) -> anyhow::Result<()> {
    for file in &record.logins {
        forget_login(file, layout)?;
    }
    if record.adopted_control {
        console.note(&format!("{} is older than `coolmesh up`, and stays", layout.control().display()));
    } else {
        files::remove(&layout.control())?;
    }
    for path in [layout.coold(), layout.processes(), layout.record()] {
        files::remove(&path)?;
    }
    remove_if_empty(&layout.root);
    console.done("Removed the data and the saved login");
    Ok(())
}

/// A login that has since been saved for another cluster stays.
fn forget_login(file: &Path, layout: &Layout) -> anyhow::Result<()> {
    let local = files::read_json::<Login>(file).ok().flatten().and_then(|login| login.local);
    let same_file = |path: &Path| path == layout.token_file() || same_target(path, &layout.token_file());
    if local.is_some_and(|local| same_file(&local.token_file)) {
        files::remove(file)?;
    }
    let displaced = displaced_login(file);
    if displaced.exists() && !file.exists() {
        fs::rename(&displaced, file).with_context(|| format!("cannot restore {}", file.display()))?;
    }
    file.parent().inspect(|folder| remove_if_empty(folder));
    Ok(())
}

fn same_target(a: &Path, b: &Path) -> bool {
    matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

fn remove_if_empty(folder: &Path) {
    let _ = fs::remove_dir(folder);
}
