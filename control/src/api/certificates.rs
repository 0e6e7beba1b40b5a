//! A team's certificates, and its orders for more.

use axum::Json;

use super::{
    fields::{Fields, required},
    gate::{Call, Created},
    message,
    types::{Certificate, CertificateId, Certificates, Message, Order},
};
use crate::{
    error::{Error, Result},
    model::{About, Bundle, Coverage},
};

pub async fn list(call: Call, _: Fields) -> Result<Json<Certificates>> {
    let mut rows = call.read().await?;
    let certificates = rows.certificates_of(call.team()?).await?.into_iter();
    let orders = rows.orders_of(call.team()?).await?.into_iter().map(|order| Order {
        domain: order.domain.to_string(),
        error: order.error,
        next_attempt_at: order.attempt_at.rfc3339(),
    });
    Ok(Json(Certificates {
        certificates: certificates.map(|it| render(it.uuid, it.coverage)).collect(),
        orders: orders.collect(),
    }))
}

pub async fn upload(call: Call, mut fields: Fields) -> Result<Created<Certificate>> {
    let (team, chain, key) = (call.team()?, fields.exact("certificate"), fields.exact("private_key"));
    fields.finish()?;
    let bundle = Bundle::new(&required("certificate", chain)?, &required("private_key", key)?, true);
    let bundle = bundle.map_err(|(name, problem)| Error::invalid(name, problem))?;
    let mut change = call.write().await?;
    let uuid = change.add_certificate(team, &bundle).await?;
    let certificate = render(uuid, bundle.coverage);
    change
        .commit(About::new("certificate", &certificate.uuid, certificate.names.join(" ")).made(&certificate))
        .await?;
    Ok(Created(certificate))
}

pub async fn retry(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let count = change.hasten_orders(call.team()?).await?;
    change.commit(About::new("certificate", "", "").noting("orders", count)).await?;
    Ok(message(if count == 0 {
        "No order has failed."
    } else {
        "The orders that failed are being tried again."
    }))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let (team, uuid) = (call.team()?, call.id("certificate", "Certificate")?);
    change.delete_certificate(team, &uuid).await?;
    change.commit(About::new("certificate", uuid, "")).await?;
    Ok(message("Certificate deleted."))
}

fn render(uuid: CertificateId, coverage: Coverage) -> Certificate {
    let (expires_at, renews_at) = (coverage.not_after.rfc3339(), coverage.renews_at().rfc3339());
    Certificate { uuid, names: coverage.names, is_uploaded: coverage.is_uploaded, expires_at, renews_at }
}
