//! A host to script, on tonic's own client.

use coolmesh_schema::{
    agent::{self, AgentMessage, agent_client::AgentClient, agent_message, flux_message},
    pki::FLUX_NAME,
};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Status, Streaming,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};

use super::{Rig, soon};

impl Rig {
    /// Opens a stream and says nothing.
    pub async fn dial(&self, jwt: &str) -> Result<Host, Status> {
        let scheme = if self.settings.tls_cert_path.is_some() { "https" } else { "http" };
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&self.files.ca));
        let endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.address)).unwrap();
        let channel = soon(endpoint.tls_config(tls.domain_name(FLUX_NAME)).unwrap().connect()).await.unwrap();
        let (outbound, messages) = mpsc::channel(16);
        let mut request = tonic::Request::new(ReceiverStream::new(messages));
        request.metadata_mut().insert("authorization", format!("Bearer {jwt}").parse().unwrap());
        let inbound = soon(AgentClient::new(channel).stream(request)).await?.into_inner();
        Ok(Host { outbound, inbound, welcome: agent::Welcome::default() })
    }

    pub async fn join_with(&self, host: &str, jwt: &str) -> Result<Host, Status> {
        let mut stream = self.dial(jwt).await?;
        stream.send(agent_message::Kind::Hello(hello(host))).await;
        match stream.next().await? {
            flux_message::Kind::Welcome(welcome @ agent::Welcome { protocol: 1, .. }) => {
                Ok(Host { welcome, ..stream })
            }
            other => panic!("expected a welcome, and got {other:?}"),
        }
    }

    pub async fn join(&self, host: &str) -> Host {
        self.join_with(host, &self.token(host, json!({}))).await.unwrap()
    }
}

#[track_caller]
pub fn assert_invalid_credentials(status: &Status) {
    assert_eq!((status.code(), status.message()), (tonic::Code::Unauthenticated, "invalid credentials"));
}

pub fn hello(host: &str) -> agent::Hello {
    let verbs = ["images.list", "containers.list", "containers.create", "mesh.members", "host.unknown"];
    agent::Hello {
        protocol: 1,
        host_id: host.into(),
        version: "0".into(),
        verbs: verbs.map(Into::into).into(),
    }
}

#[derive(Debug)]
pub struct Host {
    outbound: mpsc::Sender<AgentMessage>,
    inbound: Streaming<agent::FluxMessage>,
    pub welcome: agent::Welcome,
}

impl Host {
    pub async fn send(&self, kind: agent_message::Kind) {
        // If the stream has ended, the next read says why.
        let _ = soon(self.outbound.send(AgentMessage { kind: Some(kind) })).await;
    }

    pub async fn next(&mut self) -> Result<flux_message::Kind, Status> {
        Ok(soon(self.inbound.message()).await?.unwrap().kind.unwrap())
    }

    /// The next message that is about a call.
    pub async fn order(&mut self) -> flux_message::Kind {
        soon(async {
            loop {
                match self.next().await.unwrap() {
                    flux_message::Kind::Ping(_) => {}
                    other => return other,
                }
            }
        })
        .await
    }

    pub async fn request(&mut self) -> agent::Request {
        match self.order().await {
            flux_message::Kind::Request(request) => request,
            other => panic!("expected a request, and got {other:?}"),
        }
    }

    pub async fn expect_cancel(&mut self, call: u64) {
        assert_eq!(self.order().await, flux_message::Kind::Cancel(agent::Cancel { call }));
    }

    pub async fn item(&self, call: u64, json: &str) {
        self.send(agent_message::Kind::Item(agent::Item { call, json: json.to_owned().into() })).await;
    }

    pub async fn fail(&self, call: u64, kind: &str, message: &str) {
        let failure = agent::Failure { kind: kind.into(), message: message.into() };
        self.reply(call, agent::reply::Outcome::Failure(failure)).await;
    }

    pub async fn reply(&self, call: u64, outcome: agent::reply::Outcome) {
        self.send(agent_message::Kind::Reply(agent::Reply { call, outcome: Some(outcome) })).await;
    }

    pub async fn reply_data(&self, call: u64, json: &str) {
        self.reply(call, agent::reply::Outcome::Data(json.to_owned().into())).await;
    }

    pub async fn renew(&self, jwt: String) {
        self.send(agent_message::Kind::Reauthenticate(agent::Reauthenticate { jwt })).await;
    }

    /// Answers one request. As a stream is ordered, Flux has then also heard all that was sent before.
    pub async fn round_trip(&mut self, rig: &Rig, host: &str) {
        let caller = rig.ask(host, "round trip", "images.list").await;
        let call = self.request().await.call;
        self.reply_data(call, "[]").await;
        assert_eq!(caller.reply().await.json()["data"], json!([]));
    }

    /// Ignores everything up to the end of the stream.
    pub async fn end(mut self) -> Status {
        soon(async {
            loop {
                if let Err(status) = self.next().await {
                    return status;
                }
            }
        })
        .await
    }
}
