//! A team's registry logins and deploy keys.

use axum::Json;

use super::{
    fields::{Fields, required, set},
    gate::{Call, Created, List},
    message,
    types::{Message, PrivateKey, Registry},
};
use crate::{
    error::{Error, Result},
    ids::random_text,
    model::{About, DeployKey, Need, Place},
    store,
};

/// A cloud's registry takes a whole key file as its password.
const MAX_PASSWORD_BYTES: usize = 16 << 10;

pub async fn registries(call: Call, fields: Fields) -> Result<List<Registry>> {
    fields.slice(call.read().await?.registries(call.team()?).await?.into_iter().map(Into::into))
}

pub async fn set_registry(call: Call, mut fields: Fields) -> Result<Created<Registry>> {
    let team = call.team()?;
    let (host, username, password) =
        (fields.parsed("host"), fields.parsed::<String>("username"), fields.exact("password"));
    if username.as_ref().is_some_and(|it| it.len() > 255 || it.contains(|c: char| c.is_control() || c == ':'))
    {
        fields.refuse("username", "it must be one line of at most 255 bytes, with no ':'");
    }
    if password.as_ref().is_some_and(|it| !(1..=MAX_PASSWORD_BYTES).contains(&it.len())) {
        fields.refuse("password", format!("give 1 to {MAX_PASSWORD_BYTES} bytes"));
    }
    fields.finish()?;
    let (host, username, password) =
        (required("host", host)?, required("username", username)?, required("password", password)?);
    let mut change = call.write().await?;
    let registry = change.set_registry(team, host, username, &password.into()).await?;
    change
        .commit(
            About::new("registry", &registry.uuid, &registry.host)
                .noting("username", &registry.username)
                .noting("password", "set"),
        )
        .await?;
    Ok(Created(registry.into()))
}

pub async fn delete_registry(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let (team, uuid) = (call.team()?, call.id("registry", "Registry")?);
    change.delete_registry(team, &uuid).await?;
    change.commit(About::new("registry", uuid, "")).await?;
    Ok(message("Registry login deleted."))
}

pub async fn keys(call: Call, fields: Fields) -> Result<List<PrivateKey>> {
    fields.slice(call.read().await?.private_keys(call.team()?).await?.iter().map(render_key))
}

pub async fn key(call: Call, _: Fields) -> Result<Json<PrivateKey>> {
    let mut rows = call.read().await?;
    let key = rows.private_key(call.team()?, &call.id("key", "Private key")?).await?;
    let private_key =
        call.rights().allows(Need::REVEAL, Place::TEAM).then(|| rows.private_half(&key)).transpose()?;
    drop(rows);
    if private_key.is_some() {
        call.note_reveal(about(&key).noting("private_key", "shown")).await?;
    }
    Ok(Json(PrivateKey { private_key, ..render_key(&key) }))
}

/// With no `private_key`, one is made.
pub async fn add_key(call: Call, mut fields: Fields) -> Result<Created<PrivateKey>> {
    let (team, name, description) = (call.team()?, fields.name(), fields.description().flatten());
    let given = given_key(&mut fields);
    fields.finish()?;
    let (name, key) = (
        name.unwrap_or_else(|| format!("key-{}", random_text(8))),
        given.map_or_else(DeployKey::generate, Ok)?,
    );
    let mut change = call.write().await?;
    let key = change.add_private_key(team, &name, description.as_deref(), &key).await?;
    change.commit(about(&key).made(&render_key(&key))).await?;
    Ok(Created(render_key(&key)))
}

/// The one that the path names or, where it names none, the one with this name.
pub async fn update_key(call: Call, mut fields: Fields) -> Result<Created<PrivateKey>> {
    let mut change = call.write().await?;
    let (team, name) = (call.team()?, fields.name());
    let mut key = if call.param("key").is_some() {
        change.private_key(team, &call.id("key", "Private key")?).await?
    } else {
        let name = required("name", name.as_ref())?;
        let mut named = change.private_keys(team).await?.into_iter().filter(|key| key.name == *name);
        match (named.next(), named.next()) {
            (key, None) => key.ok_or(Error::NotFound("Private key"))?,
            _ => return Err(Error::invalid("name", "several keys have it; give a uuid in the path")),
        }
    };
    let (before, given) = (render_key(&key), given_key(&mut fields));
    set(&mut key.name, name);
    set(&mut key.description, fields.description());
    fields.finish()?;
    change.update_private_key(&mut key, given.as_ref()).await?;
    change
        .commit(about(&key).changed(&before, &render_key(&key)).noting_if(
            given.is_some(),
            "private_key",
            "set",
        ))
        .await?;
    Ok(Created(render_key(&key)))
}

pub async fn delete_key(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let key = change.private_key(call.team()?, &call.id("key", "Private key")?).await?;
    change.delete_private_key(&key).await?;
    change.commit(about(&key)).await?;
    Ok(message("Private key deleted."))
}

fn given_key(fields: &mut Fields) -> Option<DeployKey> {
    fields.text("private_key").and_then(|text| fields.check("private_key", DeployKey::parse(&text)))
}

fn about(key: &store::PrivateKey) -> About {
    About::new("key", &key.uuid, &key.name)
}

fn render_key(key: &store::PrivateKey) -> PrivateKey {
    PrivateKey {
        private_key: None,
        id: key.id,
        uuid: key.uuid.clone(),
        team_id: key.team_id,
        name: key.name.clone(),
        description: key.description.clone(),
        public_key: key.public_key.clone(),
        fingerprint: key.public_key.as_deref().and_then(DeployKey::fingerprint),
        is_git_related: true,
        created_at: key.created_at.rfc3339(),
        updated_at: key.updated_at.rfc3339(),
    }
}

impl From<store::Registry> for Registry {
    fn from(store::Registry { uuid, host, username, updated_at, .. }: store::Registry) -> Self {
        Self { uuid, host: host.to_string(), username, updated_at: updated_at.rfc3339() }
    }
}
