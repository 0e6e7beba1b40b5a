//! Saving and reading compose stacks.

use std::collections::{BTreeMap, HashSet};

use axum::Json;
use serde::Deserialize;

use super::{Prepared, about, commit, read_common, templates};
use crate::{
    api::{
        fields::{Fields, set, unless_base64},
        gate::{Call, Change, List, Rows, Saved},
        saving::Location,
        types::{Service, StackChanged},
        variables,
    },
    compose::{Files, MAX_PROJECT_BYTES, MAX_PROJECT_FILES, normalise},
    error::{Error, Result},
    ids::random_text,
    model::{BuildContext, Need, StackSource},
    store::{Renewal, Stack},
};

pub const FIELDS: &str = "project_uuid environment_uuid environment_name server_uuid name description type
    docker_compose_raw urls:object[] env:map files:object compose_files:string[] env_files:string[] profiles:string[]
    contexts:object instant_deploy:boolean latest:boolean";

#[derive(Deserialize)]
struct Url {
    name: String,
    url: Option<String>,
}

pub async fn list(call: Call, fields: Fields) -> Result<List<Service>> {
    let (mut rows, mut all) = (call.read().await?, Vec::new());
    for stack in fields.slice(rows.stacks(false).await?)?.0 {
        all.push(render(&mut rows, stack, false).await?);
    }
    Ok(List(all))
}

pub async fn show(call: Call, mut fields: Fields) -> Result<Json<Service>> {
    let mut rows = call.read().await?;
    let stack = rows.stack().await?;
    let is_revealed = fields.reveals() && call.rights().allows(Need::REVEAL, stack.place());
    let about = about(&stack);
    fields.finish()?;
    let service = render(&mut rows, stack, is_revealed).await?;
    drop(rows);
    if is_revealed {
        call.note_reveal(about.noting("docker_compose_raw", "shown")).await?;
    }
    Ok(Json(service))
}

async fn render(rows: &mut Rows, stack: Stack, is_revealed: bool) -> Result<Service> {
    let source = rows.source(&stack)?;
    let docker_compose_raw = source.text().filter(|_| is_revealed).map(Into::into);
    Ok(Service {
        stack: super::render(rows, stack).await?,
        service_type: source.template,
        docker_compose_raw,
    })
}

pub async fn create(call: Call, fields: Fields) -> Result<Saved<StackChanged>> {
    place(call, fields, false).await
}

/// It changes the one of that name, if there is one.
pub async fn apply(call: Call, fields: Fields) -> Result<Saved<StackChanged>> {
    place(call, fields, true).await
}

async fn place(call: Call, mut fields: Fields, may_exist: bool) -> Result<Saved<StackChanged>> {
    let mut change = call.write().await?;
    let home = Location::read(&mut fields).environment(&mut change).await?;
    let name = match fields.name() {
        None if may_exist => return Err(fields.lacking("name", "it is required")),
        name => name.unwrap_or_else(|| format!("service-{}", random_text(8))),
    };
    match change.stack_named(&home, &name).await?.filter(|_| may_exist) {
        Some(stack) => save(change, stack, fields).await.map(|answer| Saved(false, answer)),
        None => {
            let stack = change.create_stack(&home, &name, None).await?;
            save(change, stack, fields).await.map(|answer| Saved(true, answer))
        }
    }
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<StackChanged>> {
    let mut change = call.write().await?;
    let mut stack = change.stack().await?;
    Location::read(&mut fields).require_same(&mut change, &stack.environment_uuid, &mut fields).await?;
    set(&mut stack.name, fields.name());
    save(change, stack, fields).await.map(Json)
}

async fn save(mut change: Change, mut stack: Stack, mut fields: Fields) -> Result<StackChanged> {
    let before = change.source(&stack)?;
    let mut source = before.clone();
    read_common(&mut change, &mut fields, &mut stack).await?;
    read_files(&mut change, &mut fields, &mut source).await?;
    let urls: Vec<Url> =
        fields.json("urls", "a list of objects, each with a name and a url").unwrap_or_default();
    for Url { name, url } in &urls {
        match url.as_deref().map(str::trim).filter(|url| !url.is_empty()) {
            Some(url) => source.project.urls.insert(name.clone(), url.into()),
            None => source.project.urls.remove(name),
        };
    }
    let env = variables::of_object(&mut fields, "env");
    let [deploys, is_latest] = ["instant_deploy", "latest"].map(|name| fields.flag(name).unwrap_or(false));
    fields.ignore(&["is_container_label_escape_enabled"]);
    if source.project.files.is_empty() {
        return Err(fields.lacking("docker_compose_raw", "give this, or a template's name as type"));
    }
    fields.finish()?;
    let has_new_files =
        (&source.files, &source.project.files, &source.project.profiles, &source.project.env_files)
            != (&before.files, &before.project.files, &before.project.profiles, &before.project.env_files);
    if has_new_files {
        change.call().rights().require(Need::COMMANDS, stack.place())?;
    }
    change.update_stack(&mut stack, &source).await?;
    change.set_variables(&stack.scope(), "env", &env).await?;
    let about = variables::noting(about(&stack), &env).noting_if(has_new_files, "files", "changed");
    let about = about.noting("server_uuid", &stack.server_uuid).noting("urls", &source.project.urls);
    let prepared = Prepared::new(&mut change, &stack, source).await?;
    if let Some(stray) = urls
        .iter()
        .find(|it| it.url.as_ref().is_some_and(|url| !url.is_empty()) && !prepared.has_service(&it.name))
    {
        return Err(Error::invalid("urls", format!("there is no service {:.63}", stray.name)));
    }
    let renewal = if is_latest { Renewal::Latest } else { Renewal::Changed };
    let answer = if deploys {
        prepared.deploy(&mut change, &stack, renewal).await?
    } else {
        prepared.answer(&stack, "is saved")
    };
    commit(change, about, answer).await
}

async fn read_files(rows: &mut Rows, fields: &mut Fields, source: &mut StackSource) -> Result<()> {
    let files: Option<Files> =
        fields.json("files", r#"an object of paths, each with text or {"base64": "..."}"#);
    set(
        &mut source.files,
        files.map(|files| files.into_iter().map(|(path, bytes)| (normalise("", &path), bytes)).collect()),
    );
    let mut paths =
        |name| fields.list::<String>(name).map(|all| all.iter().map(|path| normalise("", path)).collect());
    set(&mut source.project.files, paths("compose_files"));
    set(&mut source.project.env_files, paths("env_files"));
    set(&mut source.project.profiles, fields.list("profiles"));
    let contexts: Option<BTreeMap<String, BuildContext>> =
        fields.json("contexts", "an object of services, each with an upload_uuid");
    set(&mut source.contexts, contexts);
    let mut uploads = HashSet::new();
    if !source.contexts.values().all(|context| uploads.insert(&context.upload_uuid)) {
        fields.refuse("contexts", "each service needs an upload of its own");
    }
    match (
        fields.parsed::<String>("type"),
        fields.exact("docker_compose_raw").filter(|text| !text.trim().is_empty()),
    ) {
        (Some(_), Some(_)) => fields.refuse("type", "give this or docker_compose_raw, not both"),
        (Some(name), None) => {
            let text =
                fields.check("type", templates::text(rows, &name).await?.ok_or("there is no such template"));
            source.project.files.truncate(1);
            source.set_text(&text.unwrap_or_default());
            source.template = Some(name);
        }
        (None, Some(text)) => source.set_text(&unless_base64(text)),
        (None, None) => {}
    }
    let bytes: usize = source.files.iter().map(|(path, bytes)| path.len() + bytes.0.len()).sum();
    if source.files.len() > MAX_PROJECT_FILES || bytes > MAX_PROJECT_BYTES {
        fields.refuse(
            "files",
            format!("give at most {MAX_PROJECT_FILES}, of {MAX_PROJECT_BYTES} bytes in all"),
        );
    }
    Ok(())
}
