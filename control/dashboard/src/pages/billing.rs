//! A team's usage and subscription, and the installation's plans.

use coolmesh_control::{
    api::Need,
    types::{Billing, BillingPlan, Settings, StripePage},
};
use maud::{Markup, html};
use serde_json::json;

use super::{installation, team};
use crate::{
    api::{Result, encode},
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Tone, badge, card, empty, notice, text},
};

pub async fn of_team(cx: Cx) -> Result<Page> {
    let (own, plans): (Billing, Vec<BillingPlan>) =
        tokio::try_join!(cx.get("/billing"), cx.get("/billing/plans"))?;
    let may = own.is_billed && cx.may(Need::Ownership);
    let id = |plan: &BillingPlan| format!("choose-{}", encode(&plan.name));
    let plans = Vec::from_iter(plans.iter().map(|plan| (plan, cx.outcome::<StripePage>(&id(plan)))));
    // A redirect would break the policy that keeps every form on this site.
    let onward = plans.iter().find_map(|it| it.1.clone()).or_else(|| cx.outcome("portal"));
    let portal = Form::post("portal", "Manage at Stripe", "/billing/portal")
        .showing_answer()
        .offered(may && own.status.is_some());
    let choice = |(plan, _): &(&BillingPlan, _)| {
        let form = Form::post(id(plan), "Subscribe", "/billing/checkout").fixed(json!({"plan": plan.name}));
        cells![
            plan.name,
            limit(plan.servers),
            limit(plan.members),
            cx.button(form.showing_answer().offered(may && !own.may_create))
        ]
    };
    let summary = html! {
        @if !own.may_create { (notice(Tone::Bad, "With no paid plan, the team can make nothing new. What it has keeps running.")) }
        (card("Usage", cx.button(portal), usage(std::slice::from_ref(&own))))
        @if own.is_billed {
            (card("Plans", html! {}, ui::table(&["Plan", "Servers", "Members", ""], plans.iter().map(choice), empty("No plans", "An administrator sets them."))))
        }
    };
    Ok(team::frame(&cx).body(html! {
        @if let Some(StripePage { url }) = onward {
            (notice(Tone::Good, html! { div.spread { b { "Your page at Stripe is ready." } a.button.primary href=(url) { "Continue to Stripe" } } }))
        }
        (cx.live("billing", summary))
    }))
}

pub async fn of_installation(cx: Cx) -> Result<Page> {
    let (settings, plans, teams): (Settings, Vec<BillingPlan>, Vec<Billing>) = tokio::try_join!(
        cx.get("/installation/settings"),
        cx.get("/billing/plans"),
        cx.get("/installation/usage")
    )?;
    let keys = Form::patch("stripe", "Save", "/installation/settings")
        .text("With billing on, every team but the first needs a plan to make anything. Point Stripe’s webhook at /webhooks/stripe.")
        .fields([
            Field::check("is_billing", "Billing is on"),
            Field::new_password("stripe_secret_key", "Secret key"),
            Field::new_password("stripe_webhook_secret", "The webhook’s signing secret"),
        ])
        .values(&settings);
    let new = Form::post("plan", "Add or replace a plan", "/installation/plans").fields([
        Field::text("name", "Name").required(),
        Field::text("price", "Stripe’s price").example("price_…").required(),
        Field::text("servers", "Servers").hint("Leave it empty for no limit."),
        Field::text("members", "Members").hint("Leave it empty for no limit."),
    ]);
    let row = |plan: &BillingPlan| {
        let name = encode(&plan.name);
        let delete = Form::delete(
            format!("delete-{name}"),
            "Delete",
            format!("/installation/plans/{name}"),
            "No team can choose it any more.",
        );
        cells![
            ui::titled(&plan.name, &plan.price),
            limit(plan.servers),
            limit(plan.members),
            cx.dialog(delete)
        ]
    };
    let none = empty("No plans", "Make a recurring price at Stripe, and name it here.");
    let shown = Vec::from_iter(ui::paged(&cx, &teams).cloned());
    Ok(installation::frame().body(html! {
        (ui::panel("Stripe", cx.inline(keys)))
        (card("Plans", cx.dialog(new), ui::table(&["Plan", "Servers", "Members", ""], plans.iter().map(row), none)))
        (card("Usage", html! {}, html! { (usage(&shown)) (ui::pager(&cx, teams.len())) }))
    }))
}

fn usage(teams: &[Billing]) -> Markup {
    let row = |it: &Billing| {
        let ([servers, members], tone) = (it.quotas(), if it.may_create { Tone::Good } else { Tone::Bad });
        let (team, usage) =
            (ui::titled(&it.team_name, it.plan.as_ref().map_or("", |plan| &plan.name)), &it.usage);
        cells![
            team,
            badge(tone, text::capital(&it.state())),
            servers,
            members,
            usage.applications,
            usage.services,
            usage.databases
        ]
    };
    ui::table(
        &["Team", "State", "Servers", "Members", "Apps", "Services", "Databases"],
        teams.iter().map(row),
        html! {},
    )
}

fn limit(most: Option<u32>) -> String {
    most.map_or("No limit".into(), |most| most.to_string())
}
