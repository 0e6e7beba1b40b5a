//! Bytes out of, and into, a streamed call to a host.

use anyhow::{Result, bail, ensure};
use coolmesh_schema::{
    names::HostId,
    primitives::{ContainersExec, EnvVar, Executed, Primitive},
    stream::{Input, Item},
};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::{
    flux::Next,
    ids::ClusterId,
    model::{Placement, Redactor, Transcript},
    serve::Context,
};

const PIPE_BYTES: usize = 256 << 10;

pub fn pipe() -> (DuplexStream, DuplexStream) {
    tokio::io::duplex(PIPE_BYTES)
}

/// A host that a call goes to.
#[derive(Clone, Copy)]
pub struct Tap<'a> {
    pub context: &'a Context,
    pub cluster: &'a ClusterId,
    pub host: &'a HostId,
}

impl Tap<'_> {
    /// Writes the call's standard output to `output`, but for `ending`, and says whether it ended so.
    pub async fn draw<P: Primitive<Reply: Send> + Send + Sync>(
        self,
        request: &P,
        mut output: DuplexStream,
        ending: &str,
        said: &mut Transcript<'_>,
    ) -> Result<(P::Reply, bool)> {
        self.guard(Box::pin(async {
            let (mut stream, mut held) = (self.context.flux.stream(self.host, request).await?, Vec::new());
            loop {
                match stream.next().await? {
                    Next::Item(Item::Stdout(data)) => held.extend(data.0),
                    Next::Item(other) => said.push(other),
                    Next::End(reply) => return Ok((reply, held == ending.as_bytes())),
                }
                let ready = held.len().saturating_sub(ending.len());
                output.write_all(&held[..ready]).await?;
                held.drain(..ready);
                said.take();
            }
        }))
        .await
    }

    /// Gives the call what comes out of `input`. Its input ends only if `producing`, which feeds that, succeeds.
    pub async fn fill<P: Primitive<Reply: Send> + Send + Sync>(
        self,
        request: &P,
        mut input: DuplexStream,
        producing: impl Future<Output = Result<()>> + Send,
        said: &mut Transcript<'_>,
    ) -> Result<P::Reply> {
        self.guard(Box::pin(async {
            let mut stream = self.context.flux.stream(self.host, request).await?;
            let inlet = stream.inlet.clone();
            let forward = async {
                let mut buffer = vec![0; PIPE_BYTES];
                while let read @ 1.. = input.read(&mut buffer).await? {
                    // A call that takes no more input has ended, and its own answer says why.
                    if inlet.feed(&buffer[..read]).await.is_err() {
                        tokio::time::sleep(self.context.timing.reconnect).await;
                        bail!("the server took no more of it");
                    }
                }
                Ok(())
            };
            let feed = async {
                tokio::try_join!(producing, forward)?;
                // A program may end on its last byte, before this arrives.
                drop(inlet.input(&Input::Eof).await);
                std::future::pending().await
            };
            let listen = async {
                loop {
                    match stream.next().await? {
                        Next::Item(item) => drop((said.push(item), said.take())),
                        Next::End(reply) => return Ok(reply),
                    }
                }
            };
            tokio::select! {
                ended = listen => ended,
                failed = feed => failed,
            }
        }))
        .await
    }

    /// The work is boxed, as each layer of waiting would otherwise copy its large state on the stack.
    async fn guard<T>(self, work: BoxFuture<'_, Result<T>>) -> Result<T> {
        let (view, timing) = (self.context.fleet.view(self.cluster), self.context.timing);
        // A new leader has yet to see its hosts, and one that has just lost its stream may be back at once.
        let _ = tokio::time::timeout(timing.reconnect, view.reaches(|view| view.is_usable(self.host))).await;
        let name = view.read(|view| view.name(self.host).to_owned());
        view.unless_away(self.host, async { Ok(work.await) })
            .await
            .map_err(|error| anyhow::anyhow!("{name}: {error}"))?
    }
}

pub fn exec(
    replica: &Placement,
    command: Vec<String>,
    env: Vec<EnvVar>,
    stdin: bool,
) -> Result<ContainersExec> {
    Ok(serde_json::from_value(
        serde_json::json!({"id": replica.container, "command": command, "env": env, "stdin": stdin}),
    )?)
}

/// `what` is the tool's name in an error.
pub fn require_success(what: &str, Executed { exit_code, .. }: Executed, mut said: Transcript) -> Result<()> {
    said.finish();
    ensure!(exit_code == 0, "{what} exited with code {exit_code}. Its output ends:\n{}", said.tail(20));
    Ok(())
}

/// For a call that has nothing to say.
pub fn quiet() -> Transcript<'static> {
    static NONE: std::sync::LazyLock<Redactor> = std::sync::LazyLock::new(Redactor::default);
    Transcript::new(&NONE)
}
