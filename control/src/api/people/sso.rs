//! Signing in through a provider. What one request leaves for the next is sealed and carried by the
//! browser, so any node can take either, and a stranger can make no node store anything.

use std::time::Duration;

use coolmesh_schema::{pki::Fingerprint, secret::Secret};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    sign_in::{self, SignedIn, session_cookie},
    users::about,
};
use crate::{
    api::{
        BASE,
        fields::{Fields, required},
        gate::{List, Redirect, Visit, WithCookie, cookie},
        types::{Access, Provider, SignInOption},
    },
    clock::Timestamp,
    error::{Error, Result},
    identity::{self, Challenge, Vouched},
    store::{Member, Tx, User},
};

const ATTEMPT_COOKIE: &str = "__Host-coolmesh-sso";
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Attempt {
    provider: String,
    challenge: Challenge,
    /// Of a command line that waits on the browser's machine: its port, and the hash of its verifier.
    terminal: Option<(u32, String)>,
}

pub async fn options(visit: Visit, fields: Fields) -> Result<List<SignInOption>> {
    let names = visit.context().store.read().await?.providers().await?.into_iter().map(|it| it.provider.name);
    fields.slice(
        names
            .map(|name| Ok(SignInOption { url: own_url(&visit, &name)?, name }))
            .collect::<Result<Vec<_>>>()?,
    )
}

pub async fn begin(visit: Visit, mut fields: Fields) -> Result<WithCookie<Redirect>> {
    let registration =
        visit.context().store.read().await?.provider(visit.param("provider").unwrap_or_default()).await?;
    let (port, hash) = (fields.number("port", 1024..=65535), fields.parsed::<String>("challenge"));
    fields.finish()?;
    let hash = hash.filter(|hash| hash.len() <= 100);
    let terminal = port.map(|port| Ok::<_, Error>((port, required("challenge", hash)?))).transpose()?;
    let (provider, challenge) = (registration.provider.name.clone(), Challenge::generate());
    let url = identity::authorization_url(&registration, &return_url(&visit, &provider)?, &challenge).await;
    let url = url.map_err(|error| failed(&provider, &error))?;
    let attempt = seal(&visit, ATTEMPT_COOKIE, &Attempt { provider, challenge, terminal })?;
    Ok(WithCookie(vec![cookie(ATTEMPT_COOKIE, &attempt, PATIENCE)], Redirect(url)))
}

pub async fn callback(visit: Visit, fields: Fields) -> Result<WithCookie<Redirect>> {
    let answer = admit(&visit, fields).await;
    if let Err(Error::Forbidden(reason)) = &answer {
        visit.deny("anonymous", None, reason).await;
    }
    answer
}

/// Gives a command line its session, for the code that the browser brought it.
pub async fn exchange(visit: Visit, mut fields: Fields) -> Result<SignedIn> {
    let [grant, verifier, code] = ["grant", "verifier", "code"].map(|name| fields.parsed::<String>(name));
    fields.finish()?;
    let (grant, verifier) = (required("grant", grant)?, required("verifier", verifier)?);
    let sealed = hex::decode(grant).ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    match open::<(Secret, String)>(&visit, "terminal", &sealed) {
        Some((pending, hash)) if hash == Fingerprint::of(verifier.as_bytes()).to_string() => {
            sign_in::complete(&visit, &pending, code).await
        }
        _ => Err(Error::Unauthenticated),
    }
}

/// Providers add fields of their own, so the rest are passed over.
async fn admit(visit: &Visit, mut fields: Fields) -> Result<WithCookie<Redirect>> {
    let [code, state, error] = ["code", "state", "error"].map(|name| fields.parsed::<String>(name));
    let attempt =
        visit.cookie(ATTEMPT_COOKIE).and_then(|it| open::<Attempt>(visit, ATTEMPT_COOKIE, it.expose()));
    let attempt = attempt.filter(|it| {
        Some(&*it.provider) == visit.param("provider")
            && state.is_some_and(|state| it.challenge.is_state(&state))
    });
    let stale = || {
        Error::Forbidden("This sign-in was not begun in this browser, or took too long. Begin again.".into())
    };
    let Attempt { provider, challenge, terminal } = attempt.ok_or_else(stale)?;
    let Some(code) = code else {
        let error: String = error.unwrap_or_default().chars().take(100).collect();
        return Err(Error::Forbidden(format!("{provider} did not sign you in: {error}")));
    };
    let registration = visit.context().store.read().await?.provider(&provider).await?;
    let vouched = identity::redeem(&registration, &return_url(visit, &provider)?, &challenge, code).await;
    let vouched = vouched.map_err(|error| failed(&provider, &error))?;

    let mut tx = visit.context().store.write().await?;
    let user = user_of(&mut tx, &registration.provider, &vouched).await?;
    follow_groups(&mut tx, visit, &registration.provider, &vouched, &user).await?;
    let is_pending = user.confirmed_at.is_some() || terminal.is_some();
    let secret = tx.begin_session(&user, &visit.address.to_string(), visit.user_agent(), is_pending).await?;
    visit.commit(tx, &user.email, about(&user).noting("provider", &provider)).await?;

    let spent = cookie(ATTEMPT_COOKIE, "", Duration::ZERO);
    Ok(match terminal {
        Some((port, hash)) => {
            let grant = hex::encode(seal(visit, "terminal", &(secret, hash))?);
            WithCookie(vec![spent], Redirect(format!("http://127.0.0.1:{port}/?grant={grant}")))
        }
        None => {
            let page = if is_pending { "/verify" } else { "/" };
            WithCookie(vec![spent, session_cookie(&secret)], Redirect(page.into()))
        }
    })
}

/// An address finds an account only the first time, and only if the provider has verified it.
async fn user_of(tx: &mut Tx, provider: &Provider, vouched: &Vouched) -> Result<User> {
    let refuse = |why: &str| Error::Forbidden(why.into());
    let user = match tx.linked_user(provider, &vouched.subject).await? {
        Some(id) => tx.user(id).await?,
        None => {
            let email = vouched
                .verified_email
                .as_ref()
                .ok_or_else(|| refuse("The provider has not verified your address."))?;
            let mut user = match tx.user_at(email).await? {
                Some(user) => user,
                None if vouched.roles(provider).is_empty() && !tx.is_invited(email).await? => {
                    return Err(Error::Forbidden(format!(
                        "{email} is in none of the groups, and has no invitation."
                    )));
                }
                None => tx.create_user(email, vouched.name.clone()).await?,
            };
            tx.claim(&mut user).await?;
            if !tx.link(provider, &vouched.subject, &user).await? {
                return Err(Error::Forbidden(format!(
                    "{email} is linked to another account at the provider."
                )));
            }
            user
        }
    };
    if user.is_disabled { Err(refuse("The account is disabled.")) } else { Ok(user) }
}

/// Makes the memberships that came from this provider those that its groups give now.
async fn follow_groups(
    tx: &mut Tx,
    visit: &Visit,
    provider: &Provider,
    vouched: &Vouched,
    user: &User,
) -> Result<()> {
    let (mut roles, actor, mut news) = (vouched.roles(provider), visit.actor(&user.email), Vec::new());
    for member in tx.memberships(user.id).await? {
        let role = roles.remove(&member.team_id);
        if member.provider.as_ref() == Some(&provider.name) && role != Some(member.access.role) {
            news.push((member.team_id, role, Some(member)));
        }
    }
    news.extend(roles.into_iter().map(|(team, role)| (team, Some(role), None)));
    for (team_id, role, before) in news {
        let access = role.map(Access::of);
        match (access.clone(), &before) {
            (Some(access), _) => {
                tx.set_member(&Member {
                    team_id,
                    user_id: user.id,
                    access,
                    provider: Some(provider.name.clone()),
                })
                .await?
            }
            (None, Some(member)) => tx.remove_member(member).await?,
            (None, None) => {}
        }
        let about =
            about(user).changed(&before.map(|it| it.access), &access).noting("provider", &provider.name);
        tx.audit(&actor, Some(team_id), "member.follow_groups", about).await?;
    }
    Ok(())
}

/// From the settings, since a request's own `Host` is whatever its sender likes.
fn own_url(visit: &Visit, provider: &str) -> Result<String> {
    let base =
        visit.settings.public_url.as_ref().ok_or_else(|| Error::Refused("public_url is not set.".into()))?;
    Ok(format!("{base}{BASE}/auth/providers/{provider}"))
}

fn return_url(visit: &Visit, provider: &str) -> Result<String> {
    Ok(own_url(visit, provider)? + "/callback")
}

fn failed(provider: &str, error: &anyhow::Error) -> Error {
    tracing::warn!(provider, "a sign-in failed: {error:#}");
    Error::Forbidden(format!("Signing in through {provider} failed; the control plane's log has the cause."))
}

fn seal(visit: &Visit, purpose: &str, value: &impl Serialize) -> Result<String> {
    Ok(visit.context().store.vault().seal(purpose, &(Timestamp::now() + PATIENCE, value))?)
}

fn open<T: DeserializeOwned>(visit: &Visit, purpose: &str, sealed: &str) -> Option<T> {
    let (until, value): (Timestamp, T) = visit.context().store.vault().open(purpose, sealed).ok()?;
    (!until.has_passed()).then_some(value)
}
