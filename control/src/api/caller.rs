//! Who is asking. A handler gets the team only by naming the ability that it needs.

use axum::{
    extract::FromRequestParts,
    http::{Method, header, request::Parts},
};

use crate::{
    error::{Error, Result},
    ids::TeamId,
    model::{Abilities, Ability},
    serve::Context,
};

pub type Reader = Caller<{ Ability::Read as u8 }>;
pub type Writer = Caller<{ Ability::Write as u8 }>;
pub type Deployer = Caller<{ Ability::Deploy as u8 }>;
pub type Root = Caller<{ Ability::Root as u8 }>;

pub struct Caller<const NEEDS: u8> {
    pub team: TeamId,
    abilities: Abilities,
}

impl<const NEEDS: u8> Caller<NEEDS> {
    pub fn require(&self, ability: Ability) -> Result<()> {
        let missing = || Error::Forbidden(format!("Missing required permissions: {}", ability.name()));
        self.abilities.allow(ability).then_some(()).ok_or_else(missing)
    }

    pub fn sees_secrets(&self) -> bool {
        self.abilities.allow(Ability::ReadSensitive)
    }
}

impl<const NEEDS: u8> FromRequestParts<Context> for Caller<NEEDS> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, context: &Context) -> Result<Self> {
        let header = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let bearer = header
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (_, token) = bearer.ok_or(Error::Unauthenticated)?;
        let token =
            context.store.read().await?.authenticate(token.trim()).await?.ok_or(Error::Unauthenticated)?;
        let caller = Self { team: token.team_id, abilities: token.abilities };

        let needed = Ability::ALL[usize::from(NEEDS)];
        caller.require(needed)?;
        // Routes that act on GET get HEAD with it, and a link checker must not deploy.
        if parts.method == Method::HEAD && needed == Ability::Deploy {
            return Err(Error::Refused("Use GET or POST.".into()));
        }
        Ok(caller)
    }
}
