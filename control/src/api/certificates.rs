//! A team's certificates, and its orders for more.

use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    Created,
    caller::{Reader, Writer},
    created,
    fields::{Fields, required},
    id, message,
    types::{Certificate, CertificateId, Certificates, Message, Order},
};
use crate::{
    error::{Error, Result},
    model::{Bundle, Coverage},
    serve::Context,
};

pub async fn list(State(context): State<Context>, caller: Reader) -> Result<Json<Certificates>> {
    let mut tx = context.store.read().await?;
    let certificates = tx.certificates().await?.all.into_iter().filter(|it| it.team_id == caller.team);
    let orders = tx.orders().await?.into_iter().filter(|it| it.team_id == caller.team).map(|order| Order {
        domain: order.domain.to_string(),
        error: order.error,
        next_attempt_at: order.attempt_at.rfc3339(),
    });
    Ok(Json(Certificates {
        certificates: certificates.map(|it| render(it.uuid, it.coverage)).collect(),
        orders: orders.collect(),
    }))
}

pub async fn upload(
    State(context): State<Context>,
    caller: Writer,
    mut fields: Fields,
) -> Result<Created<Certificate>> {
    let (chain, key) = (fields.exact("certificate"), fields.exact("private_key"));
    fields.finish()?;
    let bundle = Bundle::new(&required("certificate", chain)?, &required("private_key", key)?, true);
    let bundle = bundle.map_err(|(name, problem)| Error::invalid(name, problem))?;
    let mut tx = context.store.write().await?;
    let uuid = tx.add_certificate(caller.team, &bundle).await?;
    tx.commit().await?;
    created(render(uuid, bundle.coverage))
}

pub async fn retry(State(context): State<Context>, caller: Writer) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let count = tx.hasten_orders(caller.team).await?;
    tx.commit().await?;
    Ok(message(if count == 0 {
        "No order has failed."
    } else {
        "The orders that failed are being tried again."
    }))
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path(uuid): Path<String>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    tx.delete_certificate(caller.team, &id(&uuid, "Certificate")?).await?;
    tx.commit().await?;
    Ok(message("Certificate deleted."))
}

fn render(uuid: CertificateId, coverage: Coverage) -> Certificate {
    let (expires_at, renews_at) = (coverage.not_after.rfc3339(), coverage.renews_at().rfc3339());
    Certificate { uuid, names: coverage.names, is_uploaded: coverage.is_uploaded, expires_at, renews_at }
}
