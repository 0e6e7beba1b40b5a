//! The Flux under test, a host to script, and a caller that frames requests as Coolify's does.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Parser;
use coolmesh_flux::{Flux, Settings};
use coolmesh_schema::{
    agent::{self, AgentMessage, agent_client::AgentClient, agent_message, flux_message},
    pki::{Authority, FLUX_NAME},
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    sync::mpsc,
    task::JoinHandle,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{
    Status, Streaming,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};

/// Fails a test that would hang. Shorter than the dispatch timeout, which must not be what ends a wait.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(20), future).await.expect("the wait ran out")
}

pub fn now() -> u64 {
    jsonwebtoken::get_current_timestamp()
}

/// Keys and certificates in a folder.
pub struct Files {
    pub dir: TempDir,
    ca: String,
    signer: EncodingKey,
}

impl Files {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let now = time::OffsetDateTime::now_utc();
        let authority = Authority::generate("test", now).unwrap();
        let identity = authority.issue_server(FLUX_NAME, now, time::Duration::DAY).unwrap();
        fs::write(dir.path().join("tls.crt"), identity.certificate).unwrap();
        fs::write(dir.path().join("tls.key"), identity.key.expose()).unwrap();
        fs::create_dir(dir.path().join("keys")).unwrap();
        let signer = new_key(&rcgen::PKCS_ECDSA_P256_SHA256, &dir.path().join("jwt.pub"));
        Self { dir, ca: authority.certificate().into(), signer }
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.path().join("flux.sock")
    }

    pub fn settings(&self, flags: &[&str]) -> Settings {
        let path = |flag, name| format!("--{flag}={}", self.dir.path().join(name).display());
        let common = [
            "flux".into(),
            "--grpc-bind=127.0.0.1:0".into(),
            path("tls-cert-path", "tls.crt"),
            path("tls-key-path", "tls.key"),
            path("jwt-public-key-path", "jwt.pub"),
            path("jwt-keys-dir", "keys"),
            path("unix-socket-path", "flux.sock"),
        ];
        Settings::try_parse_from(common.iter().map(String::as_str).chain(flags.iter().copied())).unwrap()
    }
}

pub fn new_key(algorithm: &'static rcgen::SignatureAlgorithm, public: &Path) -> EncodingKey {
    let key = rcgen::KeyPair::generate_for(algorithm).unwrap();
    fs::write(public, key.public_key_pem()).unwrap();
    EncodingKey::from_ec_pem(key.serialize_pem().as_bytes()).unwrap()
}

/// A good token for `host`, but for `changes`.
pub fn sign(key: &EncodingKey, alg: Algorithm, kid: Option<&str>, host: &str, changes: Value) -> String {
    let mut claims = json!({
        "sub": host, "aud": "coold", "iat": now(), "exp": now() + 3600, "team_id": "0", "cluster_id": "1",
        "caps": ["images.list", "containers.list", "containers.create", "dns.stats", "host.unknown"],
    });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    jsonwebtoken::encode(&Header { kid: kid.map(Into::into), ..Header::new(alg) }, &claims, key).unwrap()
}

pub struct Rig {
    pub files: Files,
    pub address: SocketAddr,
    pub stop: CancellationToken,
    pub served: JoinHandle<anyhow::Result<()>>,
}

impl Rig {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_in(Files::new(), flags).await
    }

    pub async fn start_in(files: Files, flags: &[&str]) -> Self {
        let flux = Flux::bind(&files.settings(flags)).await.unwrap();
        let (address, stop) = (flux.address(), CancellationToken::new());
        Self { files, address, served: tokio::spawn(flux.serve(stop.clone().cancelled_owned())), stop }
    }

    pub fn token(&self, host: &str, changes: Value) -> String {
        sign(&self.files.signer, Algorithm::ES256, Some("flux-default"), host, changes)
    }

    /// Opens a stream and says nothing.
    pub async fn dial(&self, jwt: &str) -> Result<Host, Status> {
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.files.ca))
            .domain_name(FLUX_NAME);
        let endpoint = Endpoint::from_shared(format!("https://{}", self.address)).unwrap();
        let channel = soon(endpoint.tls_config(tls).unwrap().connect()).await.unwrap();
        let (outbound, messages) = mpsc::channel(16);
        let mut request = tonic::Request::new(ReceiverStream::new(messages));
        request.metadata_mut().insert("authorization", format!("Bearer {jwt}").parse().unwrap());
        let inbound = soon(AgentClient::new(channel).stream(request)).await?.into_inner();
        Ok(Host { outbound, inbound })
    }

    pub async fn join_with(&self, host: &str, jwt: &str) -> Result<Host, Status> {
        let mut stream = self.dial(jwt).await?;
        stream.send(agent_message::Kind::Hello(hello(host))).await;
        assert_eq!(
            stream.next().await?,
            flux_message::Kind::Welcome(agent::Welcome { protocol: 1, report_containers: false })
        );
        Ok(stream)
    }

    pub async fn join(&self, host: &str) -> Host {
        self.join_with(host, &self.token(host, json!({}))).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Reply {
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: flux\r\nAccept: application/json\r\nConnection: close\r\n\r\n"
        );
        self.send(&request).await.reply().await
    }

    /// Sends a dispatch, and leaves the reading of its reply to the test.
    pub async fn post(&self, content_type: &str, body: &str) -> Caller {
        self.send(&format!("{}{body}", head(content_type, body.len()))).await
    }

    pub async fn ask(&self, host: &str, request_id: &str, verb: &str) -> Caller {
        self.dispatch(json!({"host_id": host, "request_id": request_id, "command": {"type": verb}})).await
    }

    pub async fn dispatch(&self, body: Value) -> Caller {
        self.post("application/json", &body.to_string()).await
    }

    pub async fn send(&self, request: &str) -> Caller {
        let mut socket = UnixStream::connect(self.files.socket()).await.unwrap();
        soon(socket.write_all(request.as_bytes())).await.unwrap();
        Caller(socket)
    }
}

pub fn head(content_type: &str, length: usize) -> String {
    format!(
        "POST /v1/coold/dispatch HTTP/1.1\r\nHost: flux\r\nAccept: application/json\r\nConnection: close\r\n\
         Content-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n"
    )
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

pub struct Caller(UnixStream);

impl Caller {
    /// Reads to the end of the stream, and takes all after the head for the body.
    pub async fn reply(mut self) -> Reply {
        let mut text = String::new();
        soon(self.0.read_to_string(&mut text)).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(&format!("content-length: {}", body.len())), "{head}");
        Reply { status: head[9..12].parse().unwrap(), body: body.into() }
    }

    /// The status and message of an error from Flux itself, whose envelope is checked.
    pub async fn refusal(self) -> (u16, String) {
        let reply = self.reply().await;
        let body = reply.json();
        assert_eq!((&body["status"], &body["code"]), (&json!("error"), &json!(reply.status)), "{body}");
        assert!(body["request_id"].is_string() && body.get("kind").is_none(), "{body}");
        (reply.status, body["message"].as_str().unwrap().into())
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Debug)]
pub struct Host {
    outbound: mpsc::Sender<AgentMessage>,
    inbound: Streaming<agent::FluxMessage>,
}

impl Host {
    pub async fn send(&self, kind: agent_message::Kind) {
        // If the stream has ended, the next read says why.
        let _ = soon(self.outbound.send(AgentMessage { kind: Some(kind) })).await;
    }

    pub async fn next(&mut self) -> Result<flux_message::Kind, Status> {
        Ok(soon(self.inbound.message()).await?.unwrap().kind.unwrap())
    }

    pub async fn request(&mut self) -> agent::Request {
        loop {
            if let flux_message::Kind::Request(request) = self.next().await.unwrap() {
                return request;
            }
        }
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
