//! `deploy`. The control plane does the work, so a deployment goes on when this command is interrupted.

mod archive;
mod args;
mod follow;
mod ignore;
mod outcome;

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use coolmesh_control::types::{ApplicationSaved, Plan, UploadId};
use serde_json::{Value, json};

pub use self::{
    archive::Archive,
    args::{Args, pairs},
    outcome::Wait,
};
use super::find;
use crate::{
    Console, Context,
    client::Client,
    console::AlreadyReported,
    text::{self, Cell, Tone},
};

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let (mut input, name) = (Value::from(args.input(&|name| std::env::var(name).ok())?), args.name()?);
    let (client, console) = (Client::current(context)?, &context.console);
    if let Some(name) = &args.environment {
        input["environment_uuid"] = json!(find::environment(&client, name).await?.uuid);
    }
    match args.placement.server.as_deref() {
        Some("") => input["server_uuid"] = "".into(),
        Some(name) => input["server_uuid"] = json!(find::server(&client, name).await?.uuid),
        None => {}
    }
    match args.source.deploy_key.as_deref() {
        Some("") => input["private_key_uuid"] = "".into(),
        Some(name) => input["private_key_uuid"] = json!(find::key(&client, name).await?.uuid),
        None => {}
    }
    if let Some(folder) = &args.folder {
        input["upload_uuid"] = upload(&client, console, folder, &args).await?;
    }
    let saved: ApplicationSaved = client.post("/applications/apply", &input).await?;
    if let Some(plan) = &saved.plan {
        return show_plan(plan, &name, console);
    }
    let id = saved.deployment_uuid.context("the app was saved, but no deployment was queued")?;
    args.wait
        .report(
            &client,
            console,
            if saved.created { "Creating" } else { "Updating" },
            (&name, saved.domains.as_deref()),
            &id,
        )
        .await
}

async fn upload(client: &Client, console: &Console, folder: &Path, args: &Args) -> anyhow::Result<Value> {
    let within = |file: &String| {
        let path = format!("{}/{file}", args.build.base_directory.as_deref().unwrap_or_default());
        PathBuf::from_iter(path.split('/').filter(|part| *part != "."))
    };
    let Archive { file, bytes, files } =
        Archive::of(folder, args.build.dockerfile.as_ref().map(within).as_deref())?;
    if files.iter().any(|file| file == ".env") {
        console.note(".env goes to the builder, and may end up in the image; list it in .dockerignore and use --env-file");
    }
    let what =
        format!("{} ({:.1} MiB packed)", text::count(files.len(), "file"), bytes as f64 / f64::from(1 << 20));
    if args.dry_run {
        console.progress(&format!("Would upload {what}"));
        // A dry run does not look for it.
        return Ok(json!(UploadId::generate()));
    }
    console.progress(&format!("Uploading {what}"));
    Ok(client.upload::<Value>("/uploads", file, bytes).await?["uuid"].take())
}

fn show_plan(plan: &Plan, name: &str, console: &Console) -> anyhow::Result<()> {
    console.result(plan, |palette| {
        let fields = palette.fields([
            ("App", Cell::new(Tone::Strong, name)),
            (if plan.builds { "Build" } else { "Image" }, Cell::plain(&plan.source)),
            ("Strategy", Cell::plain(&plan.strategy)),
        ]);
        let rows = plan.servers.iter().map(|it| {
            vec![
                Cell::plain(&it.name),
                Cell::plain(&it.region),
                Cell::plain(it.replicas),
                Cell::maybe(it.obstacle.as_ref()),
            ]
        });
        format!("{fields}\n\n{}", palette.table(&["SERVER", "REGION", "REPLICAS", "WHY NO MORE"], rows))
    });
    let Some(problem) = &plan.problem else { return Ok(()) };
    console.error(&format!("it would fail: {problem}"));
    Err(AlreadyReported.into())
}
