//! Answers a request for a page: with the page, with the outcome of one of its forms, or with its stream.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::{FromRequestParts, Path, Request, State},
    http::{Method, StatusCode, header, request::Parts},
    response::Response,
};
use coolmesh_control::api::Backend;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    api::{self, Api, Refusal, Result, Stop, encode},
    browser::{self, NOTE_COOKIE, TEAM_COOKIE, THEME_COOKIE},
    context::{Cx, Sent, Visit},
    form::{Form, Typed},
    live,
    ui::Page,
};

/// The API takes 1 MiB, and a form spells a byte with up to three.
const MAX_FORM_BYTES: usize = 4 << 20;
const READ_DEADLINE: Duration = Duration::from_secs(20);
const YEAR_SECS: u32 = 365 * 24 * 3600;

#[derive(Clone, Copy)]
pub struct Route {
    pub path: &'static str,
    pub audience: Audience,
    pub render: fn(Cx) -> BoxFuture<'static, Result<Page>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Anyone,
    User,
    Member,
}

pub async fn to(State(backend): State<Backend>, route: Route, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let params = Path::from_request_parts(&mut parts, &()).await.map(|Path(params)| params);
    let mut cx = Cx::anonymous(visit(&backend, &parts, params.unwrap_or_default()));
    if parts.method == Method::GET && browser::accepts(&parts.headers, "text/event-stream") {
        return live::open(backend, route, cx).await;
    }
    let answer = async {
        cx = admit(route, cx.clone()).await?;
        match parts.method {
            Method::GET | Method::HEAD => show(route, &cx, &parts).await,
            Method::POST => submit(route, &cx, read_form(&parts, body).await?).await,
            _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "Method not allowed.").into()),
        }
    };
    match answer.await {
        Ok(response) => response,
        Err(Stop::Redirect(to)) => browser::redirect(&to),
        Err(Stop::Refused(refusal)) if refusal.status == StatusCode::UNAUTHORIZED => {
            let next = Some(cx.url()).filter(|url| url != "/").map(|url| format!("?next={}", encode(&url)));
            browser::redirect(&format!("/login{}", next.unwrap_or_default()))
        }
        Err(Stop::Refused(refusal)) => refuse(&cx, &refusal),
    }
}

pub fn visit(backend: &Backend, parts: &Parts, params: HashMap<String, String>) -> Arc<Visit> {
    let query = Typed::parse(parts.uri.query().unwrap_or_default().as_bytes());
    // A page's stream stays with the page's team, whichever another tab has chosen since.
    let team = Some(query.one("_team").to_owned()).filter(|team| !team.is_empty());
    Arc::new(Visit {
        api: Api::new(&backend.api, parts),
        path: parts.uri.path().into(),
        params,
        query,
        theme: browser::cookie(&parts.headers, THEME_COOKIE),
        team: team.or_else(|| browser::cookie(&parts.headers, TEAM_COOKIE)),
        slow: Default::default(),
    })
}

pub async fn admit(route: Route, cx: Cx) -> Result<Cx> {
    if route.audience == Audience::Anyone {
        return Ok(cx.clone().identified().await.unwrap_or(cx));
    }
    let cx = cx.identified().await?;
    if route.audience == Audience::Member && cx.team.is_none() {
        return Err(Stop::Redirect("/account".into()));
    }
    Ok(cx)
}

pub fn refuse(cx: &Cx, refusal: &Refusal) -> Response {
    let cx = cx.afresh();
    Page::refusal(&cx, refusal).respond(&cx, refusal.status, None)
}

async fn show(route: Route, cx: &Cx, parts: &Parts) -> Result<Response> {
    let note = browser::cookie(&parts.headers, NOTE_COOKIE);
    let mut response = (route.render)(cx.clone()).await?.respond(cx, StatusCode::OK, note.as_deref());
    if note.is_some() {
        browser::set_cookie(&mut response, NOTE_COOKIE, "", 0);
    }
    // Whoever follows a link to another of their teams stays there.
    if let Some(team) = cx.team.as_ref().filter(|_| !cx.query("_team").is_empty()) {
        browser::set_cookie(&mut response, TEAM_COOKIE, &team.team_id.to_string(), YEAR_SECS);
    }
    Ok(response)
}

async fn read_form(parts: &Parts, body: Body) -> Result<Typed, Refusal> {
    if browser::is_from_elsewhere(&parts.headers) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "This form was sent from another site."));
    }
    let late = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "The form did not arrive in time.");
    let large =
        |_| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "The form is larger than 4 MiB, or was cut short.");
    Ok(Typed::parse(
        &timeout(READ_DEADLINE, to_bytes(body, MAX_FORM_BYTES)).await.map_err(late)?.map_err(large)?,
    ))
}

async fn submit(route: Route, cx: &Cx, typed: Typed) -> Result<Response> {
    let rendering = |outcome| {
        let sent = Sent { form: typed.one("_form").into(), typed: typed.clone(), outcome };
        Cx { sent: Some(sent.into()), ..cx.afresh() }
    };
    let finding = rendering(None);
    (route.render)(finding.clone()).await?;
    let form = finding.gathered.lock().form.take();
    let outcome = match form {
        None => Err(Refusal::new(StatusCode::CONFLICT, "That can no longer be done: things have moved on.")),
        Some(form) => match carry_out(&form, cx, &typed).await {
            Ok((answer, _)) if form.shows_answer => Ok(answer),
            Ok((_, response)) => return Ok(response),
            Err(refusal) => Err(refusal),
        },
    };
    let (status, cx) =
        (outcome.as_ref().map_or_else(|it| it.status, |_| StatusCode::OK), rendering(Some(outcome)));
    Ok((route.render)(cx.clone()).await?.respond(&cx, status, None))
}

/// The API's answer, and the redirect that follows from it.
async fn carry_out(form: &Form, cx: &Cx, typed: &Typed) -> Result<(Value, Response), Refusal> {
    let answer = form.send(cx.acting(typed), typed).await?;
    let cookies = Vec::from_iter(answer.headers().get_all(header::SET_COOKIE).into_iter().cloned());
    let answer: Value = api::read(answer).await?;
    let mut response = browser::redirect(&form.destination(&answer).unwrap_or_else(|| cx.url()));
    if let Some(note) = form.note(&answer) {
        browser::set_cookie(&mut response, NOTE_COOKIE, note, 30);
    }
    for cookie in cookies {
        response.headers_mut().append(header::SET_COOKIE, cookie);
    }
    Ok((answer, response))
}
