//! Passwords, hashed with Argon2id at the crate's defaults, which are OWASP's: 19 MiB, two passes.

use anyhow::{Context, anyhow};
use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use coolmesh_schema::secret::Secret;
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    error::{Error, Result},
    http::READ_DEADLINE,
};

const MAX_BYTES: usize = 1024;
/// So that a flood of sign-ins takes bounded memory, and leaves a core to the controllers.
static TURNS: Semaphore = Semaphore::const_new(2);

pub fn check(password: &Secret) -> Result<(), &'static str> {
    let is_fine = password.expose().chars().count() >= 12 && password.expose().len() <= MAX_BYTES;
    is_fine.then_some(()).ok_or("give at least 12 characters, and at most 1,024 bytes")
}

pub async fn hash(password: Secret) -> Result<Secret> {
    let hash = in_turn(move || Argon2::default().hash_password(password.expose().as_bytes())).await?;
    Ok(hash.map_err(|error| anyhow!("cannot hash a password: {error}"))?.to_string().into())
}

/// With no hash it takes as long, so that timing does not tell which addresses have accounts.
pub async fn verify(password: Secret, stored: Option<Secret>) -> Result<bool> {
    if password.expose().len() > MAX_BYTES {
        return Ok(false);
    }
    let Some(stored) = stored else { return hash(password).await.map(|_| false) };
    let stored =
        PasswordHash::new(stored.expose()).ok().context("a stored password's hash cannot be read")?;
    in_turn(move || Argon2::default().verify_password(password.expose().as_bytes(), &stored).is_ok()).await
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let turn = timeout(READ_DEADLINE, TURNS.acquire())
        .await
        .map_err(|_| Error::Busy("Too many people are signing in.".into()))?;
    // The turn goes with the work, which a caller who leaves does not stop.
    let done = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
    Ok(done.context("hashing a password was interrupted")?)
}
