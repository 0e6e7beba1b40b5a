//! `billing`.

use coolmesh_control::types::{Billing, BillingPlan, StripePage};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::{
    Context,
    client::Client,
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the team's plan and usage (the default)
    Show,
    /// List the plans
    Plans,
    /// Print the page where the team subscribes to a plan
    Checkout { plan: String },
    /// Print the page for its card, its invoices, another plan, or cancelling
    Portal,
    /// Show every team's plan and usage, as an administrator
    Usage,
    /// Add a plan, or replace the one of that name, as an administrator
    SetPlan {
        name: String,
        /// The id of a recurring price at Stripe
        #[arg(long)]
        price: String,
        /// [default: no limit]
        #[arg(long, value_name = "N")]
        servers: Option<u32>,
        /// [default: no limit]
        #[arg(long, value_name = "N")]
        members: Option<u32>,
    },
    /// Delete a plan that no team has, as an administrator
    DeletePlan { name: String },
}

pub async fn run(command: Option<Command>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let headings = ["TEAM", "PLAN", "STATE", "SERVERS", "MEMBERS", "APPS", "SERVICES", "DATABASES"];
    let page = |page: StripePage| console.result(&page, |_| text::line(&page.url));
    match command.unwrap_or(Command::Show) {
        Command::Show => {
            let own: Billing = client.get("/billing").await?;
            console.result(&own, |palette| palette.table(&headings, [row(&own)]));
        }
        Command::Usage => {
            console.list(&client.get::<Vec<Billing>>("/installation/usage").await?, &headings, row)
        }
        Command::Plans => {
            let plans: Vec<BillingPlan> = client.get("/billing/plans").await?;
            console.list(&plans, &["PLAN", "PRICE", "SERVERS", "MEMBERS"], |it| {
                vec![
                    Cell::plain(&it.name),
                    Cell::plain(&it.price),
                    Cell::maybe(it.servers),
                    Cell::maybe(it.members),
                ]
            });
        }
        Command::Checkout { plan } => page(client.post("/billing/checkout", &json!({"plan": plan})).await?),
        Command::Portal => page(client.post("/billing/portal", &json!({})).await?),
        Command::SetPlan { name, price, servers, members } => {
            let saved: BillingPlan =
                client.post("/installation/plans", &BillingPlan { name, price, servers, members }).await?;
            console.result(&saved, |_| "Saved.".into());
        }
        Command::DeletePlan { name } => {
            let name = utf8_percent_encode(&name, NON_ALPHANUMERIC);
            console.message(&client.delete(&format!("/installation/plans/{name}")).await?);
        }
    }
    Ok(())
}

fn row(it: &Billing) -> Vec<Cell> {
    let ([servers, members], usage) = (it.quotas(), &it.usage);
    let texts = [
        Cell::plain(&it.team_name),
        Cell::maybe(it.plan.as_ref().map(|plan| &plan.name)),
        Cell::plain(it.state()),
    ];
    let counts = [usage.applications, usage.services, usage.databases].map(Cell::plain);
    texts.into_iter().chain([servers, members].map(Cell::plain)).chain(counts).collect()
}
