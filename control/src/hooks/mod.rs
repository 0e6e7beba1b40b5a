//! Webhooks from forges. Each application has its own address and its own secret.
//!
//! A push deploys whatever its branch holds when the build begins, and not the commit that the payload
//! names. So a delivery that is late, out of order or replayed cannot bring an old commit back.

mod event;
mod forge;

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, Request, State},
};
use coolmesh_schema::pki::Fingerprint;
use serde_json::{Value, json};

use self::{
    event::{Event, Head, default_branch, short_name},
    forge::Forge,
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    http::{client_address, read_body},
    ids::{AppId, DeploymentId},
    model::{About, Actor, Git},
    serve::Context,
    store::{Application, Cause, NewDelivery, Tx},
    types::Outcome,
};

pub const PATH: &str = "/webhooks";
const MAX_BODY_BYTES: usize = 5 << 20;
/// For one application in a minute. More are refused all the same, but a stranger cannot keep the database writing.
const MAX_LOGGED_REJECTIONS: i64 = 20;
const CAUSE: Cause = Cause { is_webhook: true, is_forced: false };

type Verdict = (Outcome, String, Option<DeploymentId>);

pub async fn receive(
    State(context): State<Context>,
    Path(app): Path<String>,
    request: Request,
) -> Result<Json<Value>> {
    let uuid: AppId = app.parse().map_err(|_| Error::NotFound("Application"))?;
    let mut tx = context.store.read().await?;
    let app = tx.any_application(&uuid).await?;
    let secret = tx.secrets(&app)?.webhook;
    let rejections = tx.rejections_since(&app, Timestamp::now() - Duration::from_secs(60)).await?;
    let (parts, body) = request.into_parts();
    let actor = Actor::new("webhook", client_address(&parts, &tx.settings().await?));
    drop(tx);

    let (body, sender) = (read_body(body, MAX_BODY_BYTES).await?, Forge::of(&parts.headers));
    let log = async |mut tx: Tx, (outcome, message, deployment_uuid): Verdict| {
        let (forge, event) = sender.map_or(("unknown", ""), |(forge, event)| (forge.name(), event));
        let (forge, event, digest) = (forge.into(), event.into(), Fingerprint::of(&body).to_string());
        let delivery = NewDelivery { forge, event, digest, outcome, message, deployment_uuid };
        tx.log_delivery(&app, &delivery).await?;
        let about = About::new("application", &app.uuid, &app.name);
        let about = match outcome {
            Outcome::Accepted => Some(about.noting("message", &delivery.message)),
            Outcome::Rejected => Some(about.denied(&delivery.message)),
            _ => None,
        };
        if let Some(about) = about {
            tx.audit(&actor, Some(app.team_id), "webhook.deliver", about).await?;
        }
        tx.commit().await?;
        Ok::<_, Error>(Json(
            json!({"outcome": outcome, "message": delivery.message, "deployment_uuid": delivery.deployment_uuid}),
        ))
    };
    let Some((forge, name)) = sender.filter(|(forge, _)| forge.is_genuine(&parts.headers, &body, &secret))
    else {
        if rejections < MAX_LOGGED_REJECTIONS {
            let why = "Its signature is missing, or is not made with this application's secret.";
            drop(log(context.store.write().await?, (Outcome::Rejected, why.into(), None)).await?);
        }
        return Err(Error::Unauthenticated);
    };

    let mut tx = context.store.write().await?;
    match act(&mut tx, &uuid, (forge, name), &body).await {
        Ok(verdict) => log(tx, verdict).await,
        Err(error @ Error::Internal(_)) => Err(error),
        Err(error) => {
            drop(tx);
            drop(log(context.store.write().await?, (Outcome::Failed, error.to_string(), None)).await?);
            Err(error)
        }
    }
}

async fn act(tx: &mut Tx, app: &AppId, (forge, name): (Forge, &str), body: &[u8]) -> Result<Verdict> {
    let app = tx.any_application(app).await?;
    if tx.has_accepted(&app, &Fingerprint::of(body).to_string()).await? {
        return Ok((Outcome::Duplicate, "This delivery has been acted on already.".into(), None));
    }
    let unreadable = || Error::Refused(format!("The body is not {}'s payload for this event.", forge.name()));
    let payload = payload(body).ok_or_else(unreadable)?;
    let event = Event::read(forge, name, &payload).ok_or_else(unreadable)?;
    let ignored = |why: &str| Ok((Outcome::Ignored, why.to_owned(), None));
    let Some(git) = app.spec.source.git() else {
        return ignored("The application is not built from a repository.");
    };
    let is_own =
        |name: &str| match git.branch.as_ref().map(|it| short_name(it.as_str())).or(default_branch(&payload))
        {
            Some(own) => own == name,
            None => ["main", "master"].contains(&name),
        };
    match event {
        Event::Other => ignored("Only pushes and pull requests are acted on."),
        Event::Push { names, .. } if !names.iter().any(|name| is_own(name)) => {
            ignored("It is not a push to the application's branch.")
        }
        Event::Push { .. } if !app.settings.deploys_on_push => {
            ignored("The application does not deploy on a push.")
        }
        Event::Push { .. } if git.commit.is_some() => ignored("The application is pinned to a commit."),
        Event::Push { files: Some(files), .. } if !app.settings.watch_paths.watches_any(&files) => {
            ignored("No watched path has changed.")
        }
        Event::Push { .. } => {
            Ok((Outcome::Accepted, "Deployment queued.".into(), Some(tx.queue_deploy(&app, CAUSE).await?)))
        }
        Event::Proposed { .. } if !app.settings.has_previews => ignored("The application has no previews."),
        Event::Proposed { base, .. } if !is_own(&base) => {
            ignored("The pull request is not for the application's branch.")
        }
        Event::Proposed { head: Head::Mirrored(_) | Head::Elsewhere { .. }, .. }
            if !app.settings.has_fork_previews =>
        {
            ignored("The pull request is from a fork, and previews are off for forks.")
        }
        Event::Proposed { number, head, .. } => preview(tx, &app, git, number, head).await,
        Event::Closed(number) => match tx.preview(&app, number).await? {
            None => ignored("The pull request has no preview."),
            Some(preview) => {
                tx.delete_application(&preview).await?;
                Ok((
                    Outcome::Accepted,
                    format!("The preview of pull request {number} is being removed."),
                    None,
                ))
            }
        },
    }
}

async fn preview(tx: &mut Tx, app: &Application, git: &Git, number: i64, head: Head) -> Result<Verdict> {
    let (url, branch, is_from_fork) = match head {
        Head::Branch(branch) => (git.url.clone(), branch, false),
        Head::Mirrored(reference) => (git.url.clone(), reference, true),
        Head::Elsewhere { repository, branch } => {
            let url = git
                .url
                .sibling(&repository)
                .map_err(|_| Error::Refused("The fork's name is not a path.".into()))?;
            (url, branch, true)
        }
    };
    let preview =
        tx.open_preview(app, number, Git { url, branch: Some(branch), commit: None }, is_from_fork).await?;
    let at = preview.spec.routing.urls().map(|urls| format!(", at {urls}")).unwrap_or_default();
    Ok((
        Outcome::Accepted,
        format!("Preview of pull request {number} queued{at}."),
        Some(tx.queue_deploy(&preview, CAUSE).await?),
    ))
}

/// GitHub's default is a form whose field `payload` holds the JSON.
fn payload(body: &[u8]) -> Option<Value> {
    let Some(encoded) = body.strip_prefix(b"payload=") else { return serde_json::from_slice(body).ok() };
    let spaced: Vec<u8> = encoded.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    serde_json::from_slice(&percent_encoding::percent_decode(&spaced).collect::<Vec<_>>()).ok()
}
