//! The version, the caller's team, and its API tokens.

use axum::{
    Json,
    extract::{Path, State},
};
use serde_json::{Value, json};

use super::{
    Created,
    caller::{Reader, Root},
    created,
    fields::{Fields, required},
    id, message,
    types::{Message, Team},
};
use crate::{
    error::{Error, Result},
    model::Abilities,
    serve::Context,
};

pub async fn version(_: Reader) -> &'static str {
    coolmesh_schema::VERSION
}

pub async fn current(State(context): State<Context>, caller: Reader) -> Result<Json<Team>> {
    let team = context.store.read().await?.team(caller.team).await?;
    Ok(Json(Team {
        id: team.id,
        name: team.name,
        description: None,
        personal_team: false,
        created_at: team.created_at.rfc3339(),
        updated_at: team.created_at.rfc3339(),
    }))
}

pub async fn list(context: State<Context>, caller: Reader) -> Result<Json<[Team; 1]>> {
    Ok(Json([current(context, caller).await?.0]))
}

pub async fn show(context: State<Context>, caller: Reader, Path(team): Path<String>) -> Result<Json<Team>> {
    if team.parse() != Ok(caller.team.0) {
        return Err(Error::NotFound("Team"));
    }
    current(context, caller).await
}

pub async fn tokens(State(context): State<Context>, caller: Root) -> Result<Json<Vec<Value>>> {
    let tokens = context.store.read().await?.tokens(caller.team).await?.into_iter().map(|token| {
        json!({"id": token.id, "name": token.name, "abilities": token.abilities, "created_at": token.created_at.rfc3339()})
    });
    Ok(Json(tokens.collect()))
}

pub async fn create_token(
    State(context): State<Context>,
    caller: Root,
    mut fields: Fields,
) -> Result<Created<Value>> {
    let name = fields.name();
    let expected = "a list of read, read:sensitive, write, write:sensitive, deploy or root";
    let abilities = fields.take("abilities", expected, |value| {
        serde_json::from_value(value).ok().filter(|Abilities(list)| (1..=16).contains(&list.len()))
    });
    fields.finish()?;
    let (name, abilities) = (required("name", name)?, required("abilities", abilities)?);
    let mut tx = context.store.write().await?;
    let (id, token) = tx.create_token(caller.team, &name, &abilities).await?;
    tx.commit().await?;
    created(json!({"id": id, "token": token}))
}

pub async fn delete_token(
    State(context): State<Context>,
    caller: Root,
    Path(token): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    tx.delete_token(caller.team, id(&token, "Token")?).await?;
    tx.commit().await?;
    Ok(message("Token deleted."))
}
