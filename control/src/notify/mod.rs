//! Notifications and mail. Whatever has news commits a letter to the outbox with it, and the leader sends
//! each at least once.

mod alarms;
mod letter;
mod mail;
mod target;
mod web;

use std::time::Duration;

pub use self::{
    alarms::raise_alarms,
    letter::Letter,
    mail::check_smtp_url,
    target::{Target, signing_secret},
    web::check_literal,
};
use crate::{
    clock::{DAY, Timestamp},
    drivers::{Drivers, Due},
    error::Result,
    ids::LetterId,
    model::Installation,
    serve::Context,
};

/// For one attempt.
const TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);

/// Why a letter did not go. It holds no part of a URL's path, which is a secret.
struct Undelivered {
    cause: String,
    /// The same letter would be refused again.
    is_final: bool,
    /// How long the receiver asked to be left alone.
    pause: Duration,
}

impl Undelivered {
    fn new(cause: impl ToString, is_final: bool) -> Self {
        Self { cause: cause.to_string(), is_final, pause: Duration::ZERO }
    }
}

pub async fn deliver(context: Context) {
    Drivers { what: "letters", most_at_once: 16, pause: context.timing.poll }
        .run(context, due, attempt)
        .await;
}

async fn due(context: Context) -> Result<Due<LetterId>> {
    let parcels = context.store.read().await?.next_parcels().await?;
    let (now, later): (Vec<_>, Vec<_>) = parcels.into_iter().partition(|it| it.attempt_at.has_passed());
    Ok(Due { now: now.into_iter().map(|it| it.uuid).collect(), next: later.first().map(|it| it.attempt_at) })
}

async fn attempt(context: Context, uuid: LetterId) -> Result<()> {
    let mut tx = context.store.read().await?;
    let Some((parcel, channel, letter)) = tx.open_parcel(&uuid).await? else { return Ok(()) };
    let (target, settings) = (channel.map(|channel| tx.target(&channel)).transpose()?, tx.settings().await?);
    drop(tx);
    let sent = tokio::time::timeout(TIMEOUT, send(&settings, target, &uuid, &letter)).await;
    let failure = sent.unwrap_or_else(|_| Err(Undelivered::new("it did not answer in time", false))).err();

    let backoff = context.timing.poll * 8 * 2_u32.pow(parcel.failures.min(12));
    let again = failure.as_ref().filter(|it| !it.is_final && !(parcel.created_at + DAY).has_passed());
    let again_at = again.map(|it| Timestamp::now() + backoff.max(it.pause).min(LONGEST_PAUSE));
    if let Some(Undelivered { cause, .. }) = &failure {
        tracing::warn!(letter = %uuid, cause, is_given_up = again_at.is_none(), "a letter was not delivered");
    }
    let mut tx = context.store.write().await?;
    tx.note_attempt(&parcel, failure.as_ref().map(|it| &*it.cause), again_at).await?;
    tx.commit().await
}

async fn send(
    settings: &Installation,
    target: Option<Target>,
    id: &LetterId,
    letter: &Letter,
) -> Result<(), Undelivered> {
    match (letter, target) {
        (Letter::Mail { to, .. }, _) => mail::send(settings, std::slice::from_ref(to), id, letter).await,
        (_, Some(Target::Email(recipients))) => mail::send(settings, &recipients, id, letter).await,
        (Letter::Notice(notice), target) => match target.and_then(|it| it.post(id, notice, Timestamp::now()))
        {
            Some(post) => web::send(&settings.egress, post).await,
            None => Err(Undelivered::new("it has nowhere to go", true)),
        },
    }
}
