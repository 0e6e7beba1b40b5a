//! A page's stream: it renders the page again and again, and sends the live parts that have changed.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use coolmesh_control::api::Backend;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{Result, Stop},
    assets,
    context::{Cx, Gathered},
    respond::{Route, admit},
};

/// Facts come with no commit, so a page is rendered this often anyway.
const TICK: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(150);
const MOST_PAUSE: Duration = Duration::from_secs(3);
/// A page rests this many times as long as it took, which bounds what one open tab costs.
const REST: u32 = 8;
/// For a browser that has stopped reading.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Events(mpsc::Sender<String>);

/// The browser has gone.
pub struct Gone;

impl Events {
    /// JSON has no line break, so no text can end the event early.
    pub async fn send(&self, name: &str, data: Value) -> Result<(), Gone> {
        let sent = timeout(PATIENCE, self.0.send(format!("event: {name}\ndata: {data}\n\n"))).await;
        sent.ok().and_then(Result::ok).ok_or(Gone)
    }
}

pub async fn open(backend: Backend, route: Route, cx: Cx) -> Response {
    let (events, body) = mpsc::channel(8);
    let cx = match cx.identified().await {
        Ok(cx) => cx,
        Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => {
            let _ = Events(events).send("reload", Value::Null).await;
            return stream(body);
        }
        Err(refusal) => return refusal.status.into_response(),
    };
    let Ok(hold) = backend.holds.try_acquire_owned() else {
        return StatusCode::TOO_MANY_REQUESTS.into_response();
    };
    tokio::spawn(async move {
        tokio::select! {
            () = events.closed() => {}
            _ = follow(route, cx, backend.commits, Events(events.clone())) => {}
        }
        drop(hold);
    });
    stream(body)
}

fn stream(body: mpsc::Receiver<String>) -> Response {
    // The last keeps nginx from holding events back.
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(ReceiverStream::new(body).map(Ok::<_, Infallible>))).into_response()
}

async fn follow(route: Route, cx: Cx, mut commits: watch::Receiver<()>, events: Events) -> Result<(), Gone> {
    let (mut sent, mut tail) = (HashMap::new(), None);
    events.send("begin", assets::version().into()).await?;
    loop {
        let start = Instant::now();
        commits.mark_unchanged();
        match render(route, &cx).await {
            Ok(mut gathered) => {
                let versions = gathered.regions.iter().map(|it| (it.id.clone(), it.version)).collect();
                let before: HashMap<_, _> = std::mem::replace(&mut sent, versions);
                gathered.regions.retain(|region| before.get(&region.id) != Some(&region.version));
                let changed = gathered.regions.into_iter().map(|it| json!([it.id, it.markup.0]));
                // Even with none, so that each side knows that the other is there.
                events.send("parts", changed.collect()).await?;
                if let Some(source) = gathered.tail.filter(|_| tail.is_none()) {
                    tail = Some(AbortOnDropHandle::new(tokio::spawn(
                        source.run(cx.api.clone(), events.clone()),
                    )));
                }
            }
            Err(Stop::Refused(refusal)) if refusal.status.is_server_error() => {
                events.send("trouble", refusal.message.into()).await?;
            }
            Err(_) => return events.send("reload", Value::Null).await,
        }
        let pause = (start.elapsed() * REST).clamp(LEAST_PAUSE, MOST_PAUSE);
        sleep(pause).await;
        let _ = timeout(TICK.saturating_sub(pause), commits.changed()).await;
    }
}

async fn render(route: Route, cx: &Cx) -> Result<Gathered> {
    let cx = admit(route, Cx { is_refresh: true, ..cx.afresh() }).await?;
    (route.render)(cx.clone()).await?;
    Ok(std::mem::take(&mut cx.gathered.lock()))
}
