//! Invitations. With a mail server only the invitee sees the secret; without, the inviter passes it on.

use axum::Json;

use super::{members::read_access, users};
use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, Change, Created, List},
        message,
        types::{Access, Invitation, InvitationId, Message, TeamId},
    },
    error::{Error, Result},
    model::{About, Email},
    notify::Letter,
    store,
};

pub async fn invite(change: &mut Change, team: TeamId, email: Email, access: Access) -> Result<Invitation> {
    let call = change.call().clone();
    let inviter = call.principal().user.as_ref().map(|user| user.id);
    let is_mailed = call.settings().mailer.is_some();
    let invitation = store::Invitation { is_mailed, ..store::Invitation::new(team, email, access, inviter) };
    let secret = change.invite(&invitation).await?;
    if is_mailed {
        let name = change.team(team).await?.name;
        change.post(None, &Letter::invitation(&invitation, &name, &secret, call.settings())).await?;
    }
    Ok(Invitation { secret: (!is_mailed).then_some(secret), ..invitation.into() })
}

pub async fn list(call: Call, fields: Fields) -> Result<List<Invitation>> {
    fields.slice(call.read().await?.invitations(call.team()?).await?.into_iter().map(Into::into))
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Invitation>> {
    let (team, email, mut change) = (call.team()?, fields.parsed::<Email>("email"), call.write().await?);
    let (access, email) = (read_access(&mut change, fields, None).await?, required("email", email)?);
    if let Some(user) = change.user_at(&email).await?
        && change.member(team, user.id).await?.is_some()
    {
        return Err(Error::Conflict(format!("{email} is in the team already.")));
    }
    let invitation = invite(&mut change, team, email, access).await?;
    change.require_seats(team).await?;
    change
        .commit(About::new("invitation", &invitation.uuid, &invitation.email).made(&invitation.access))
        .await?;
    Ok(Created(invitation))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let (team, uuid) = (call.team()?, call.id::<InvitationId>("invitation", "Invitation")?);
    let mut change = call.write().await?;
    let invitation = change.invitations(team).await?.into_iter().find(|it| it.uuid == uuid);
    let invitation = invitation.ok_or(Error::NotFound("Invitation"))?;
    change.delete_invitation(&invitation).await?;
    change.commit(About::new("invitation", uuid, invitation.email)).await?;
    Ok(message("Invitation withdrawn."))
}

/// For somebody who has an account. The secret is of no use to any other.
pub async fn accept(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let secret = fields.parsed::<String>("secret");
    fields.finish()?;
    let (user, mut change) = (call.user()?, call.write().await?);
    let invitation =
        change.invitation(&required("secret", secret)?).await?.filter(|it| it.email == user.email);
    let void =
        || Error::Forbidden("The invitation is unknown, has expired, or is for another address.".into());
    let invitation = invitation.ok_or_else(void)?;
    change.accept(&invitation, user).await?;
    let name = change.team(invitation.team_id).await?.name;
    change.commit_to(invitation.team_id, users::about(user).made(&invitation.access)).await?;
    Ok(message(&format!("You have joined {name}.")))
}

impl From<store::Invitation> for Invitation {
    fn from(store::Invitation { uuid, email, access, expires_at, .. }: store::Invitation) -> Self {
        Self { uuid, email: email.to_string(), access, expires_at: expires_at.rfc3339(), secret: None }
    }
}
