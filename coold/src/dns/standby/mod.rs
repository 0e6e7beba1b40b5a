//! Keeps DNS answering while the agent is away, be it for a restart, an upgrade or a crash.
//!
//! A second process, the standby, holds the same two sockets and sleeps on a connection to the agent.
//! When that closes, it answers from the replica's file. The next agent takes the sockets from it,
//! starts answering, and then replaces it. The sockets never close, so no query is refused.

mod handover;
mod process;

use std::{
    net::SocketAddr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use coolmesh_mesh::SharedView;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use self::process::run;
use super::{Config, Sockets};
use crate::{
    data_dir::{self, SocketPath},
    process::{Helper, own_helper},
    wait::Backoff,
};

const SOCKET: &str = "dns.sock";
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// Spaces out the reports of who is alive.
const REPORT_PAUSE: Duration = Duration::from_millis(250);

/// What a standby is started with.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub config: Config,
    /// The runtime's folder.
    pub folder: PathBuf,
    pub replica: PathBuf,
}

/// The agent's side of its standby.
pub struct Standby {
    pub orders: Orders,
    pub sockets: Sockets,
    pub view: SharedView,
}

/// The last agent's sockets if a standby has them and they are still right, or else new ones.
pub async fn inherit(folder: &Path, address: SocketAddr) -> Result<Sockets> {
    let path = SocketPath::new(folder, SOCKET)?;
    let take = move || handover::receive(&UnixStream::connect(path.get())?);
    match tokio::task::spawn_blocking(take).await? {
        Ok(sockets) if sockets.address()? == address => Ok(sockets),
        _ => stop(folder).await.and_then(|()| Sockets::bind(address)),
    }
}

pub async fn stop(folder: &Path) -> Result<()> {
    helper(folder).stop().await?;
    data_dir::remove(&folder.join(SOCKET))
}

fn helper(folder: &Path) -> Helper {
    Helper::new(folder, "dns")
}

impl Standby {
    /// Starts one in place of the last, which may be of another version. The future that this gives
    /// keeps one running; dropping it tells the standby to take over.
    pub async fn post(self) -> impl Future<Output = ()> {
        let mut started = self.start().await;
        async move {
            let mut backoff = Backoff::up_to(Duration::from_secs(30));
            loop {
                let Err(error) = async { self.report(started?).await }.await;
                tracing::warn!("DNS has no standby: {error:#}");
                backoff.pause().await;
                started = self.start().await;
            }
        }
    }

    async fn start(&self) -> Result<tokio::net::UnixStream> {
        let folder = &self.orders.folder;
        stop(folder).await?;
        let mut command = own_helper("dns");
        command.arg(serde_json::to_string(&self.orders)?);
        let socket = SocketPath::new(folder, SOCKET)?;
        let line = helper(folder).start_server(&mut command, &socket.get()).await?;
        handover::send(&line, &self.sockets)?;
        line.set_nonblocking(true)?;
        Ok(tokio::net::UnixStream::from_std(line)?)
    }

    /// The replica's file does not say who is alive, so the standby is told, a line at a time.
    async fn report(&self, mut line: tokio::net::UnixStream) -> Result<std::convert::Infallible> {
        let (mut changed, mut reported) = (self.view.changed(), Vec::new());
        loop {
            let members: Vec<_> = self.view.read().members().cloned().collect();
            if members != reported {
                let text = serde_json::to_string(&members)? + "\n";
                let sent = tokio::time::timeout(ANSWER_LIMIT, line.write_all(text.as_bytes())).await;
                sent.context("it does not listen")??;
                reported = members;
            }
            tokio::select! {
                _ = changed.changed() => tokio::time::sleep(REPORT_PAUSE).await,
                _ = line.read_u8() => bail!("it has ended"),
            }
        }
    }
}
