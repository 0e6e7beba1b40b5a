//! The log that a page shows, sent over the page's stream as lists of `[time, source, is_problem, text]`.

use axum::http::{Method, StatusCode};
use coolmesh_control::types::{Deployment, LogLine};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::{
    api::{Api, Refusal},
    live::{Events, Gone},
};

const LINES_AT_ONCE: usize = 500;

/// Each holds a path of the API.
pub enum Tail {
    Replicas(String),
    Deployment(String),
}

impl Tail {
    /// If it breaks off, the browser opens the stream again and is sent the log from its start.
    pub async fn run(self, api: Api, events: Events) -> Result<(), Gone> {
        let ended = match self {
            Self::Replicas(path) => replicas(&api, &path, &events).await,
            Self::Deployment(path) => deployment(&api, &path, &events).await,
        };
        match ended {
            Err(Ended::Refused(refusal)) => events.send("broken", refusal.message.into()).await,
            Ok(()) | Err(Ended::Gone) => Ok(()),
        }
    }
}

enum Ended {
    Gone,
    Refused(Refusal),
}

async fn replicas(api: &Api, path: &str, events: &Events) -> Result<(), Ended> {
    let body = api.send(Method::GET, path, &Value::Null).await?.into_body();
    let (mut batches, mut pending) = (body.into_data_stream().ready_chunks(LINES_AT_ONCE), Vec::new());
    while let Some(batch) = batches.next().await {
        batch.into_iter().flatten().for_each(|chunk| pending.extend_from_slice(&chunk));
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let lines = serde_json::Deserializer::from_slice(&pending[..whole]).into_iter().map_while(Result::ok);
        let line = |it: LogLine| json!([it.timestamp, it.server_name, it.is_stderr, it.text]);
        let lines = lines.map(line).collect();
        pending.drain(..whole);
        events.send("lines", lines).await?;
    }
    Err(Refusal::new(StatusCode::BAD_GATEWAY, "The log broke off.").into())
}

async fn deployment(api: &Api, path: &str, events: &Events) -> Result<(), Ended> {
    let mut after = 0;
    loop {
        let deployment: Deployment = api.get(&format!("{path}?after={after}&wait=15")).await?;
        let entries = deployment.entries().unwrap_or_default();
        for batch in entries.chunks(LINES_AT_ONCE) {
            let lines = batch.iter().map(|it| json!([it.timestamp, "", it.r#type == "stderr", it.output]));
            events.send("lines", lines.collect()).await?;
        }
        if deployment.state.is_final() {
            return Ok(());
        }
        after = entries.last().map_or(after, |last| last.order);
    }
}

impl From<Gone> for Ended {
    fn from(_: Gone) -> Self {
        Self::Gone
    }
}

impl From<Refusal> for Ended {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
