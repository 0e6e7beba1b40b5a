//! Teams as Stripe's customers, and what their subscriptions let them make.

use serde::Deserialize;

use super::Tx;
use crate::{
    billing::{Subscription, is_paid},
    clock::Timestamp,
    error::{Error, Result},
    ids::TeamId,
    types::{Billing, BillingPlan},
};

#[derive(Deserialize)]
pub struct Customer {
    pub team_id: TeamId,
    pub stripe_id: String,
    /// The last checkout that was begun.
    pub checkout_id: Option<String>,
    pub status: Option<String>,
    pub price: Option<String>,
    notices: i64,
    pub due_at: Timestamp,
}

impl Tx {
    /// Of every team.
    pub async fn customers(&mut self) -> Result<Vec<Customer>> {
        self.all("SELECT * FROM customers ORDER BY due_at", &[]).await
    }

    pub async fn customer(&mut self, team: TeamId) -> Result<Option<Customer>> {
        self.first("SELECT * FROM customers WHERE team_id = $1", &[&team]).await
    }

    pub async fn note_checkout(
        &mut self,
        team: TeamId,
        stripe_id: &str,
        checkout_id: Option<&str>,
    ) -> Result<()> {
        let sql = "INSERT INTO customers (team_id, stripe_id, checkout_id, notices, due_at) VALUES ($1, $2, $3, 0, 0)
                   ON CONFLICT (team_id) DO UPDATE SET stripe_id = $2, checkout_id = $3, notices = customers.notices + 1, due_at = 0";
        self.run(sql, &[&team, &stripe_id, &checkout_id]).await.map(drop)
    }

    /// Has this customer, or every one, read from Stripe again.
    pub async fn doubt_customers(&mut self, stripe_id: Option<&str>) -> Result<u64> {
        let sql = "UPDATE customers SET notices = notices + 1, due_at = 0 WHERE stripe_id = COALESCE($1, stripe_id)";
        self.run(sql, &[&stripe_id]).await
    }

    pub async fn note_subscription(
        &mut self,
        customer: &Customer,
        found: Option<&Subscription>,
    ) -> Result<()> {
        let (status, price) = found.map(|it| (&*it.status, &*it.price)).unzip();
        let sql = "UPDATE customers SET status = $2, price = $3 WHERE team_id = $1";
        self.run(sql, &[&customer.team_id, &status, &price]).await.map(drop)
    }

    /// Sets its next reading, unless a webhook has come since `customer` was loaded.
    pub async fn postpone(&mut self, customer: &Customer, until: Timestamp) -> Result<()> {
        let sql = "UPDATE customers SET due_at = $3 WHERE team_id = $1 AND notices = $2";
        self.run(sql, &[&customer.team_id, &customer.notices, &until]).await.map(drop)
    }

    pub async fn billing(&mut self, team: TeamId) -> Result<Billing> {
        let (is_billed, status, plan) = self.terms(team).await?;
        let may_create = !is_billed || (plan.is_some() && status.as_deref().is_some_and(is_paid));
        let (team_name, usage) = (self.team(team).await?.name, self.holdings(team).await?);
        Ok(Billing { team_id: team, team_name, is_billed, may_create, status, plan, usage })
    }

    /// The plan that limits the team, if one does. It fails for a team that has not paid.
    pub async fn allowance(&mut self, team: TeamId) -> Result<Option<BillingPlan>> {
        match self.terms(team).await? {
            (false, ..) => Ok(None),
            (true, Some(status), Some(plan)) if is_paid(&status) => Ok(Some(plan)),
            _ => Err(Error::Unpaid("The team has no paid plan, so it can make nothing new. What it has keeps running. An owner can mend this under Billing.".into())),
        }
    }

    pub(super) async fn require_room_for_server(&mut self, team: TeamId) -> Result<()> {
        let Some(plan) = self.allowance(team).await? else { return Ok(()) };
        require_room(&plan, "servers", plan.servers, self.holdings(team).await?.servers + 1)
    }

    /// For after an invitation is made, since it may have replaced another.
    pub async fn require_seats(&mut self, team: TeamId) -> Result<()> {
        let Some(plan) = self.allowance(team).await? else { return Ok(()) };
        let usage = self.holdings(team).await?;
        require_room(&plan, "members and open invitations", plan.members, usage.members + usage.invitations)
    }

    async fn terms(&mut self, team: TeamId) -> Result<(bool, Option<String>, Option<BillingPlan>)> {
        let settings = self.settings().await?;
        if settings.stripe.is_none() || team == self.first_team().await? {
            return Ok((false, None, None));
        }
        let (status, price) = self.customer(team).await?.map_or((None, None), |it| (it.status, it.price));
        Ok((true, status, settings.plans.into_iter().find(|plan| Some(&plan.price) == price.as_ref())))
    }
}

fn require_room(plan: &BillingPlan, what: &str, most: Option<u32>, wanted: u32) -> Result<()> {
    match most {
        Some(most) if wanted > most => {
            Err(Error::Unpaid(format!("The plan {} limits {what} to {most}.", plan.name)))
        }
        _ => Ok(()),
    }
}
