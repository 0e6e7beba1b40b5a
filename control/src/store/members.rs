//! Who is in which team, and with what rights.

use serde::Deserialize;

use super::{Tx, sql::json};
use crate::{
    error::{Error, Result},
    ids::{TeamId, UserId},
    types::{Access, Grant, Role},
};

#[derive(Clone, Deserialize)]
pub struct Member {
    pub team_id: TeamId,
    pub user_id: UserId,
    pub access: Access,
    /// The provider whose groups decide it.
    pub provider: Option<String>,
}

impl Tx {
    pub async fn members(&mut self, team: TeamId) -> Result<Vec<Member>> {
        self.all("SELECT * FROM members WHERE team_id = $1 ORDER BY user_id", &[&team]).await
    }

    pub async fn member(&mut self, team: TeamId, user: UserId) -> Result<Option<Member>> {
        self.first("SELECT * FROM members WHERE team_id = $1 AND user_id = $2", &[&team, &user]).await
    }

    /// The oldest team first.
    pub async fn memberships(&mut self, user: UserId) -> Result<Vec<Member>> {
        self.all("SELECT * FROM members WHERE user_id = $1 ORDER BY team_id", &[&user]).await
    }

    pub async fn set_member(&mut self, member: &Member) -> Result<()> {
        let Member { team_id, user_id, access, provider } = member;
        if self.member(*team_id, *user_id).await?.is_some_and(|before| before.access.role > access.role) {
            self.withdraw_invitations(member).await?;
        }
        let sql = "INSERT INTO members (team_id, user_id, access_json, provider) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (team_id, user_id) DO UPDATE SET access_json = $3, provider = $4";
        self.run(sql, &[team_id, user_id, &json(access), provider]).await.map(drop)
    }

    /// Their tokens go too, so that none wakes if they are invited again.
    pub async fn remove_member(&mut self, member: &Member) -> Result<()> {
        let Member { team_id, user_id, .. } = member;
        self.withdraw_invitations(member).await?;
        self.run("DELETE FROM api_tokens WHERE team_id = $1 AND user_id = $2", &[team_id, user_id]).await?;
        self.run("DELETE FROM members WHERE team_id = $1 AND user_id = $2", &[team_id, user_id])
            .await
            .map(drop)
    }

    /// For when what they are on is deleted.
    pub(super) async fn drop_grants(&mut self, team: TeamId, is_gone: impl Fn(&Grant) -> bool) -> Result<()> {
        for mut member in self.members(team).await? {
            if member.access.grants.extract_if(.., |grant| is_gone(grant)).count() > 0 {
                self.set_member(&member).await?;
            }
        }
        Ok(())
    }

    /// For after a change to somebody who was `before`.
    pub async fn require_owner(&mut self, before: &Member) -> Result<()> {
        let is_owner = |member: &Member| member.access.role == Role::Owner;
        if is_owner(before) && !self.members(before.team_id).await?.iter().any(is_owner) {
            return Err(Error::Refused("A team keeps one owner at least. Make another first.".into()));
        }
        Ok(())
    }

    /// An invitation must not carry rights past the time when its maker had them.
    async fn withdraw_invitations(&mut self, maker: &Member) -> Result<()> {
        let sql = "DELETE FROM invitations WHERE team_id = $1 AND inviter_id = $2";
        self.run(sql, &[&maker.team_id, &maker.user_id]).await.map(drop)
    }
}
