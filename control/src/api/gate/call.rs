//! A request that has passed the gate.

use std::{str::FromStr, sync::Arc};

use coolmesh_schema::secret::Secret;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::{Change, Credential, Principal, Rows, Visit};
use crate::{
    enrol::Installer,
    error::{Error, Result},
    fleet::Fleet,
    flux::Flux,
    identity::password,
    ids::TeamId,
    model::{About, Actor, Installation, Need, Place, Rights},
    serve::{Context, Endpoints},
    setup,
    store::{Replay, Roll, Store, User},
    timing::Timing,
};

#[derive(Clone)]
pub struct Call {
    visit: Arc<Visit>,
    credential: Arc<Credential>,
    principal: Arc<Principal>,
    pub(super) replay: Option<Arc<Replay>>,
}

impl Call {
    pub(super) fn new(visit: Visit, credential: Credential, principal: Principal) -> Self {
        Self { visit: visit.into(), credential: credential.into(), principal: principal.into(), replay: None }
    }

    pub(super) fn keyed(&self, replay: Replay) -> Self {
        Self { replay: Some(replay.into()), ..self.clone() }
    }

    pub async fn read(&self) -> Result<Rows> {
        Ok(Rows::new(self.store().read().await?, self.clone()))
    }

    /// The caller's rights are read again in it, so that a request which has waited does not outlive them.
    pub async fn write(&self) -> Result<Change> {
        let mut tx = self.store().write().await?;
        let renewed = self.as_of(&mut tx).await?;
        if let Some(replay) = &self.replay {
            if tx.replay(&replay.hash).await?.is_some() {
                return Err(Error::Conflict(
                    "A request with this Idempotency-Key has just been carried out.".into(),
                ));
            }
            tx.set_replay(replay).await?;
        }
        Ok(Change::new(Rows::new(tx, renewed)))
    }

    /// For what lasts: rows as the caller may see them by now. It fails once they may not.
    pub async fn read_again(&self) -> Result<Rows> {
        let mut tx = self.store().read().await?;
        let renewed = self.as_of(&mut tx).await?;
        Ok(Rows::new(tx, renewed))
    }

    async fn as_of(&self, tx: &mut crate::store::Tx) -> Result<Self> {
        let principal = self.credential.identify(tx).await?.ok_or(Error::Unauthenticated)?;
        principal.rights.require_somewhere(self.need())?;
        Ok(Self { principal: principal.into(), ..self.clone() })
    }

    /// Records that secrets are about to be shown. If that fails, they must not be.
    pub async fn note_reveal(&self, about: About) -> Result<()> {
        let mut tx = self.store().write().await?;
        tx.audit(&self.actor(), self.audit_team(), "secret.read", about).await?;
        tx.commit().await
    }

    /// The team, to a caller who has what the route needs in the whole of it.
    pub fn team(&self) -> Result<TeamId> {
        self.rights().require(self.need(), Place::TEAM)?;
        self.own_team()
    }

    /// The same, or none on a route that is about the installation.
    pub fn scope(&self) -> Result<Option<TeamId>> {
        self.need().is_of_a_team().then(|| self.team()).transpose()
    }

    pub fn rights(&self) -> &Rights {
        &self.principal.rights
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn user(&self) -> Result<&User> {
        self.principal
            .user
            .as_ref()
            .ok_or_else(|| Error::Forbidden(format!("This takes {}.", Need::Account.describe())))
    }

    /// What changes how an account is entered takes more than a stolen session or token. Somebody who has
    /// no password must have signed in within the last ten minutes.
    pub async fn confirm(&self, password: Option<Secret>) -> Result<()> {
        let user = self.user()?;
        if user.password_hash.is_none() {
            let is_fresh = self
                .principal
                .session
                .as_ref()
                .is_some_and(|it| !(it.created_at + super::MINUTE * 10).has_passed());
            return is_fresh.then_some(()).ok_or(Error::Forbidden("Sign in again first.".into()));
        }
        let password = password.ok_or_else(|| Error::invalid("password", "it is required"))?;
        self.visit.guess(&user.email)?;
        if !password::verify(password, user.password_hash.clone()).await? {
            return Err(Error::Forbidden("The password is wrong.".into()));
        }
        self.visit.forgive(&user.email);
        Ok(())
    }

    pub fn csrf_token(&self) -> Option<Secret> {
        self.credential.csrf_token()
    }

    /// A part of the path, if the route has it.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.visit.param(name)
    }

    /// Text that cannot be an id is the id of nothing.
    pub fn id<T: FromStr>(&self, name: &str, what: &'static str) -> Result<T> {
        self.param(name).and_then(|text| text.parse().ok()).ok_or(Error::NotFound(what))
    }

    pub fn settings(&self) -> &Installation {
        &self.visit.settings
    }

    pub fn fleet(&self) -> &Fleet {
        &self.context().fleet
    }

    pub fn flux(&self) -> &Flux {
        &self.context().flux
    }

    /// The control nodes, as last read.
    pub fn roll(&self) -> Roll {
        self.context().roll.borrow().clone()
    }

    pub fn timing(&self) -> Timing {
        self.context().timing
    }

    pub fn enrolment_address(&self) -> &str {
        &self.context().enrolment_address
    }

    pub fn installer(&self) -> &Installer {
        &self.context().installer
    }

    pub fn endpoints(&self) -> &Endpoints {
        &self.context().endpoints
    }

    pub fn commits(&self) -> watch::Receiver<()> {
        self.store().commits()
    }

    /// Leave to hold a connection for long. There are fewer than connections, so other requests always have room.
    pub fn hold(&self) -> Result<OwnedSemaphorePermit> {
        let full = |_| Error::Busy("Too many terminals, followed logs and uploads are open.".into());
        self.context().sessions.clone().try_acquire_owned().map_err(full)
    }

    pub async fn rotate_master_key(&self) -> Result<usize> {
        self.rights().require(Need::Administrator, Place::TEAM)?;
        let (context, actor) = (self.context().clone(), self.actor());
        // In a task of its own, so that a caller who goes away does not leave it half done.
        let rotation =
            tokio::spawn(async move { setup::rotate_key(&context.store, &context.data_dir, &actor).await });
        Ok(rotation.await.map_err(anyhow::Error::new)??)
    }

    pub(super) async fn deny(&self, reason: &str) {
        let actor = self.actor();
        self.visit.deny(&actor.name, Some((self.audit_team(), actor.token)), reason).await;
    }

    pub(super) fn actor(&self) -> Actor {
        let name =
            self.principal.user.as_ref().map_or_else(|| Actor::console().name, |user| user.email.to_string());
        Actor {
            token: self.principal.token.as_ref().map(|token| token.id),
            ..Actor::new(name, self.visit.address)
        }
    }

    pub(super) fn audit_team(&self) -> Option<TeamId> {
        self.own_team().ok().filter(|_| self.need().is_of_a_team())
    }

    pub(super) fn own_team(&self) -> Result<TeamId> {
        Ok(self.rights().membership.as_ref().ok_or(Error::NotFound("Team"))?.0)
    }

    pub(super) fn action(&self) -> &'static str {
        self.visit.route.id
    }

    pub(super) fn need(&self) -> Need {
        self.visit.route.need
    }

    pub(super) fn credential(&self) -> &Credential {
        &self.credential
    }

    pub(super) fn store(&self) -> &Store {
        &self.context().store
    }

    fn context(&self) -> &Context {
        self.visit.context()
    }
}
