//! A team's registry logins and deploy keys, and the key that every secret is stored under.

use axum::{
    Json,
    extract::{Path, State},
};
use serde_json::{Value, json};

use super::{
    Created,
    caller::{Reader, Root, Writer},
    created,
    fields::{Fields, required},
    id, message,
    types::{Message, PrivateKey, Registry},
};
use crate::{
    error::{Error, Result},
    ids::random_text,
    model::DeployKey,
    serve::Context,
    setup,
    store::{self, Tx},
};

/// A cloud's registry takes a whole key file as its password.
const MAX_PASSWORD_BYTES: usize = 16 << 10;

pub async fn registries(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<Registry>>> {
    Ok(Json(context.store.read().await?.registries(caller.team).await?.into_iter().map(Into::into).collect()))
}

pub async fn set_registry(
    State(context): State<Context>,
    caller: Writer,
    mut fields: Fields,
) -> Result<Created<Registry>> {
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
    let mut tx = context.store.write().await?;
    let registry = tx.set_registry(caller.team, host, username, &password.into()).await?;
    tx.commit().await?;
    created(registry.into())
}

pub async fn delete_registry(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    tx.delete_registry(caller.team, &id(&uuid, "Registry")?).await?;
    tx.commit().await?;
    Ok(message("Registry login deleted."))
}

pub async fn keys(State(context): State<Context>, caller: Reader) -> Result<Json<Vec<PrivateKey>>> {
    let mut tx = context.store.read().await?;
    let keys = tx.private_keys(caller.team).await?.into_iter();
    keys.map(|key| render_key(&tx, key, false)).collect::<Result<_>>().map(Json)
}

pub async fn key(
    State(context): State<Context>,
    caller: Reader,
    Path(uuid): Path<String>,
) -> Result<Json<PrivateKey>> {
    let mut tx = context.store.read().await?;
    let key = tx.private_key(caller.team, &id(&uuid, "Private key")?).await?;
    render_key(&tx, key, caller.sees_secrets()).map(Json)
}

/// With no `private_key`, one is made.
pub async fn add_key(
    State(context): State<Context>,
    caller: Writer,
    mut fields: Fields,
) -> Result<Created<PrivateKey>> {
    let (name, description) = (fields.name(), fields.description().flatten());
    let given =
        fields.text("private_key").and_then(|text| fields.check("private_key", DeployKey::parse(&text)));
    fields.finish()?;
    let (name, key) = (
        name.unwrap_or_else(|| format!("key-{}", random_text(8))),
        given.map_or_else(DeployKey::generate, Ok)?,
    );
    let mut tx = context.store.write().await?;
    let key = tx.add_private_key(caller.team, &name, description.as_deref(), &key).await?;
    let key = render_key(&tx, key, false)?;
    tx.commit().await?;
    created(key)
}

pub async fn delete_key(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let key = tx.private_key(caller.team, &id(&uuid, "Private key")?).await?;
    tx.delete_private_key(&key).await?;
    tx.commit().await?;
    Ok(message("Private key deleted."))
}

pub async fn rotate_master_key(State(context): State<Context>, caller: Root) -> Result<Json<Value>> {
    let nodes = super::nodes::roll(&context, &mut context.store.read().await?, caller.team).await?.nodes;
    if let Some(other) = nodes.iter().find(|node| node.is_alive && !node.is_self) {
        return Err(Error::Refused(format!(
            "The control node {} would be left with the old key. Stop the other nodes, rotate, and then give them \
             this one's master.key.",
            other.address
        )));
    }
    // In a task of its own, so that a caller who goes away does not leave it half done.
    let rotation = tokio::spawn(async move { setup::rotate_key(&context.store, &context.data_dir).await });
    let secrets = rotation.await.map_err(anyhow::Error::new)??;
    Ok(Json(json!({"message": "The master key has been replaced.", "secrets": secrets})))
}

fn render_key(tx: &Tx, key: store::PrivateKey, reveals: bool) -> Result<PrivateKey> {
    Ok(PrivateKey {
        private_key: reveals.then(|| tx.private_half(&key)).transpose()?,
        id: key.id,
        uuid: key.uuid,
        team_id: key.team_id,
        name: key.name,
        description: key.description,
        public_key: key.public_key,
        is_git_related: true,
        created_at: key.created_at.rfc3339(),
        updated_at: key.created_at.rfc3339(),
    })
}

impl From<store::Registry> for Registry {
    fn from(store::Registry { uuid, host, username, updated_at, .. }: store::Registry) -> Self {
        Self { uuid, host: host.to_string(), username, updated_at: updated_at.rfc3339() }
    }
}
