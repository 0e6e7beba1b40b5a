//! Compose files to make stacks from: a few of our own, and those that a team imports.

use std::collections::BTreeMap;

use axum::Json;

use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, Created, List, Rows},
        message,
        types::{Message, Template},
    },
    compose,
    error::Result,
    model::{About, StackSource},
};

macro_rules! catalogue {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../../../examples/stacks/", $name, ".yaml")))),*]
    };
}

pub const CATALOGUE: [(&str, &str); 4] = catalogue!("gitea" "miniflux" "uptime-kuma" "wordpress");

/// A team's own comes before ours of the same name.
pub async fn text(rows: &mut Rows, name: &str) -> Result<Option<String>> {
    Ok(rows.template(name).await?.or(CATALOGUE.iter().find(|it| it.0 == name).map(|it| it.1.into())))
}

pub async fn list(call: Call, fields: Fields) -> Result<List<Template>> {
    let ours = CATALOGUE.map(|(name, text)| Template {
        uuid: None,
        name: name.into(),
        description: description(text),
    });
    let own = call.read().await?.templates(call.team()?).await?.into_iter();
    let own = own.map(|it| Template { uuid: Some(it.uuid), name: it.name, description: it.description });
    fields
        .slice(BTreeMap::from_iter(ours.into_iter().chain(own).map(|it| (it.name.clone(), it))).into_values())
}

/// One that could not be deployed is refused.
pub async fn save(call: Call, mut fields: Fields) -> Result<Created<Template>> {
    let (team, name, text) = (call.team()?, fields.name(), fields.exact("docker_compose_raw"));
    fields.finish()?;
    let (name, text) =
        (required("name", name)?, crate::api::fields::unless_base64(required("docker_compose_raw", text)?));
    let mut source = StackSource::default();
    source.set_text(&text);
    let checked = tokio::task::spawn_blocking(move || {
        compose::check(&source.project, &source.files, Default::default())
    });
    checked.await.map_err(anyhow::Error::new)?.map_err(super::deploying::refusal)?;
    let mut change = call.write().await?;
    let saved = change.save_template(team, &name, &description(&text), &text).await?;
    change.commit(About::new("template", &saved.uuid, &name)).await?;
    Ok(Created(Template { uuid: Some(saved.uuid), name, description: saved.description }))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let (team, uuid, mut change) = (call.team()?, call.id("template", "Template")?, call.write().await?);
    let name = change.delete_template(team, &uuid).await?;
    change.commit(About::new("template", uuid, name)).await?;
    Ok(message("Template deleted."))
}

fn description(text: &str) -> String {
    compose::header(text, "slogan").unwrap_or_default().chars().take(255).collect()
}
