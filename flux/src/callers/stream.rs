//! A streamed call: a line for each item, and the outcome as the last.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    extract::{Request, State},
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

use super::{Shared, body::Refusal, dispatch, outcome, record::Record};
use crate::routing::{self, Answer, CallError, Json, Part, Ticket};

pub async fn call(State(api): Shared, request: Request) -> Result<Response, Refusal> {
    let (request, record) = dispatch::read(&api, request).await?;
    let limit = request.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
    let ticket = match api.router.dispatch(routing::Request { streamed: true, ..request }) {
        Ok(ticket) => ticket,
        Err(refusal) => {
            let answer = Err(refusal);
            return Ok(outcome::response(&record.end(&answer), answer));
        }
    };
    let (lines, body) = mpsc::channel(1);
    // A body is not polled while its reader stalls, and the time limit must hold even then.
    tokio::spawn(relay(ticket, record, limit, lines));
    let body = Body::from_stream(ReceiverStream::new(body).map(Ok::<_, Infallible>));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

async fn relay(mut ticket: Ticket, record: Record, limit: Duration, lines: mpsc::Sender<Bytes>) {
    let answer = match timeout(limit, relay_items(&mut ticket, &record, &lines)).await {
        Ok(Some(answer)) => answer,
        Ok(None) => return,
        Err(_) => Err(CallError::Timeout),
    };
    // A caller that has read the outcome may use its id again at once.
    drop(ticket);
    let (_, outcome) = outcome::envelope(&record.end(&answer), answer);
    let mut line = Vec::new();
    push_line(&mut line, &[&serde_json::to_string(&outcome).expect("an outcome has no maps")]);
    lines.send(line.into()).await.ok();
}

/// `None` if the caller hangs up. Items are read only once there is room for them, so the host's
/// credit follows the caller's pace.
async fn relay_items(ticket: &mut Ticket, record: &Record, lines: &mpsc::Sender<Bytes>) -> Option<Answer> {
    loop {
        let room = lines.reserve().await.ok()?;
        let part = tokio::select! {
            biased;
            () = lines.closed() => return None,
            part = ticket.next() => part,
        };
        match part {
            Part::Last(answer) => return Some(answer),
            Part::Items(items) => {
                let text = item_lines(&items);
                record.streamed(text.len());
                room.send(text);
            }
        }
    }
}

fn item_lines(items: &[Json]) -> Bytes {
    const OPENING: &str = r#"{"item":"#;
    let mut text = Vec::with_capacity(items.iter().map(|item| OPENING.len() + item.get().len() + 2).sum());
    for item in items {
        push_line(&mut text, &[OPENING, item.get(), "}"]);
    }
    text.into()
}

/// In JSON a line break can only be white space, so it is left out.
fn push_line(text: &mut Vec<u8>, parts: &[&str]) {
    for piece in parts.iter().flat_map(|part| part.split('\n')).flat_map(|part| part.split('\r')) {
        text.extend_from_slice(piece.as_bytes());
    }
    text.push(b'\n');
}
