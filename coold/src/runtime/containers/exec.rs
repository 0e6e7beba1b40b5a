//! Runs a program in a container, and joins it to the caller.

use std::{convert::Infallible, future::pending, time::Duration};

use anyhow::Result;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    primitives::{ContainersExec, Executed},
    stream::Input,
};
use reqwest::Upgraded;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::{
    Containers, require_stream,
    session::{self, Run},
};
use crate::{
    call::Call,
    podman::{Channel, ExecId, Frames, Pieces, Podman},
    runtime::sink::{CHUNK_BYTES, Sink},
};

/// For a plain call that states none: its caller may be long gone.
const PLAIN_LIMIT: Duration = Duration::from_secs(3600);
const CTRL_D: u8 = 4;

struct Exec<'a> {
    podman: &'a Podman,
    id: ExecId,
    request: &'a ContainersExec,
    call: &'a Call,
}

impl Containers {
    pub async fn exec(&self, request: &ContainersExec, call: &Call) -> Result<Executed> {
        require_stream(call, request.takes_input(), if request.tty { "tty" } else { "stdin" })?;
        let container = call.unless_cancelled(self.require_running(&request.id)).await?.id;
        let podman = &self.podman;
        let exec = Exec { podman, id: podman.create_exec(&container, request).await?, request, call };
        let connection = podman.start_exec(&exec.id, request).await?;
        let outcome = call.unless_cancelled(exec.within_limit(connection)).await;
        if outcome.is_err() {
            // The program may still be starting, and Podman answers this only once it has.
            podman.inspect_exec(&exec.id).await.ok();
            session::end(&container, Run::Exec(exec.id)).await?;
        }
        outcome
    }
}

impl Exec<'_> {
    async fn within_limit(&self, connection: Upgraded) -> Result<Executed> {
        let limit = match self.request.timeout_seconds {
            0 if self.call.is_streamed() => return self.attend(connection).await,
            0 => PLAIN_LIMIT,
            seconds => Duration::from_secs(seconds.into()),
        };
        let late = |_| {
            Failure::new(FailureKind::Timeout, format!("the command ran for over {limit:?}, and was ended"))
        };
        tokio::time::timeout(limit, self.attend(connection)).await.map_err(late)?
    }

    async fn attend(&self, connection: Upgraded) -> Result<Executed> {
        let (reader, writer) = tokio::io::split(connection);
        let mut sink = Sink::new(self.call);
        tokio::select! {
            relayed = self.relay_output(reader, &mut sink) => relayed?,
            never = self.relay_input(writer) => match never {},
        }
        // Podman records the exit before it closes the connection.
        let state = self.podman.inspect_exec(&self.id).await?;
        if state.running {
            return Err(
                Failure::new(FailureKind::Unavailable, "Podman lost the command, so it was ended").into()
            );
        }
        Ok(Executed { exit_code: state.exit_code, truncated: sink.is_truncated(), output: sink.into_text() })
    }

    async fn relay_output(&self, mut reader: ReadHalf<Upgraded>, sink: &mut Sink<'_>) -> Result<()> {
        let (mut frames, mut buffer) = (Frames::default(), vec![0; CHUNK_BYTES]);
        // A program that leaves input unread ends with a reset, so an error is an end too.
        while let Ok(read @ 1..) = reader.read(&mut buffer).await {
            let mut pieces = Pieces::default();
            if self.request.tty {
                pieces.push(Channel::Stdout, &buffer[..read]);
            } else {
                frames.feed(&buffer[..read], &mut pieces);
            }
            sink.write(pieces).await?;
        }
        Ok(())
    }

    /// Input that the program does not take is dropped: its output and exit code tell the story.
    async fn relay_input(&self, mut writer: WriteHalf<Upgraded>) -> Infallible {
        while let Some(input) = self.call.input().await {
            if let Err(error) = self.deliver(input, &mut writer).await {
                tracing::debug!("cannot deliver input: {error:#}");
            }
        }
        pending().await
    }

    async fn deliver(&self, input: Input, writer: &mut WriteHalf<Upgraded>) -> Result<()> {
        let is_terminal = self.request.tty;
        match input {
            _ if !self.request.takes_input() => {}
            Input::Stdin(data) => writer.write_all(&data.0).await?,
            // A terminal has no end to close.
            Input::Eof if is_terminal => writer.write_all(&[CTRL_D]).await?,
            Input::Eof => writer.shutdown().await?,
            Input::Resize { rows, cols } if is_terminal => {
                self.podman.resize_exec(&self.id, rows.get(), cols.get()).await?;
            }
            Input::Resize { .. } => {}
        }
        Ok(())
    }
}
