//! `templates`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context as _, ensure};
use coolmesh_control::{compose, types::Template};
use coolmesh_schema::git::GitUrl;
use serde_json::json;

use crate::{
    Context,
    client::{ApiError, Client},
    commands::find,
    console::AlreadyReported,
    files,
    text::{self, Cell},
};

const CLONE_LIMIT: Duration = Duration::from_secs(600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the templates (the default)
    #[command(alias = "ls")]
    List,
    /// Add each compose file of a folder or a git repository, in place of any of its name
    Import {
        #[arg(value_name = "FOLDER_OR_URL")]
        source: String,
        /// The folder within it
        #[arg(long)]
        path: Option<PathBuf>,
        #[arg(long)]
        branch: Option<String>,
    },
    /// Delete one. Stacks that were made from it keep their files
    #[command(aliases = ["rm", "remove"])]
    Delete { name: String },
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let list = async || client.get::<Vec<Template>>("/templates").await;
    match command.unwrap_or(Command::List) {
        Command::List => console.list(&list().await?, &["TEMPLATE", "FROM", "DESCRIPTION"], |it| {
            [&*it.name, if it.uuid.is_some() { "the team" } else { "coolmesh" }, &it.description]
                .map(Cell::plain)
                .into()
        }),
        Command::Import { source, path, branch } => {
            let clone = if Path::new(&source).is_dir() { None } else { Some(clone(&source, branch).await?) };
            let root = clone.as_ref().map_or(Path::new(&source), |clone| clone.path());
            import(&client, context, &root.join(path.unwrap_or_default())).await?;
        }
        Command::Delete { name } => {
            let found =
                find::named(("template", &name), list().await?, |it| [it.name.clone(), it.name.clone()])?;
            console.message(
                &client
                    .delete(&format!("/templates/{}", found.uuid.context("it comes with coolmesh")?))
                    .await?,
            );
        }
    }
    Ok(())
}

/// Here and not on the server, so that it goes by the user's own logins and network.
async fn clone(url: &str, branch: Option<String>) -> anyhow::Result<tempfile::TempDir> {
    url.parse::<GitUrl>().context("it is neither a folder nor a repository's URL")?;
    let (folder, mut git) = (tempfile::tempdir()?, tokio::process::Command::new("git"));
    git.args(["-c", "core.symlinks=false", "clone", "--quiet", "--depth=1"])
        .args(branch.map(|it| format!("--branch={it}")));
    git.args(["--", url]).arg(folder.path()).stdout(Stdio::null()).kill_on_drop(true);
    let ended = tokio::time::timeout(CLONE_LIMIT, git.status()).await.context("git did not end in time")?;
    ensure!(ended.context("cannot run git")?.success(), "git could not fetch it");
    Ok(folder)
}

/// Each `NAME.yaml`, and each `NAME/compose.yaml`. One that is refused does not keep the others out.
async fn import(client: &Client, context: &Context, folder: &Path) -> anyhow::Result<()> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    paths.sort();
    let (console, mut imported, mut refused) = (&context.console, Vec::new(), Vec::new());
    for path in paths
        .iter()
        .filter(|path| !path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.')))
    {
        let (name, file) = match path.is_dir() {
            true => (
                path.file_name(),
                super::folder::USUAL.iter().map(|name| path.join(name)).find(|file| file.is_file()),
            ),
            false => (
                path.file_stem(),
                path.extension().filter(|it| *it == "yaml" || *it == "yml").map(|_| path.clone()),
            ),
        };
        let (Some(name), Some(file)) = (name.map(|name| name.to_string_lossy().into_owned()), file) else {
            continue;
        };
        let saved = match files::read_text(&file) {
            Ok(text) if compose::header(&text, "ignore") == Some("true") => {
                console.note(&format!("{name} is left out, as its header asks"));
                continue;
            }
            Ok(text) => match client
                .post::<Template>("/templates", &json!({"name": name, "docker_compose_raw": text}))
                .await
            {
                Err(error) if !matches!(&error, ApiError::Refused { status, .. } if [413, 422].contains(&status.as_u16())) =>
                {
                    return Err(error.into());
                }
                saved => saved.map_err(anyhow::Error::new),
            },
            Err(error) => Err(error),
        };
        match saved {
            Ok(_) => imported.push(name),
            Err(error) => {
                console.error(&format!("{name}: {error:#}"));
                refused.push(name);
            }
        }
    }
    ensure!(
        imported.len() + refused.len() > 0,
        "there is no compose file in it; name their folder with --path"
    );
    console.result(&json!({"imported": imported, "refused": refused}), |_| {
        format!("Imported {}.", text::count(imported.len(), "template"))
    });
    if refused.is_empty() { Ok(()) } else { Err(AlreadyReported.into()) }
}
