//! Plans, subscriptions and what each team has.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TeamId;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BillingPlan {
    pub name: String,
    /// The id of a recurring price at Stripe.
    pub price: String,
    /// With none, there is no limit.
    pub servers: Option<u32>,
    /// Open invitations count too.
    pub members: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Holdings {
    pub servers: u32,
    pub members: u32,
    pub invitations: u32,
    pub applications: u32,
    pub services: u32,
    pub databases: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Billing {
    pub team_id: TeamId,
    pub team_name: String,
    /// False while billing is off, and for the first team.
    pub is_billed: bool,
    pub may_create: bool,
    /// Stripe's word for its subscription.
    pub status: Option<String>,
    pub plan: Option<BillingPlan>,
    pub usage: Holdings,
}

/// A page of Stripe's, for a browser.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StripePage {
    pub url: String,
}

impl Billing {
    pub fn state(&self) -> String {
        self.status
            .as_deref()
            .unwrap_or(if self.is_billed { "no plan" } else { "not billed" })
            .replace('_', " ")
    }

    /// Of servers and of members, such as "2 of 3".
    pub fn quotas(&self) -> [String; 2] {
        let (usage, (servers, members)) =
            (&self.usage, self.plan.as_ref().map_or((None, None), |it| (it.servers, it.members)));
        [(usage.servers, servers), (usage.members + usage.invitations, members)]
            .map(|(used, most)| most.map_or(used.to_string(), |most| format!("{used} of {most}")))
    }
}
