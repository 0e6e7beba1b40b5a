//! A user's own account: its password, its second factor and its sessions.

use std::time::Duration;

use axum::Json;
use coolmesh_schema::secret::Secret;

use super::users::about;
use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, Change, List, Principal, WithCookie, cookie},
        message,
        types::{Account, Membership, Message, RecoveryCodes, SESSION_COOKIE, Session, SessionId, TotpSetup},
    },
    clock::Timestamp,
    error::{Error, Result},
    identity::{Factor, password},
    store::{Tx, User},
};

pub async fn render(tx: &mut Tx, principal: &Principal, csrf_token: Option<Secret>) -> Result<Account> {
    let memberships = match &principal.session {
        Some(session) => {
            tx.memberships(session.user_id).await?.into_iter().map(|it| (it.team_id, it.access)).collect()
        }
        None => Vec::from_iter(principal.rights.membership.clone()),
    };
    let mut teams = Vec::new();
    for (team_id, access) in memberships {
        teams.push(Membership { team_id, team_name: tx.team(team_id).await?.name, access });
    }
    Ok(Account { user: principal.user.as_ref().map(Into::into), teams, csrf_token })
}

pub fn new_password(fields: &mut Fields, name: &str) -> Option<Secret> {
    let given = fields.secret(name)?;
    fields.check(name, password::check(&given)).map(|()| given)
}

pub async fn show(call: Call, _: Fields) -> Result<Json<Account>> {
    render(&mut *call.read().await?, call.principal(), call.csrf_token()).await.map(Json)
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let name = fields.name();
    fields.finish()?;
    let (mut change, mut user) = begin(&call).await?;
    let before = crate::api::types::User::from(&user);
    user.name = required("name", name)?;
    change.update_user(&mut user).await?;
    change.commit(about(&user).changed(&before, &crate::api::types::User::from(&user))).await?;
    Ok(message("Account saved."))
}

pub async fn set_password(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    if call.user()?.password_hash.is_none() {
        return Err(Error::Refused(
            "This account signs in through a provider. An administrator can give it a password.".into(),
        ));
    }
    let new = new_password(&mut fields, "new_password");
    confirm(&call, fields).await?;
    let hash = password::hash(required("new_password", new)?).await?;
    let (mut change, mut user) = begin(&call).await?;
    user.password_hash = Some(hash);
    change.update_user(&mut user).await?;
    change.end_sessions(&user, call.principal().session.as_ref()).await?;
    change.commit(about(&user).noting("password", "set")).await?;
    Ok(message("The password is set, and other sessions have ended."))
}

pub async fn begin_totp(call: Call, fields: Fields) -> Result<Json<TotpSetup>> {
    confirm(&call, fields).await?;
    let ((mut change, user), factor) = (begin(&call).await?, Factor::generate());
    if user.confirmed_at.is_some() {
        return Err(Error::Conflict("The account has a second factor. Disable it first.".into()));
    }
    change.set_factor(&user, Some(&factor)).await?;
    change.commit(about(&user)).await?;
    Ok(Json(factor.setup(&user.email)?))
}

pub async fn confirm_totp(call: Call, mut fields: Fields) -> Result<Json<RecoveryCodes>> {
    let code = fields.parsed::<String>("code");
    fields.finish()?;
    let (mut change, mut user) = begin(&call).await?;
    let factor = change.factor(&user).await?.filter(|_| user.confirmed_at.is_none());
    let mut factor = factor.ok_or_else(|| Error::Refused("No second factor is being set up.".into()))?;
    if !factor.spend(&required("code", code)?, Timestamp::now()) {
        return Err(Error::invalid("code", "it is wrong; check the device's clock"));
    }
    user.confirmed_at = Some(Timestamp::now());
    change.end_sessions(&user, call.principal().session.as_ref()).await?;
    give_codes(change, &user, factor).await
}

pub async fn renew_codes(call: Call, fields: Fields) -> Result<Json<RecoveryCodes>> {
    confirm(&call, fields).await?;
    let (mut change, user) = begin(&call).await?;
    let factor = change.factor(&user).await?.filter(|_| user.confirmed_at.is_some());
    give_codes(
        change,
        &user,
        factor.ok_or_else(|| Error::Refused("The account has no second factor.".into()))?,
    )
    .await
}

pub async fn disable_totp(call: Call, fields: Fields) -> Result<Json<Message>> {
    confirm(&call, fields).await?;
    let (mut change, user) = begin(&call).await?;
    change.set_factor(&user, None).await?;
    change.commit(about(&user)).await?;
    Ok(message("The second factor is off."))
}

pub async fn sessions(call: Call, fields: Fields) -> Result<List<Session>> {
    let current = call.principal().session.as_ref().map(|it| &it.uuid);
    let sessions = call.read().await?.sessions(call.user()?).await?.into_iter().filter(|it| !it.is_pending);
    fields.slice(sessions.map(|session| Session {
        is_current: current == Some(&session.uuid),
        uuid: session.uuid,
        address: session.address,
        user_agent: session.user_agent,
        created_at: session.created_at.rfc3339(),
        last_used_at: session.last_used_at.rfc3339(),
        expires_at: session.expires_at.rfc3339(),
    }))
}

pub async fn end_session(call: Call, _: Fields) -> Result<Json<Message>> {
    end(&call, &call.id("session", "Session")?).await
}

pub async fn end_other_sessions(call: Call, _: Fields) -> Result<Json<Message>> {
    let (mut change, user) = begin(&call).await?;
    change.end_sessions(&user, call.principal().session.as_ref()).await?;
    change.commit(about(&user)).await?;
    Ok(message("All other sessions have ended."))
}

pub async fn logout(call: Call, _: Fields) -> Result<WithCookie<Json<Message>>> {
    let session =
        call.principal().session.as_ref().ok_or_else(|| Error::Refused("A token has no session.".into()))?;
    Ok(WithCookie(vec![cookie(SESSION_COOKIE, "", Duration::ZERO)], end(&call, &session.uuid).await?))
}

async fn end(call: &Call, uuid: &SessionId) -> Result<Json<Message>> {
    let (mut change, user) = begin(call).await?;
    let session = change.sessions(&user).await?.into_iter().find(|it| it.uuid == *uuid);
    change.end_session(&session.ok_or(Error::NotFound("Session"))?).await?;
    change.commit(about(&user).noting("session", uuid)).await?;
    Ok(message("The session has ended."))
}

async fn give_codes(mut change: Change, user: &User, mut factor: Factor) -> Result<Json<RecoveryCodes>> {
    let recovery_codes = factor.renew_recovery_codes();
    change.set_factor(user, Some(&factor)).await?;
    change.commit(about(user).noting("recovery_codes", "set")).await?;
    Ok(Json(RecoveryCodes { recovery_codes }))
}

async fn confirm(call: &Call, mut fields: Fields) -> Result<()> {
    let password = fields.secret("password");
    fields.finish()?;
    call.confirm(password).await
}

/// With the user as they are by now.
async fn begin(call: &Call) -> Result<(Change, User)> {
    let change = call.write().await?;
    let user = change.call().user()?.clone();
    Ok((change, user))
}
