//! API tokens.

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Tx, sql::json, teams::hash};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{TeamId, TokenId, UserId, random_text},
    model::{Abilities, Ability},
};

/// Of one owner, in one team.
const MAX_TOKENS: usize = 200;

#[derive(Clone, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub team_id: TeamId,
    /// With none, it is the console's.
    pub user_id: Option<UserId>,
    pub owner: Option<String>,
    pub name: String,
    pub abilities: Abilities,
    pub created_at: Timestamp,
    pub last_used_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

pub struct NewToken {
    pub team: TeamId,
    pub user: Option<UserId>,
    pub name: String,
    pub abilities: Abilities,
    pub expires_at: Option<Timestamp>,
}

impl NewToken {
    pub fn root(team: TeamId) -> Self {
        Self {
            team,
            user: None,
            name: "root".into(),
            abilities: Abilities(vec![Ability::Root]),
            expires_at: None,
        }
    }
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT t.*, u.email AS owner FROM api_tokens t LEFT JOIN users u ON u.id = t.user_id ",
            $rest
        )
    };
}

impl Tx {
    /// With `<id>|<secret>`, which is never seen again.
    pub async fn create_token(&mut self, new: NewToken) -> Result<(Token, Secret)> {
        let NewToken { team, user, name, abilities, expires_at } = new;
        if self.tokens(team).await?.iter().filter(|it| it.user_id == user).count() >= MAX_TOKENS {
            return Err(Error::Refused(format!("A member may have {MAX_TOKENS} tokens; delete some.")));
        }
        let (id, secret) = (TokenId(self.next_id().await?), random_text(48));
        self.run(
            "INSERT INTO api_tokens (id, team_id, user_id, name, hash, abilities_json, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            &[&id, &team, &user, &name, &hash(&secret), &json(&abilities), &Timestamp::now(), &expires_at],
        )
        .await?;
        Ok((self.token(team, id).await?, format!("{id}|{secret}").into()))
    }

    pub async fn authenticate(&mut self, token: &str) -> Result<Option<Token>> {
        let Some((Ok(id), secret)) =
            token.split_once('|').map(|(id, secret)| (id.parse::<TokenId>(), secret))
        else {
            return Ok(None);
        };
        let sql = select!("WHERE t.id = $1 AND t.hash = $2 AND (t.expires_at IS NULL OR t.expires_at > $3)");
        self.first(sql, &[&id, &hash(secret), &Timestamp::now()]).await
    }

    pub async fn tokens(&mut self, team: TeamId) -> Result<Vec<Token>> {
        self.all(select!("WHERE t.team_id = $1 ORDER BY t.id"), &[&team]).await
    }

    pub async fn token(&mut self, team: TeamId, id: TokenId) -> Result<Token> {
        self.first(select!("WHERE t.team_id = $1 AND t.id = $2"), &[&team, &id])
            .await?
            .ok_or(Error::NotFound("Token"))
    }

    pub async fn touch_token(&mut self, token: &Token) -> Result<()> {
        self.run("UPDATE api_tokens SET last_used_at = $1 WHERE id = $2", &[&Timestamp::now(), &token.id])
            .await
            .map(drop)
    }

    pub async fn delete_token(&mut self, token: &Token) -> Result<()> {
        self.run("DELETE FROM api_tokens WHERE id = $1", &[&token.id]).await.map(drop)
    }
}
