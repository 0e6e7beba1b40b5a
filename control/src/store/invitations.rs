//! Invitations. Each is for one address, and only its hash is kept.

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Member, Tx, User, sql::json, teams::hash};
use crate::{
    clock::{DAY, Timestamp},
    error::{Error, Result},
    ids::{InvitationId, TeamId, UserId, random_text},
    model::Email,
    types::Access,
};

/// Of one team.
const MAX_INVITATIONS: usize = 200;

#[derive(Deserialize)]
pub struct Invitation {
    pub uuid: InvitationId,
    pub team_id: TeamId,
    pub email: Email,
    pub access: Access,
    pub is_mailed: bool,
    pub inviter_id: Option<UserId>,
    pub expires_at: Timestamp,
}

impl Invitation {
    pub fn new(team_id: TeamId, email: Email, access: Access, inviter_id: Option<UserId>) -> Self {
        let (uuid, expires_at) = (InvitationId::generate(), Timestamp::now() + DAY * 7);
        Self { uuid, team_id, email, access, is_mailed: false, inviter_id, expires_at }
    }
}

impl Tx {
    /// It replaces the team's earlier one for that address.
    pub async fn invite(&mut self, invitation: &Invitation) -> Result<Secret> {
        let Invitation { uuid, team_id, email, access, is_mailed, inviter_id, expires_at } = invitation;
        self.run("DELETE FROM invitations WHERE team_id = $1 AND email = $2", &[team_id, email]).await?;
        if self.invitations(*team_id).await?.len() >= MAX_INVITATIONS {
            return Err(Error::Refused(format!("A team may have {MAX_INVITATIONS} open invitations.")));
        }
        let secret = random_text(40);
        self.run(
            "INSERT INTO invitations (uuid, team_id, email, access_json, hash, is_mailed, inviter_id, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            &[uuid, team_id, email, &json(access), &hash(&secret), is_mailed, inviter_id, expires_at],
        )
        .await?;
        Ok(secret.into())
    }

    pub async fn invitations(&mut self, team: TeamId) -> Result<Vec<Invitation>> {
        let sql = "SELECT * FROM invitations WHERE team_id = $1 AND expires_at > $2 ORDER BY email";
        self.all(sql, &[&team, &Timestamp::now()]).await
    }

    /// One whose maker has been disabled is void.
    pub async fn invitation(&mut self, secret: &str) -> Result<Option<Invitation>> {
        let sql = "SELECT i.* FROM invitations i LEFT JOIN users u ON u.id = i.inviter_id
                   WHERE i.hash = $1 AND i.expires_at > $2 AND COALESCE(u.is_disabled, 0) = 0";
        self.first(sql, &[&hash(secret), &Timestamp::now()]).await
    }

    pub async fn is_invited(&mut self, email: &Email) -> Result<bool> {
        let sql = "SELECT COUNT(*) AS n FROM invitations WHERE email = $1 AND expires_at > $2";
        Ok(self.number(sql, &[email, &Timestamp::now()]).await? > 0)
    }

    pub async fn accept(&mut self, invitation: &Invitation, user: &User) -> Result<()> {
        if self.member(invitation.team_id, user.id).await?.is_some() {
            return Err(Error::Conflict("You are in this team already.".into()));
        }
        let access = invitation.access.clone();
        self.set_member(&Member { team_id: invitation.team_id, user_id: user.id, access, provider: None })
            .await?;
        self.delete_invitation(invitation).await
    }

    pub async fn delete_invitation(&mut self, invitation: &Invitation) -> Result<()> {
        self.run("DELETE FROM invitations WHERE uuid = $1", &[&invitation.uuid]).await.map(drop)
    }
}
