//! Plans, and a team's way to Stripe's pages.

use axum::Json;

use super::{
    fields::{Fields, required},
    gate::{Call, Change, List},
    message,
    types::{Billing, BillingPlan, Message, StripePage},
};
use crate::{
    billing::{Stripe, is_live},
    error::{Error, Result},
    model::About,
};

const MAX_PLANS: usize = 50;

pub async fn show(call: Call, _: Fields) -> Result<Json<Billing>> {
    Ok(Json(call.read().await?.billing(call.team()?).await?))
}

pub async fn usage(call: Call, fields: Fields) -> Result<List<Billing>> {
    let (mut rows, mut all) = (call.read().await?, Vec::new());
    for team in fields.slice(rows.all_teams().await?)?.0 {
        all.push(rows.billing(team.id).await?);
    }
    Ok(List(all))
}

pub async fn plans(call: Call, fields: Fields) -> Result<List<BillingPlan>> {
    fields.slice(call.settings().plans.clone())
}

/// It replaces the one of that name.
pub async fn save_plan(call: Call, mut fields: Fields) -> Result<Json<BillingPlan>> {
    let (name, price) = (fields.name(), fields.key("price"));
    let [servers, members] = ["servers", "members"].map(|it| fields.number(it, 0..=1_000_000));
    fields.finish()?;
    let plan = BillingPlan {
        name: required("name", name)?,
        price: required("price", price)?.expose().into(),
        servers,
        members,
    };
    let mut change = call.write().await?;
    let mut plans = change.settings().await?.plans;
    match plans.iter_mut().find(|it| it.name == plan.name) {
        Some(known) => known.clone_from(&plan),
        None => plans.push(plan.clone()),
    }
    if plans.iter().filter(|it| it.price == plan.price).count() > 1 {
        return Err(Error::Conflict("Another plan has that price.".into()));
    }
    if plans.len() > MAX_PLANS {
        return Err(Error::Refused(format!("There may be {MAX_PLANS} plans.")));
    }
    set_plans(&mut change, plans).await?;
    change.commit(About::new("plan", &plan.name, &plan.name).made(&plan)).await?;
    Ok(Json(plan))
}

pub async fn delete_plan(call: Call, _: Fields) -> Result<Json<Message>> {
    let (name, mut change) = (call.param("plan").unwrap_or_default(), call.write().await?);
    let mut plans = change.settings().await?.plans;
    plans.remove(plans.iter().position(|it| it.name == name).ok_or(Error::NotFound("Plan"))?);
    set_plans(&mut change, plans).await?;
    change.commit(About::new("plan", name, name)).await?;
    Ok(message("Plan deleted."))
}

async fn set_plans(change: &mut Change, plans: Vec<BillingPlan>) -> Result<()> {
    let mut paying =
        change.customers().await?.into_iter().filter(|it| it.status.as_deref().is_some_and(is_live));
    if change.call().settings().stripe.is_some()
        && paying.any(|it| plans.iter().all(|plan| Some(&plan.price) != it.price.as_ref()))
    {
        return Err(Error::Refused(
            "A team subscribes to that plan's price. Move it to another at Stripe first.".into(),
        ));
    }
    let settings = crate::model::Installation { plans, ..change.settings().await? };
    change.set_settings(&settings).await?;
    change.doubt_customers(None).await.map(drop)
}

/// Stripe, and the page that it leads back to.
async fn stripe(call: &Call) -> Result<(Stripe, String)> {
    let billing = call.read().await?.billing(call.team()?).await?;
    let keys = call.settings().stripe.clone().filter(|_| billing.is_billed);
    let keys = keys.ok_or(Error::Refused("This team is not billed.".into()))?;
    let url = call
        .settings()
        .public_url
        .as_ref()
        .ok_or(Error::Refused("The installation has no public_url.".into()))?;
    Ok((Stripe::new(call.endpoints(), keys)?, format!("{url}/team/billing?_team={}", billing.team_id)))
}

/// A team has one open checkout at most, and none while it has a subscription, so it never pays twice.
pub async fn checkout(call: Call, mut fields: Fields) -> Result<Json<StripePage>> {
    let name = fields.parsed::<String>("plan");
    fields.finish()?;
    let ((stripe, back), name, plans) =
        (stripe(&call).await?, required("plan", name)?, &call.settings().plans);
    let plan = plans.iter().find(|it| it.name == name).ok_or(Error::NotFound("Plan"))?;
    let mut rows = call.read().await?;
    let (team, known) = (rows.team(call.team()?).await?, rows.customer(call.team()?).await?);
    drop(rows);

    let (earlier, mut customer) = known.map_or((None, None), |it| (it.checkout_id, Some(it.stripe_id)));
    if let Some(id) = &earlier {
        stripe.expire_checkout(id).await?;
    }
    if let Some(id) = &customer {
        match stripe.subscriptions(id).await? {
            Some(all) if all.iter().any(|it| is_live(&it.status)) => {
                return Err(Error::Conflict("The team has a subscription. Change it in the portal.".into()));
            }
            Some(_) => {}
            // It was deleted, or the keys are now another account's.
            None => customer = None,
        }
    }
    let customer = match customer {
        Some(known) => known,
        None => stripe.create_customer(&team).await?,
    };
    let opened = stripe.checkout(&customer, &plan.price, &back).await;

    // The customer is kept either way, or each attempt would leave one more at Stripe.
    let mut change = call.write().await?;
    if change.customer(team.id).await?.and_then(|it| it.checkout_id) != earlier {
        return Err(Error::Conflict("Somebody has just begun a checkout for the team.".into()));
    }
    change.note_checkout(team.id, &customer, opened.as_ref().ok().map(|(id, _)| &**id)).await?;
    let about = About::new("team", team.id, team.name).noting("plan", name);
    change.commit(about.noting("opened", opened.is_ok())).await?;
    Ok(Json(StripePage { url: opened?.1 }))
}

pub async fn portal(call: Call, _: Fields) -> Result<Json<StripePage>> {
    let ((stripe, back), team) = (stripe(&call).await?, call.team()?);
    let customer = call.read().await?.customer(team).await?;
    let url = stripe
        .portal(&customer.ok_or(Error::Refused("Choose a plan first.".into()))?.stripe_id, &back)
        .await?;
    call.write().await?.commit(About::new("team", team, "")).await?;
    Ok(Json(StripePage { url }))
}
