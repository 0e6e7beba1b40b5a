//! `compose up`.

use std::path::Path;

use anyhow::Context as _;
use coolmesh_control::types::StackChanged;
use serde_json::{Map, Value, json};

use super::plan::Input;
use crate::{
    Console, Context,
    client::{Client, given},
    commands::{
        deploy::{Archive, Wait, pairs},
        stacks,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// One of `coolmesh templates`, in place of a file
    #[arg(long, value_name = "NAME", conflicts_with_all = ["files", "env_file"])]
    template: Option<String>,
    /// The stack's [default: the file's `name`, or its folder's]
    #[arg(long, short = 'p', alias = "project-name")]
    name: Option<String>,
    /// Commas between several; a port in one is the container's; empty takes them away
    #[arg(long, value_name = "SERVICE=URL")]
    domain: Vec<String>,
    /// Read every image's tag, and build every source, afresh
    #[arg(long, alias = "build")]
    pull: bool,
    #[command(flatten)]
    place: stacks::Place,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let console = &context.console;
    let read = if args.template.is_some() { None } else { Some(args.input.read(console)?) };
    let client = Client::current(context)?;
    let urls = pairs("--domain", &args.domain)?
        .into_iter()
        .flatten()
        .map(|(name, url)| json!({"name": name, "url": url}));
    let mut body = given(json!({
        "name": args.name.as_ref().or(args.template.as_ref()), "type": args.template, "env": args.input.values()?,
        "urls": Vec::from_iter(urls), "profiles": args.input.profiles, "latest": args.pull, "instant_deploy": true,
    }));
    args.place.add_to(&mut body, &client).await?;
    if let Some((disk, project, plan)) = read {
        let folder = disk.root.canonicalize()?.file_name().map(|name| name.to_string_lossy().into_owned());
        body["name"] = args.name.or(plan.name).or(folder).context("give the stack a --name")?.into();
        let mut contexts = Map::new();
        for service in plan.services {
            if let Some((folder, dockerfile)) = service.context {
                let sent = upload(&client, console, &disk.root.join(folder), dockerfile.as_deref()).await;
                contexts.insert(
                    service.name.clone(),
                    sent.with_context(|| format!("cannot send what {} is built from", service.name))?,
                );
            }
        }
        (body["compose_files"], body["env_files"]) = (json!(project.files), json!(project.env_files));
        (body["files"], body["contexts"]) = (json!(disk.into_files()), contexts.into());
    }
    let changed: StackChanged = client.post("/services/apply", &body).await?;
    changed.notes.iter().for_each(|note| console.note(note));
    let name = body["name"].as_str().unwrap_or_default();
    stacks::follow(&client, console, &args.wait, name, changed).await
}

async fn upload(
    client: &Client,
    console: &Console,
    folder: &Path,
    dockerfile: Option<&str>,
) -> anyhow::Result<Value> {
    let archive = Archive::of(folder, dockerfile.map(Path::new))?;
    let digest = archive.digest(folder)?;
    console.progress(&crate::text::line(&format!(
        "Uploading {} from {}",
        crate::text::count(archive.files.len(), "file"),
        folder.display()
    )));
    let uploaded: Value = client.upload("/uploads", archive.file, archive.bytes).await?;
    Ok(json!({"upload_uuid": uploaded["uuid"], "digest": digest}))
}
