//! Follows the output of an application's replicas, through restarts and rollouts, as lines of JSON.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use coolmesh_schema::{
    facts::ContainerState,
    primitives::ContainersLogs,
    stream::{Data, Item},
};
use serde_json::json;
use time::{OffsetDateTime, format_description::well_known::Rfc3339};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    fields::Fields,
    gate::{Call, Lines},
    replicas,
    types::LogLine,
};
use crate::{
    error::Result,
    flux::{CallError, Next},
    model::{Need, Placement, Redactor},
    store::Application,
};

const MAX_REPLICAS: usize = 100;
/// Longer than any one secret. A line that goes on is cut.
const MAX_LINE_BYTES: usize = 256 << 10;
/// How far back a replica is read when it is found later, or again.
const CATCH_UP_LINES: u32 = 1000;
/// An empty line is sent this often, by which each side knows that the other is there.
pub const HEARTBEAT: Duration = Duration::from_secs(15);

pub async fn logs(call: Call, mut fields: Fields) -> Result<Lines<LogLine>> {
    let app = call.read().await?.app().await?;
    let tail = fields.number("lines", 0..=1_000_000).unwrap_or(100);
    fields.finish()?;
    let (session, (lines, body)) = (call.hold()?, mpsc::channel(64));
    let is_raw = call.rights().allows(Need::REVEAL, app.place());
    replicas::note_raw(&call, &app, is_raw).await?;
    tokio::spawn(async move {
        tokio::select! {
            () = lines.closed() => {}
            Err(error) = follow(&call, &app, tail, is_raw, &lines) => {
                tracing::debug!(app = app.name, %error, "a followed log has ended");
            }
        }
        drop(session);
    });
    Ok(Lines::new(body))
}

/// One replica's log, and how much of it has been sent.
struct Tail {
    replica: Placement,
    server_name: String,
    redactor: Redactor,
    lines: mpsc::Sender<String>,
    sent_until: Option<OffsetDateTime>,
}

async fn follow(
    call: &Call,
    app: &Application,
    mut tail: u32,
    sees_secrets: bool,
    lines: &mpsc::Sender<String>,
) -> Result<Infallible> {
    let (view, mut reading) = (call.fleet().view(&app.cluster_uuid), JoinSet::<Tail>::new());
    // With `None` while it is being read.
    let (mut known, mut beat_at) = (HashMap::<Placement, Option<Tail>>::new(), Instant::now());
    loop {
        while let Some(Ok(ended)) = reading.try_join_next() {
            known.insert(ended.replica.clone(), Some(ended));
        }
        let mut rows = call.read_again().await?;
        let app = rows.app().await?;
        if sees_secrets {
            rows.call().rights().require(Need::REVEAL, app.place())?;
        }
        let live = [Vec::from_iter(rows.serving(&app).await?), rows.unfinished_of(&app).await?].concat();
        known.retain(|replica, ended| ended.is_none() || live.iter().any(|it| it.plan.contains(replica)));
        for deployment in &live {
            for replica in &deployment.plan {
                let state = view.read(|view| view.container(replica).map(|it| it.state));
                let is_due = match known.get(replica) {
                    None => state.is_some_and(|state| state != ContainerState::Created),
                    Some(ended) => ended.is_some() && state == Some(ContainerState::Running),
                };
                if !is_due || reading.len() >= MAX_REPLICAS {
                    continue;
                }
                let own = match known.insert(replica.clone(), None).flatten() {
                    Some(ended) => ended,
                    None => Tail {
                        replica: replica.clone(),
                        server_name: view.read(|view| view.name(&replica.host).into()),
                        redactor: replicas::redactor(&mut rows, deployment, sees_secrets).await?,
                        lines: lines.clone(),
                        sent_until: None,
                    },
                };
                reading.spawn(own.run(call.clone(), tail));
            }
        }
        drop(rows);
        if beat_at <= Instant::now() {
            let _ = lines.try_send("\n".into());
            beat_at = Instant::now() + HEARTBEAT;
        }
        tail = CATCH_UP_LINES;
        sleep(call.timing().poll * 2).await;
    }
}

impl Tail {
    async fn run(mut self, call: Call, tail: u32) -> Self {
        if let Err(error) = self.read(&call, tail).await {
            tracing::debug!(container = %self.replica.container, %error, "its log broke off");
        }
        self
    }

    async fn read(&mut self, call: &Call, tail: u32) -> Result<(), CallError> {
        let request = ContainersLogs {
            follow: true,
            timestamps: true,
            ..ContainersLogs::new(self.replica.container.clone(), tail)
        };
        let mut stream = call.flux().stream(&self.replica.host, &request).await?;
        let (sent_before, mut partial) = (self.sent_until, [Vec::new(), Vec::new()]);
        while let Next::Item(item) = stream.next().await? {
            let (is_stderr, bytes) = match item {
                Item::Stdout(Data(bytes)) => (false, bytes),
                Item::Stderr(Data(bytes)) => (true, bytes),
                _ => continue,
            };
            let line = &mut partial[usize::from(is_stderr)];
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece.iter().take(MAX_LINE_BYTES.saturating_sub(line.len())));
                if piece.ends_with(b"\n") {
                    self.send(&std::mem::take(line), is_stderr, sent_before).await;
                }
            }
        }
        for (line, is_stderr) in partial.iter().zip([false, true]) {
            self.send(line, is_stderr, sent_before).await;
        }
        Ok(())
    }

    async fn send(&mut self, line: &[u8], is_stderr: bool, sent_before: Option<OffsetDateTime>) {
        let line = String::from_utf8_lossy(line);
        let Some((timestamp, text)) = line.trim_end_matches('\n').split_once(' ') else { return };
        let time = OffsetDateTime::parse(timestamp, &Rfc3339).ok();
        if sent_before.is_some() && time <= sent_before {
            return;
        }
        self.sent_until = self.sent_until.max(time);
        let (container, server_name) = (self.replica.container.clone(), self.server_name.clone());
        let line = LogLine {
            container,
            server_name,
            is_stderr,
            timestamp: timestamp.into(),
            text: self.redactor.redact(text),
        };
        let _ = self.lines.send(format!("{}\n", json!(line))).await;
    }
}
