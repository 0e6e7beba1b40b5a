//! From a request's token or cookie to who is asking, and their rights at this moment.

use axum::http::{HeaderMap, header};
use coolmesh_schema::{pki::Fingerprint, secret::Secret};

use crate::{
    api::types::{Access, Role, SESSION_COOKIE, TEAM_HEADER},
    error::{Error, Result},
    model::Rights,
    store::{Session, Token, Tx, User},
};

#[derive(Clone)]
pub enum Credential {
    Token(Secret),
    /// With the team that the request asks for.
    Session(Secret, Option<String>),
}

#[derive(Clone)]
pub struct Principal {
    pub rights: Rights,
    pub user: Option<User>,
    pub token: Option<Token>,
    pub session: Option<Session>,
}

impl Credential {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        // Another scheme may be a proxy's own.
        if let Some((scheme, token)) =
            text(header::AUTHORIZATION.as_str()).as_ref().and_then(|it| it.split_once(' '))
            && scheme.eq_ignore_ascii_case("bearer")
        {
            return Some(Self::Token(token.trim().to_owned().into()));
        }
        Some(Self::Session(cookie_value(headers, SESSION_COOKIE)?, text(TEAM_HEADER).map(Into::into)))
    }

    pub fn secret(&self) -> &Secret {
        let (Self::Token(secret) | Self::Session(secret, _)) = self;
        secret
    }

    /// It follows from the cookie, which another site cannot read, and does not lead back to it.
    pub fn csrf_token(&self) -> Option<Secret> {
        let Self::Session(secret, _) = self else { return None };
        Some(hex::encode(Fingerprint::of(format!("csrf {}", secret.expose()).as_bytes()).0).into())
    }

    pub async fn identify(&self, tx: &mut Tx) -> Result<Option<Principal>> {
        let principal = match self {
            Self::Token(secret) => match tx.authenticate(secret.expose()).await? {
                Some(token) => of_token(tx, token).await?,
                None => return Ok(None),
            },
            Self::Session(secret, team) => match tx.session(secret).await?.filter(|it| !it.is_pending) {
                Some(session) => of_session(tx, session, team.as_deref()).await?,
                None => return Ok(None),
            },
        };
        Ok(Some(principal).filter(|it| it.user.as_ref().is_none_or(|user| !user.is_disabled)))
    }
}

pub fn cookie_value(headers: &HeaderMap, name: &str) -> Option<Secret> {
    let lines =
        headers.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let value = |line: &str| {
        Some(line.split(';').find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))?.to_owned())
    };
    lines.filter_map(|line| value(&line)).next().map(Into::into)
}

async fn of_token(tx: &mut Tx, token: Token) -> Result<Principal> {
    let (user, access, is_administrator) = match token.user_id {
        Some(id) => {
            let (user, member) = (tx.user(id).await?, tx.member(token.team_id, id).await?);
            let is_administrator = user.is_administrator;
            (Some(user), member.map(|member| member.access), is_administrator)
        }
        None => (None, Some(Access::of(Role::Owner)), tx.first_team().await? == token.team_id),
    };
    let rights = Rights {
        membership: access.map(|access| (token.team_id, access)),
        abilities: Some(token.abilities.clone()),
        is_person: user.is_some(),
        is_administrator,
    };
    Ok(Principal { rights, user, token: Some(token), session: None })
}

async fn of_session(tx: &mut Tx, session: Session, team: Option<&str>) -> Result<Principal> {
    let (user, mut all) =
        (tx.user(session.user_id).await?, tx.memberships(session.user_id).await?.into_iter());
    let member = match team {
        Some(team) => Some(all.find(|it| team.parse() == Ok(it.team_id)).ok_or(Error::NotFound("Team"))?),
        None => all.next(),
    };
    let rights = Rights {
        membership: member.map(|member| (member.team_id, member.access)),
        abilities: None,
        is_person: true,
        is_administrator: user.is_administrator,
    };
    Ok(Principal { rights, user: Some(user), token: None, session: Some(session) })
}
