//! The routes that revoke tokens. Their errors are `{"error": "..."}`.

use axum::{
    Json,
    extract::{Path, Request, State},
    http::StatusCode,
};
use coolmesh_schema::names::HostId;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Shared, body};
use crate::{
    auth::{Revocation, now},
    routing::End,
};

const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_JTI_BYTES: usize = 255;

type Error = (StatusCode, Json<Value>);

#[derive(Deserialize)]
struct Wanted {
    jti: Option<String>,
    host_id: Option<HostId>,
    expires_at: Option<u64>,
}

pub async fn list(State(api): Shared) -> Json<Vec<Revocation>> {
    Json(api.revocations.list())
}

/// The token is cut off first, so that a full disk does not keep its host in.
pub async fn add(State(api): Shared, request: Request) -> Result<Json<Value>, Error> {
    let wanted = body::read(request, MAX_BODY_BYTES).await.map_err(|(status, text)| error(status, &text))?;
    let revocation = revocation(&api, wanted).map_err(|problem| error(StatusCode::BAD_REQUEST, &problem))?;
    let name = match &revocation {
        Revocation::Token { jti, .. } => jti.clone(),
        Revocation::Host { host_id, .. } => host_id.to_string(),
    };
    let now = now().as_secs();
    let added = api.revocations.add(revocation, |revoked| {
        api.router.evict(End::Revoked, |link| revoked.covers(&link.host, &link.grant(), now));
    });
    added.map_err(|full| failed(&full.into()))?;
    tracing::info!(id = name, "revoked");
    let saved = api.revocations.clone().save().await;
    saved.map_err(|cause| failed(&cause.context("it is revoked only until Flux restarts")))?;
    Ok(Json(json!({"revoked": name})))
}

pub async fn remove(State(api): Shared, Path(jti): Path<String>) -> Result<Json<Value>, Error> {
    let removed = api.revocations.clone().remove(jti.trim().into()).await.map_err(|cause| failed(&cause))?;
    tracing::info!(id = jti, removed, "no longer revoked");
    Ok(Json(json!({"jti": jti, "removed": removed})))
}

fn revocation(api: &Api, Wanted { jti, host_id, expires_at }: Wanted) -> Result<Revocation, String> {
    match (jti.as_deref().map(str::trim), host_id) {
        (Some(jti), None) if (1..=MAX_JTI_BYTES).contains(&jti.len()) => {
            Ok(Revocation::Token { jti: jti.into(), expires_at })
        }
        (Some(_), None) => Err(format!("jti: use 1 to {MAX_JTI_BYTES} bytes, not all blank")),
        (None, Some(host_id)) => {
            // The token in use counts even if its issuer's clock is ahead of ours.
            let in_use = api.router.grant_of(&host_id).map_or(0, |grant| grant.issued_at);
            Ok(Revocation::Host { host_id, issued_until: now().as_secs().max(in_use), expires_at })
        }
        _ => Err("give either jti or host_id".into()),
    }
}

fn failed(cause: &anyhow::Error) -> Error {
    tracing::error!("{cause:#}");
    error(StatusCode::INTERNAL_SERVER_ERROR, &format!("{cause:#}"))
}

fn error(status: StatusCode, text: &str) -> Error {
    (status, Json(json!({"error": text})))
}
