//! The ways to a session that need no provider.

use axum::Json;
use coolmesh_schema::secret::Secret;

use super::{account, users::about};
use crate::{
    api::{
        fields::{Fields, required},
        gate::{Credential, Visit, WithCookie, cookie},
        message,
        types::{Access, Account, Message, Role, SESSION_COOKIE},
    },
    clock::{HOUR, Timestamp},
    error::{Error, Result},
    identity::password,
    model::{About, Email},
    notify::Letter,
    store::{Member, Session, Tx, User},
};

pub type SignedIn = WithCookie<Json<Account>>;

/// In an hour, to one address.
const MAX_RESET_MAILS: u32 = 3;

/// Makes the first administrator, as an owner of the first team.
pub async fn setup(visit: Visit, mut fields: Fields) -> Result<SignedIn> {
    let (email, name) = (fields.parsed::<Email>("email"), fields.name());
    let (secret, hash) = secret_and_password(fields).await?;
    let mut tx = visit.context().store.write().await?;
    if tx.spend_ticket(&secret).await?.is_none_or(|it| it.user_id.is_some()) || tx.has_administrator().await?
    {
        return Err(void(&visit, tx).await);
    }
    let email = required("email", email)?;
    let mut user = match tx.user_at(&email).await? {
        Some(user) => user,
        None => tx.create_user(&email, name).await?,
    };
    tx.claim(&mut user).await?;
    (user.password_hash, user.is_administrator, user.is_disabled) = (Some(hash), true, false);
    tx.update_user(&mut user).await?;
    tx.end_sessions(&user, None).await?;
    let (team_id, access) = (tx.first_team().await?, Access::of(Role::Owner));
    tx.set_member(&Member { team_id, user_id: user.id, access, provider: None }).await?;
    welcome(&visit, tx, &user, about(&user).noting("is_administrator", true)).await
}

/// Makes the account that an invitation is for. The address is the invitation's, and nobody's choice.
pub async fn register(visit: Visit, mut fields: Fields) -> Result<SignedIn> {
    let name = fields.name();
    let (secret, hash) = secret_and_password(fields).await?;
    let mut tx = visit.context().store.write().await?;
    let Some(invitation) = tx.invitation(&secret).await? else { return Err(void(&visit, tx).await) };
    let mut user = tx.create_user(&invitation.email, name).await?;
    (user.password_hash, user.verified_at) = (Some(hash), invitation.is_mailed.then(Timestamp::now));
    tx.update_user(&mut user).await?;
    tx.accept(&invitation, &user).await?;
    let joined = about(&user).made(&invitation.access);
    tx.audit(&visit.actor(&user.email), Some(invitation.team_id), "invitation.accept", joined).await?;
    welcome(&visit, tx, &user, about(&user)).await
}

pub async fn login(visit: Visit, mut fields: Fields) -> Result<SignedIn> {
    let (email, given, code) =
        (fields.parsed::<Email>("email"), fields.secret("password"), fields.parsed::<String>("code"));
    fields.finish()?;
    let (email, given) = (required("email", email)?, required("password", given)?);
    visit.guess(&email)?;
    let known = visit.context().store.read().await?.user_at(&email).await?.filter(|user| !user.is_disabled);
    let is_right =
        password::verify(given, known.as_ref().and_then(|user| user.password_hash.clone())).await?;
    let Some(known) = known.filter(|_| is_right) else {
        visit.deny(&email.to_string(), None, "The address or the password is wrong.").await;
        return Err(Error::NotSignedIn);
    };
    let mut tx = visit.context().store.write().await?;
    let user = tx.user(known.id).await?;
    // It may have been reset while the old one was being checked.
    if user.password_hash != known.password_hash {
        return Err(Error::NotSignedIn);
    }
    if user.confirmed_at.is_some() && !tx.spend_code(&user, &required("code", code)?).await? {
        return Err(wrong_code(&visit, tx, &user).await);
    }
    visit.forgive(&email);
    welcome(&visit, tx, &user, about(&user)).await
}

/// Completes a sign-in through a provider, for somebody who has a second factor.
pub async fn verify(visit: Visit, mut fields: Fields) -> Result<SignedIn> {
    let code = fields.parsed::<String>("code");
    fields.finish()?;
    let secret = visit.cookie(SESSION_COOKIE).ok_or(Error::Unauthenticated)?;
    complete(&visit, &secret, code).await
}

/// Puts a new session in the place of one that a provider began.
pub async fn complete(visit: &Visit, pending: &Secret, code: Option<String>) -> Result<SignedIn> {
    let mut tx = visit.context().store.write().await?;
    let session = tx.session(pending).await?.filter(|it| it.is_pending).ok_or(Error::Unauthenticated)?;
    let user = tx.user(session.user_id).await?;
    if user.confirmed_at.is_some() {
        let code = required("code", code)?;
        visit.guess(&user.email)?;
        if !tx.spend_code(&user, &code).await? {
            return Err(wrong_code(visit, tx, &user).await);
        }
        visit.forgive(&user.email);
    }
    tx.end_session(&session).await?;
    welcome(visit, tx, &user, about(&user)).await
}

/// The answer is the same whether or not the address has an account.
pub async fn forgot(visit: Visit, mut fields: Fields) -> Result<Json<Message>> {
    let email = fields.parsed::<Email>("email");
    fields.finish()?;
    let email = required("email", email)?;
    if visit.settings.mailer.is_none() {
        return Err(Error::Refused(
            "There is no mail server here. Ask an administrator to reset the password.".into(),
        ));
    }
    visit.limit(("resets", email.to_string()), MAX_RESET_MAILS, HOUR)?;
    let mut tx = visit.context().store.write().await?;
    // Who signs in only through a provider must not get a password that outlasts their account there.
    if let Some(user) =
        tx.user_at(&email).await?.filter(|user| !user.is_disabled && user.password_hash.is_some())
    {
        let secret = tx.issue_ticket(Some(&user), true).await?;
        tx.post(None, &Letter::reset(&user.email, &secret, &visit.settings)).await?;
    }
    visit.commit(tx, "anonymous", About::new("user", "", &email)).await?;
    Ok(message("If this address has a password here, a mail is on its way."))
}

/// It signs nobody in, so the second factor is still asked for.
pub async fn reset(visit: Visit, fields: Fields) -> Result<Json<Message>> {
    let (secret, hash) = secret_and_password(fields).await?;
    let mut tx = visit.context().store.write().await?;
    let ticket = tx.spend_ticket(&secret).await?;
    let Some((id, is_mailed)) = ticket.and_then(|it| Some((it.user_id?, it.is_mailed))) else {
        return Err(void(&visit, tx).await);
    };
    let mut user = tx.user(id).await?;
    if is_mailed {
        tx.claim(&mut user).await?;
    }
    user.password_hash = Some(hash);
    tx.update_user(&mut user).await?;
    tx.end_sessions(&user, None).await?;
    visit.commit(tx, &user.email, about(&user).noting("password", "set")).await?;
    visit.forgive(&user.email);
    Ok(message("The password is set. Sign in with it."))
}

pub fn session_cookie(secret: &Secret) -> String {
    cookie(SESSION_COOKIE, secret.expose(), Session::LIFETIME)
}

async fn welcome(visit: &Visit, mut tx: Tx, user: &User, about: About) -> Result<SignedIn> {
    let secret = tx.begin_session(user, &visit.address.to_string(), visit.user_agent(), false).await?;
    let credential = Credential::Session(secret, None);
    let principal = credential.identify(&mut tx).await?.ok_or(Error::NotSignedIn)?;
    let account = account::render(&mut tx, &principal, credential.csrf_token()).await?;
    visit.commit(tx, &user.email, about).await?;
    Ok(WithCookie(vec![session_cookie(credential.secret())], Json(account)))
}

/// The one-time secret, and the hash of the new password.
async fn secret_and_password(mut fields: Fields) -> Result<(String, Secret)> {
    let (secret, new) = (fields.parsed("secret"), account::new_password(&mut fields, "password"));
    fields.finish()?;
    Ok((required("secret", secret)?, password::hash(required("password", new)?).await?))
}

async fn void(visit: &Visit, tx: Tx) -> Error {
    const WHY: &str = "The secret is unknown, has been used, or has expired.";
    drop(tx);
    visit.deny("anonymous", None, WHY).await;
    Error::Forbidden(WHY.into())
}

async fn wrong_code(visit: &Visit, tx: Tx, user: &User) -> Error {
    drop(tx);
    visit.deny(&user.email.to_string(), None, "The second factor's code is wrong.").await;
    Error::NotSignedIn
}
