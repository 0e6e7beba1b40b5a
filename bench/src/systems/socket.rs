//! A caller of Flux's socket that is quick enough to load it.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use coolmesh_schema::{
    envelope::{DISPATCH_PATH, Outcome, Status},
    names::HostId,
    primitives::{DnsStats, Primitive},
};
use http_body_util::{BodyExt, Full};
use hyper::{
    Request,
    client::conn::http1::{self, SendRequest},
    header::{CONTENT_TYPE, HOST},
};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use crate::load::Caller;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Connections {
    KeptAlive,
    /// As Coolify's client has them.
    OneForEachCall,
}

/// Asks for `dns.stats`, which coold answers from memory.
pub struct Dispatcher {
    socket: PathBuf,
    host: HostId,
    connections: Connections,
    kept: Option<SendRequest<Full<Bytes>>>,
}

impl Dispatcher {
    pub fn new(socket: &Path, host: &HostId, connections: Connections) -> Self {
        Self { socket: socket.into(), host: host.clone(), connections, kept: None }
    }

    /// Gives the outcome as it came, once it is known to be this call's and a success.
    pub async fn dispatch(&mut self) -> Result<Bytes> {
        static SENT: AtomicU64 = AtomicU64::new(0);
        // As long as a UUID.
        let (id, host, verb) =
            (format!("{:036}", SENT.fetch_add(1, Ordering::Relaxed)), &self.host, DnsStats::VERB);
        let body = format!(r#"{{"host_id":"{host}","request_id":"{id}","command":{{"type":"{verb}"}}}}"#);
        let request =
            Request::post(DISPATCH_PATH).header(HOST, "flux").header(CONTENT_TYPE, "application/json");
        let mut sender = match self.kept.take() {
            Some(sender) => sender,
            None => self.connect().await?,
        };
        sender.ready().await?;
        let reply = sender.send_request(request.body(body.into())?).await?.collect().await?.to_bytes();
        let outcome = serde_json::from_slice::<Outcome>(&reply);
        ensure!(
            outcome.is_ok_and(|outcome| outcome.status == Status::Ok && outcome.request_id == id),
            "a call failed: {}",
            String::from_utf8_lossy(&reply)
        );
        self.kept = (self.connections == Connections::KeptAlive).then_some(sender);
        Ok(reply)
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let (sender, connection) =
            http1::handshake(TokioIo::new(UnixStream::connect(&self.socket).await?)).await?;
        // Its failure shows as that of the request.
        tokio::spawn(connection);
        Ok(sender)
    }
}

impl Caller for Dispatcher {
    async fn call(&mut self) -> Result<()> {
        self.dispatch().await.map(drop)
    }
}
