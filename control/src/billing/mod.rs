//! Keeps each team's subscription as Stripe has it.
//!
//! A webhook only says whose to read again, and the leader reads one team's at a time. So webhooks may be
//! repeated, late or out of order, and one that is lost is made up for within the hour.

mod stripe;
pub mod webhook;

pub use self::stripe::{Stripe, Subscription};
use crate::{
    clock::{HOUR, Timestamp},
    drivers::{Drivers, Due},
    error::Result,
    ids::TeamId,
    model::{About, Actor},
    serve::Context,
    types::BillingPlan,
};

pub fn is_paid(status: &str) -> bool {
    matches!(status, "active" | "trialing")
}

/// Whether Stripe may still charge for it, so that a second must not be begun.
pub fn is_live(status: &str) -> bool {
    !matches!(status, "canceled" | "incomplete_expired" | "incomplete")
}

/// Of a customer's subscriptions to our plans, the one that counts.
fn foremost(all: Vec<Subscription>, plans: &[BillingPlan]) -> Option<Subscription> {
    let ours = all.into_iter().filter(|it| plans.iter().any(|plan| plan.price == it.price));
    ours.max_by_key(|it| (is_paid(&it.status), is_live(&it.status), it.created))
}

pub async fn follow(context: Context) {
    let drivers = Drivers { what: "subscriptions", most_at_once: 4, pause: context.timing.poll };
    drivers.run(context, due, read).await;
}

async fn due(context: Context) -> Result<Due<TeamId>> {
    let mut tx = context.store.read().await?;
    let customers = if tx.settings().await?.stripe.is_some() { tx.customers().await? } else { Vec::new() };
    let (now, later): (Vec<_>, Vec<_>) = customers.iter().partition(|it| it.due_at.has_passed());
    Ok(Due { now: now.iter().map(|it| it.team_id).collect(), next: later.first().map(|it| it.due_at) })
}

/// While Stripe cannot be read, what was last known holds.
async fn read(context: Context, team: TeamId) -> Result<()> {
    let mut tx = context.store.read().await?;
    let settings = tx.settings().await?;
    let (Some(customer), Some(keys)) = (tx.customer(team).await?, settings.stripe) else { return Ok(()) };
    drop(tx);
    let all = Stripe::new(&context.endpoints, keys)?.subscriptions(&customer.stripe_id).await;

    let mut tx = context.store.write().await?;
    let found = match all {
        Ok(all) => foremost(all.unwrap_or_default(), &settings.plans),
        Err(error) => {
            tracing::warn!(%error, %team, "cannot read a subscription");
            tx.postpone(&customer, Timestamp::now() + context.timing.poll * 120).await?;
            return tx.commit().await;
        }
    };
    tx.note_subscription(&customer, found.as_ref()).await?;
    tx.postpone(&customer, Timestamp::now() + HOUR).await?;
    let (status, price) = found.map(|it| (it.status, it.price)).unzip();
    if (&status, &price) != (&customer.status, &customer.price) {
        let about = About::new("team", team, tx.team(team).await?.name)
            .noting("status", status)
            .noting("price", price);
        tx.audit(&Actor::new("stripe", ""), Some(team), "subscription.change", about).await?;
    }
    tx.commit().await
}
