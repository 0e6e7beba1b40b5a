//! A command in a replica, over a WebSocket of JSON messages.

use std::time::Duration;

use axum::extract::{
    FromRequest, Request,
    ws::{Message, WebSocket, WebSocketUpgrade},
};
use coolmesh_schema::{
    primitives::ContainersExec,
    stream::{Input, Item},
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{interval, sleep, timeout};

use super::{
    applications::about,
    gate::{Call, Upgrade},
    replicas,
    types::{Exec, ExecOutput, Replica},
};
use crate::{
    error::{Error, Result},
    flux::{Next, Streamed},
    http::READ_DEADLINE,
};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
const PING: Duration = Duration::from_secs(20);
/// For a client that neither reads nor answers a ping. Its output may be waiting in a pager.
const SILENCE: Duration = Duration::from_secs(900);

type Outbox = SplitSink<WebSocket, Message>;
type Inbox = SplitStream<WebSocket>;

pub async fn open(call: Call, request: Request) -> Result<Upgrade> {
    call.read().await?.app().await?;
    let upgrade = WebSocketUpgrade::from_request(request, &())
        .await
        .map_err(|_| refused("This route is a WebSocket."))?;
    let (upgrade, session) =
        (upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES), call.hold()?);
    Ok(Upgrade(upgrade.on_upgrade(async move |socket| {
        let (mut outbox, mut inbox) = socket.split();
        let ended = run(&call, &mut outbox, &mut inbox).await;
        let last = ended.map_or_else(|error| ExecOutput::Error(error.to_string()), ExecOutput::ExitCode);
        let farewell = async {
            let _ = (send(&mut outbox, &last).await, outbox.close().await);
            // Closing with input unread would reset the connection, and lose the last message.
            while let Some(Ok(_)) = inbox.next().await {}
        };
        let _ = timeout(SILENCE, farewell).await;
        drop(session);
    })))
}

/// Returning drops the call, which ends the program.
async fn run(call: &Call, outbox: &mut Outbox, inbox: &mut Inbox) -> Result<i32> {
    let exec: Exec = receive(inbox, READ_DEADLINE).await?;
    let replica = choose(call, &exec).await?;
    let mut request =
        json!({"id": replica.container, "command": exec.command, "user": exec.user, "stdin": exec.stdin});
    if let Some((rows, cols)) = exec.terminal {
        (request["tty"], request["rows"], request["cols"]) = (true.into(), json!(rows), json!(cols));
    }
    let request: ContainersExec = serde_json::from_value(request).map_err(refused)?;
    let mut stream = call.flux().stream(&replica.server_uuid, &request).await.map_err(refused)?;
    let inlet = stream.inlet.clone();
    let input = async {
        loop {
            // A program may end before it has read all of its input, and its exit code says the rest.
            let _ = match receive(inbox, SILENCE).await? {
                Input::Stdin(bytes) => inlet.feed(&bytes.0).await,
                other => inlet.input(&other).await,
            };
        }
    };
    tokio::select! {
        ended = output(&mut stream, outbox) => ended,
        left = input => left,
        refusal = while_allowed(call) => Err(refusal),
    }
}

/// A terminal ends with the rights that opened it. It outlasts the database, when it may be needed most.
async fn while_allowed(call: &Call) -> Error {
    loop {
        sleep(call.timing().poll * 8).await;
        let found = async { call.read_again().await?.app().await }.await;
        if let Err(refusal @ (Error::Unauthenticated | Error::Forbidden(_) | Error::NotFound(_))) = found {
            return refusal;
        }
    }
}

/// The records name no argument, as any may be a secret.
async fn choose(call: &Call, exec: &Exec) -> Result<Replica> {
    let mut change = call.write().await?;
    let app = change.app().await?;
    let serving = change.serving(&app).await?.ok_or_else(|| refused("Application is not running."))?;
    let is_named = |it: &Replica| {
        exec.replica.as_ref().is_none_or(|name| it.container.as_str() == name || it.server_name == *name)
    };
    let replica =
        replicas::status(call, &serving).into_iter().find(|it| it.state == "running" && is_named(it));
    let replica = replica.ok_or_else(|| refused("No such replica is running."))?;
    let what = if exec.terminal.is_some() { "terminal" } else { "command" };
    change.record(&app.uuid, None, "exec", &format!("Ran a {what} in {}", replica.container)).await?;
    let about = about(&app).noting(what, exec.command.first()).noting("container", &replica.container);
    change.commit(about).await.map(|()| replica)
}

async fn output(stream: &mut Streamed<ContainersExec>, outbox: &mut Outbox) -> Result<i32> {
    let mut pings = interval(PING);
    loop {
        tokio::select! {
            next = stream.next() => match next.map_err(refused)? {
                Next::Item(Item::Stdout(bytes)) => send(outbox, &ExecOutput::Stdout(bytes)).await?,
                Next::Item(Item::Stderr(bytes)) => send(outbox, &ExecOutput::Stderr(bytes)).await?,
                Next::Item(_) => {}
                Next::End(executed) => return Ok(executed.exit_code),
            },
            _ = pings.tick() => send_frame(outbox, Message::Ping(Vec::new().into())).await?,
        }
    }
}

async fn send(outbox: &mut Outbox, output: &ExecOutput) -> Result<()> {
    send_frame(outbox, Message::text(json!(output).to_string())).await
}

async fn send_frame(outbox: &mut Outbox, message: Message) -> Result<()> {
    timeout(SILENCE, outbox.send(message)).await.map_err(refused)?.map_err(refused)
}

async fn receive<T: DeserializeOwned>(inbox: &mut Inbox, silence: Duration) -> Result<T> {
    loop {
        match timeout(silence, inbox.next()).await.map_err(|_| refused("The client has gone quiet."))? {
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
            Some(Ok(Message::Close(_)) | Err(_)) | None => return Err(refused("The client has left.")),
            Some(Ok(message)) => {
                return serde_json::from_slice(&message.into_data())
                    .map_err(|_| refused("A message cannot be read."));
            }
        }
    }
}

fn refused(why: impl ToString) -> Error {
    Error::Refused(why.to_string())
}
