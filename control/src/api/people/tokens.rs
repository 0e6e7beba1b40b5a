//! API tokens. A member manages their own, and whoever manages members sees all of the team's.

use std::time::Duration;

use axum::Json;

use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, Created, List},
        message,
        types::{Message, Token},
    },
    clock::Timestamp,
    error::{Error, Result},
    model::{Abilities, About, Need, Place},
    store::{self, NewToken},
};

const MAX_LIFETIME_SECS: u32 = 10 * 366 * 24 * 3600;

pub async fn list(call: Call, fields: Fields) -> Result<List<Token>> {
    let tokens = call.read().await?.tokens(call.team()?).await?;
    fields.slice(tokens.into_iter().filter(|token| is_visible(&call, token)).map(Into::into))
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Token>> {
    let (team, name) = (call.team()?, fields.name());
    let expected = "a list of read, read:sensitive, write, write:sensitive, deploy or root";
    let abilities = fields.take("abilities", expected, |value| {
        serde_json::from_value(value).ok().filter(|Abilities(list)| (1..=16).contains(&list.len()))
    });
    let lifetime = fields.number("expires_in", 1..=MAX_LIFETIME_SECS);
    let password = fields.secret("password");
    fields.finish()?;
    let asked = lifetime.map(|secs| Timestamp::now() + Duration::from_secs(secs.into()));
    // Without the password, a stolen token could outlive its expiry through another.
    let mut ceiling = call.principal().token.as_ref().and_then(|own| own.expires_at);
    if password.is_some() {
        ceiling = call.confirm(password).await.map(|()| None)?;
    }
    let expires_at = asked.into_iter().chain(ceiling).min();
    let (name, abilities) = (required("name", name)?, required("abilities", abilities)?);
    let (user, mut change) = (call.principal().user.as_ref().map(|user| user.id), call.write().await?);
    let (token, secret) = change.create_token(NewToken { team, user, name, abilities, expires_at }).await?;
    let token = Token::from(token);
    change.commit(About::new("token", token.id, &token.name).made(&token)).await?;
    Ok(Created(Token { token: Some(secret), ..token }))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let token = change.token(call.team()?, call.id("token", "Token")?).await?;
    if !is_visible(&call, &token) {
        return Err(Error::NotFound("Token"));
    }
    change.delete_token(&token).await?;
    change.commit(About::new("token", token.id, token.name)).await?;
    Ok(message("Token deleted."))
}

fn is_visible(call: &Call, token: &store::Token) -> bool {
    token.user_id == call.principal().user.as_ref().map(|user| user.id)
        || call.rights().allows(Need::Members, Place::TEAM)
}

impl From<store::Token> for Token {
    fn from(token: store::Token) -> Self {
        Self {
            id: token.id,
            name: token.name,
            owner: token.owner,
            abilities: token.abilities.0,
            created_at: token.created_at.rfc3339(),
            last_used_at: token.last_used_at.map(Timestamp::rfc3339),
            expires_at: token.expires_at.map(Timestamp::rfc3339),
            token: None,
        }
    }
}
