//! The one way into the API. It finds who is asking, checks what the route needs, and only then makes the
//! [`Call`] through which a handler reads and writes. Handlers have no store of their own.

mod answer;
mod call;
mod holdings;
mod principal;
mod route;
mod rows;
mod visit;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::{FromRequestParts, Path, Request},
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use coolmesh_ops::trace::{Kind, Span, TRACEPARENT};
use coolmesh_schema::pki::Fingerprint;

pub use self::{
    answer::{Answer, Created, Lines, List, Redirect, Saved, Shape, Upgrade, WithCookie, cookie},
    call::Call,
    principal::{Credential, Principal},
    route::{Handler, Route},
    rows::{Change, Rows},
    visit::Visit,
};
use super::{Counted, fields::Fields, types::CSRF_HEADER};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    http::read_body,
    limiter::Limiter,
    model::{About, Need},
    serve::Context,
    store::Replay,
};

const MINUTE: Duration = Duration::from_secs(60);
/// In a minute, from one address or one user. More are refused all the same, but cannot fill the database.
const MAX_LOGGED_DENIALS: u32 = 30;
const MAX_REPLAYED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Gate {
    context: Context,
    limiter: Arc<Limiter>,
}

impl Gate {
    pub fn new(context: Context) -> Self {
        Self { context, limiter: Arc::default() }
    }

    pub async fn pass(self, route: Arc<Route>, request: Request) -> Response {
        let (id, began, metrics) = (route.id, Instant::now(), self.context.metrics.clone());
        let parent = request.headers().get(TRACEPARENT).and_then(|it| it.to_str().ok());
        let span = Span::root(id, Kind::Server, parent).with("http.route", route.path);
        let mut response = span.around(self.admit(route, request)).await.into_response();
        if response.status().is_server_error() {
            span.fail("error");
        }
        drop(span.with("http.response.status_code", response.status().as_u16()));
        metrics.answered(id, response.status(), began.elapsed());
        let headers = response.headers_mut();
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn admit(self, route: Arc<Route>, request: Request) -> Result<Response> {
        if let Handler::Static(answer) = &route.handler {
            return answer(&self.context);
        }
        let (mut parts, body) = request.into_parts();
        // Routes that act on GET get HEAD with it, and a link checker must not deploy.
        if parts.method == Method::HEAD && route.acts() {
            return Err(Error::Refused("Use GET or POST.".into()));
        }
        let params = Path::<HashMap<String, String>>::from_request_parts(&mut parts, &()).await;
        let Path(params) = params.map_err(|_| Error::NotFound("Route"))?;
        let mut tx = self.context.store.read().await?;
        let visit = Visit::new(self, route.clone(), &parts, params, tx.settings().await?);
        let request = Request::from_parts(parts, body);

        if let Handler::Open(handle) = &route.handler {
            drop(tx);
            visit.admit()?;
            return handle(visit, Fields::read(request, &route.fields).await?).await;
        }
        let credential = Credential::of(request.headers()).ok_or(Error::Unauthenticated)?;
        let principal = credential.identify(&mut tx).await?;
        drop(tx);
        let Some(principal) = principal else {
            visit.deny("anonymous", None, "The token or session is unknown, or has expired.").await;
            return Err(Error::Unauthenticated);
        };
        if let Some(user) = &principal.user
            && request.extensions().get::<Counted>().is_none()
        {
            visit.limit(("requests", user.id), visit.settings.requests_per_minute, MINUTE)?;
        }
        note_use(&visit, &principal);

        let call = Call::new(visit, credential, principal);
        let answer = dispatch(call.clone(), &route, request).await;
        if let Err(Error::Forbidden(reason)) = &answer {
            call.deny(reason).await;
        }
        answer
    }
}

async fn dispatch(call: Call, route: &Route, request: Request) -> Result<Response> {
    // A browser adds the cookie to whatever another site has it send.
    if let Some(expected) = call.credential().csrf_token().filter(|_| route.acts()) {
        let given = request.headers().get(CSRF_HEADER).map_or(&b""[..], HeaderValue::as_bytes);
        if Fingerprint::of(given) != Fingerprint::of(expected.expose().as_bytes()) {
            return Err(Error::Forbidden("With a session, this takes its X-CSRF-Token.".into()));
        }
    }
    call.rights().require_somewhere(route.need)?;
    if call.settings().stripe.is_some() && route.takes_payment() {
        call.store().read().await?.allowance(call.own_team()?).await?;
    }
    let key = request.headers().get("idempotency-key").filter(|_| route.acts()).cloned();
    match (&route.handler, key) {
        (Handler::Fields(handle), None) => handle(call, fields_for(route, request).await?).await,
        (Handler::Fields(handle), Some(key)) => {
            let target = format!("{} {}", route.id, request.uri().path());
            let fields = fields_for(route, request).await?;
            let replay = replay_of(&call, &key, &format!("{target} {}", fields.given()))?;
            once(call, replay, |call| handle(call, fields)).await
        }
        (Handler::Raw(handle), _) => handle(call, request).await,
        (Handler::Open(_) | Handler::Static(_), _) => Err(Error::NotFound("Route")),
    }
}

/// A route that takes no field has none to check, and must not act on a request that says `dry_run`.
async fn fields_for(route: &Route, request: Request) -> Result<Fields> {
    let fields = Fields::read(request, &route.fields).await?;
    if route.acts() && route.fields.iter().next().is_none() {
        return fields.finish().map(|()| Fields::default());
    }
    Ok(fields)
}

fn replay_of(call: &Call, key: &HeaderValue, request: &str) -> Result<Replay> {
    let key = key.to_str().ok().filter(|key| (1..=255).contains(&key.len()));
    let key = key.ok_or_else(|| Error::invalid("Idempotency-Key", "give 1 to 255 bytes of ASCII"))?;
    let hash = |text: &str| Fingerprint::of(text.as_bytes()).to_string();
    Ok(Replay {
        hash: hash(&format!(
            "{:?} {} {key}",
            call.rights().membership.as_ref().map(|it| it.0),
            call.credential().secret().expose()
        )),
        digest: hash(request),
        answer: None,
    })
}

/// The key is committed with the change, so a repeat that races the first, on any node, changes nothing.
async fn once<F: Future<Output = Result<Response>>>(
    call: Call,
    mut replay: Replay,
    handle: impl FnOnce(Call) -> F,
) -> Result<Response> {
    let store = call.store().clone();
    let json = |status, body: String| {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::OK);
        (
            status,
            [
                (header::CONTENT_TYPE, "application/json"),
                (header::HeaderName::from_static("idempotent-replayed"), "true"),
            ],
            body,
        )
    };
    let known = store.read().await?.replay(&replay.hash).await?;
    match known {
        Some(known) if known.digest != replay.digest => {
            return Err(Error::invalid("Idempotency-Key", "it has been used for another request"));
        }
        Some(Replay { answer: Some((status, body)), .. }) => {
            return Ok(json(status, body.expose().into()).into_response());
        }
        _ => {}
    }
    let (parts, body) = handle(call.keyed(replay.clone())).await?.into_parts();
    let body = read_body(body, MAX_REPLAYED_BYTES).await?;
    replay.answer = Some((parts.status.as_u16(), String::from_utf8_lossy(&body).into_owned().into()));
    let keep = async {
        let mut tx = store.write().await?;
        tx.set_replay(&replay).await?;
        tx.commit().await
    };
    if let Err(error) = keep.await {
        tracing::warn!(%error, "cannot keep the answer to a request with an idempotency key");
    }
    Ok((parts, body).into_response())
}

/// At most once a minute, and beside the request, so that reading never waits for a writer.
fn note_use(visit: &Visit, principal: &Principal) {
    let Principal { token, session, .. } = principal.clone();
    let last = token.as_ref().and_then(|it| it.last_used_at).or(session.as_ref().map(|it| it.last_used_at));
    let key = ("use", token.as_ref().map(|it| it.id), session.as_ref().map(|it| &it.uuid));
    if last.is_some_and(|last| last + MINUTE > Timestamp::now()) || visit.limit(key, 1, MINUTE).is_err() {
        return;
    }
    let store = visit.context().store.clone();
    tokio::spawn(async move {
        let mut tx = store.write().await?;
        match (&token, &session) {
            (Some(token), _) => tx.touch_token(token).await?,
            (_, Some(session)) => tx.touch_session(session).await?,
            _ => {}
        }
        tx.commit().await
    });
}

impl Route {
    /// Whether it makes something that an unpaid team may not. What keeps the team's apps running and its
    /// data safe is left to it. The store refuses new applications, since routes that apply make them too.
    fn takes_payment(&self) -> bool {
        const UPKEEP: [&str; 7] =
            ["token", "upload", "variable", "certificate", "key", "storage", "backup_schedule"];
        self.need.is_of_a_team()
            && self.id.strip_suffix(".create").is_some_and(|kind| !UPKEEP.contains(&kind))
    }

    /// Whether it may change something, even if its method is GET.
    pub fn acts(&self) -> bool {
        self.method != Method::GET || matches!(self.need, Need::Deploy | Need::TERMINAL)
    }
}

fn denial(visit: &Visit, reason: &str) -> About {
    About::new("route", &visit.path, "").denied(reason)
}
