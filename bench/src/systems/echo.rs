//! A bare tonic echo over TLS, in a process of its own, and its callers.

use std::{
    env, fs,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream},
    process::Command,
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Channel, Identity, Server, ServerTlsConfig},
};

use self::generated::{Payload, echo_client::EchoClient, echo_server::EchoServer};
use super::tls::{self, Trust};
use crate::{daemon::Daemon, load::Caller, sandbox::Sandbox};

#[allow(
    clippy::allow_attributes_without_reason,
    clippy::too_many_lines,
    clippy::unwrap_used,
    reason = "generated"
)]
mod generated {
    tonic::include_proto!("echo");
}

const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7007);

pub struct Echo {
    trust: Trust,
    _server: Daemon,
    _folder: TempDir,
}

impl Echo {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        let folder = sandbox.folder()?;
        let trust = Trust::issue(folder.path(), ADDRESS)?;
        let server = Daemon::start(Command::new(env::current_exe()?).arg("--serve-echo"), folder.path())?;
        server.await_ready("the echo to listen", || Ok(TcpStream::connect(ADDRESS)?))?;
        Ok(Self { trust, _server: server, _folder: folder })
    }

    /// One connection, as there is between Flux and a host. Its clones share it.
    pub async fn connect(&self, data: Bytes) -> Result<Unary> {
        Ok(Unary { client: EchoClient::new(self.trust.endpoint()?.connect().await?), data })
    }
}

/// Each call is an RPC.
#[derive(Clone)]
pub struct Unary {
    client: EchoClient<Channel>,
    data: Bytes,
}

impl Unary {
    pub async fn open_stream(mut self) -> Result<Streamed> {
        let (outbox, outgoing) = mpsc::channel(1);
        let inbox = self.client.each(ReceiverStream::new(outgoing)).await?.into_inner();
        Ok(Streamed { outbox, inbox, data: self.data })
    }
}

impl Caller for Unary {
    async fn call(&mut self) -> Result<()> {
        let echoed = self.client.once(Payload { data: self.data.clone() }).await?.into_inner();
        ensure!(echoed.data == self.data, "the echo differs");
        Ok(())
    }
}

/// Each call is a message on a stream that stays open.
pub struct Streamed {
    outbox: mpsc::Sender<Payload>,
    inbox: Streaming<Payload>,
    data: Bytes,
}

impl Caller for Streamed {
    async fn call(&mut self) -> Result<()> {
        self.outbox.send(Payload { data: self.data.clone() }).await?;
        ensure!(
            self.inbox.message().await?.is_some_and(|echoed| echoed.data == self.data),
            "the echo differs"
        );
        Ok(())
    }
}

/// Serves with the certificate in the current folder, on tokio's and tonic's defaults.
#[tokio::main]
pub async fn serve() -> Result<()> {
    let identity = Identity::from_pem(fs::read(tls::CERTIFICATE)?, fs::read(tls::KEY)?);
    let server = Server::builder().tls_config(ServerTlsConfig::new().identity(identity))?;
    Ok(server.serve(ADDRESS, EchoServer::new(Mirror)).await?)
}

struct Mirror;

#[tonic::async_trait]
impl generated::echo_server::Echo for Mirror {
    type EachStream = Streaming<Payload>;

    async fn once(&self, request: Request<Payload>) -> Result<Response<Payload>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn each(&self, request: Request<Streaming<Payload>>) -> Result<Response<Self::EachStream>, Status> {
        Ok(Response::new(request.into_inner()))
    }
}
