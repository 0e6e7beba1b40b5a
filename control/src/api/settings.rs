//! The installation's settings.

use axum::Json;
use ipnet::IpNet;

use super::{
    fields::{Fields, set},
    gate::Call,
    types::Settings,
};
use crate::{
    error::Result,
    model::{About, Installation, Mailer, StripeKeys, web_url},
    notify,
};

pub const FIELDS: &str =
    "public_url retention_days:integer requests_per_minute:integer allowed_networks:string[]
    trusted_proxies:string[] smtp_url mail_from wildcard_domain stripe_secret_key stripe_webhook_secret is_billing:boolean";

pub async fn show(call: Call, _: Fields) -> Result<Json<Settings>> {
    Ok(Json(render(call.settings())))
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<Settings>> {
    let mut change = call.write().await?;
    let before = change.settings().await?;
    let mut settings = before.clone();
    set(&mut settings.public_url, public_url(&mut fields));
    set(&mut settings.retention_days, fields.number("retention_days", 1..=36_500));
    set(&mut settings.requests_per_minute, fields.number("requests_per_minute", 10..=1_000_000));
    set(&mut settings.egress.allowed, networks(&mut fields, "allowed_networks"));
    set(&mut settings.trusted_proxies, networks(&mut fields, "trusted_proxies"));
    set(&mut settings.wildcard_domain, fields.clearable("wildcard_domain"));
    settings.mailer = mailer(&mut fields, settings.mailer);
    settings.stripe = stripe(&mut fields, settings.stripe);
    fields.finish()?;
    change.set_settings(&settings).await?;
    let are_keys_new = before.stripe != settings.stripe;
    if are_keys_new {
        change.doubt_customers(None).await?;
    }
    let [old_url, new_url] = [&before, &settings].map(|it| it.mailer.as_ref().map(|it| &it.url));
    let about = About::installation().changed(&render(&before), &render(&settings)).noting_if(
        are_keys_new,
        "stripe",
        "changed",
    );
    change.commit(about.noting_if(old_url != new_url, "smtp_url", "changed")).await?;
    Ok(Json(render(&settings)))
}

fn public_url(fields: &mut Fields) -> Option<Option<String>> {
    let Some(text) = fields.clearable::<String>("public_url")? else { return Some(None) };
    let url = fields.check("public_url", web_url(&text))?;
    let origin = url.origin().ascii_serialization();
    let is_bare = url.as_str().trim_end_matches('/') == origin;
    fields.check("public_url", is_bare.then_some(Some(origin)).ok_or("give only a scheme, a host and a port"))
}

/// An address alone is a network of one.
fn networks(fields: &mut Fields, name: &str) -> Option<Vec<IpNet>> {
    let read = |text: &String| {
        text.parse()
            .or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from))
            .map(|it: IpNet| it.trunc())
    };
    let networks: Result<_, _> = fields.list::<String>(name)?.iter().map(read).collect();
    fields.check(name, networks.or(Err("give addresses, or networks such as 10.0.0.0/8")))
}

fn mailer(fields: &mut Fields, current: Option<Mailer>) -> Option<Mailer> {
    let (mut url, mut from) = current.map(|it| (it.url, it.from)).unzip();
    set(&mut url, fields.clearable::<String>("smtp_url").map(|url| url.map(Into::into)));
    from = fields.parsed("mail_from").or(from);
    let url = url?;
    fields.check("smtp_url", notify::check_smtp_url(&url));
    Some(Mailer { url, from: fields.check("mail_from", from.ok_or("it is required, with smtp_url"))? })
}

/// The keys turn billing on, and `is_billing: false` forgets them.
fn stripe(fields: &mut Fields, current: Option<StripeKeys>) -> Option<StripeKeys> {
    let (key, secret) = current.map(|it| (it.secret_key, it.webhook_secret)).unzip();
    let (key, secret) =
        (fields.key("stripe_secret_key").or(key), fields.key("stripe_webhook_secret").or(secret));
    if !fields.flag("is_billing").unwrap_or(key.is_some() || secret.is_some()) {
        return None;
    }
    let [key, secret] = [("stripe_secret_key", key), ("stripe_webhook_secret", secret)]
        .map(|(name, given)| fields.check(name, given.ok_or("billing takes both of Stripe's secrets")));
    Some(StripeKeys { secret_key: key?, webhook_secret: secret? })
}

fn render(settings: &Installation) -> Settings {
    let texts = |networks: &[IpNet]| networks.iter().map(ToString::to_string).collect();
    let mailer = settings.mailer.as_ref();
    Settings {
        public_url: settings.public_url.clone(),
        retention_days: settings.retention_days,
        is_billing: settings.stripe.is_some(),
        requests_per_minute: settings.requests_per_minute,
        allowed_networks: texts(&settings.egress.allowed),
        trusted_proxies: texts(&settings.trusted_proxies),
        smtp_host: mailer.and_then(|it| Some(reqwest::Url::parse(it.url.expose()).ok()?.host_str()?.into())),
        wildcard_domain: settings.wildcard_domain.as_ref().map(ToString::to_string),
        mail_from: mailer.map(|it| it.from.to_string()),
    }
}
