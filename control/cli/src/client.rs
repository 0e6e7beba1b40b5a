//! Calls to the REST API.

use std::{error::Error, fs::File, net::IpAddr, time::Duration};

use anyhow::Context as _;
use coolmesh_control::api::types::Message;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Upgraded, Url, header, redirect};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{handshake::client::generate_key, protocol::Role},
};

use crate::{Context, failover::Nodes, login::Login};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API holds any request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot reach the control plane at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{}", describe(*status, answer))]
    Refused { status: StatusCode, answer: Message },
    #[error("{url} does not answer as coolmesh {} does: {problem}", coolmesh_schema::VERSION)]
    Unreadable { url: String, problem: String },
}

impl ApiError {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Refused { status, .. } => {
                status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS
            }
            Self::Unreadable { .. } => false,
        }
    }
}

fn describe(status: StatusCode, answer: &Message) -> String {
    if status == StatusCode::UNAUTHORIZED {
        return "the API does not accept this token: check COOLMESH_TOKEN, or run `coolmesh login`".into();
    }
    let problems =
        answer.errors.iter().map(|(field, problems)| format!("\n{field}: {}", problems.join("; ")));
    problems.fold(answer.message.clone(), |text, problem| text + &problem)
}

pub struct Client {
    pub login: Login,
    http: reqwest::Client,
    nodes: Nodes,
}

impl Client {
    pub fn current(context: &Context) -> anyhow::Result<Self> {
        Self::new(Login::current(context)?)
    }

    pub fn new(login: Login) -> anyhow::Result<Self> {
        let urls = login.urls().map(Url::parse).collect::<Result<Vec<_>, _>>()?;
        let mut http = reqwest::Client::builder()
            .user_agent(format!("coolmesh/{}", coolmesh_schema::VERSION))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .redirect(redirect::Policy::none());
        // Reading the system's roots is most of a short command's time.
        if urls.iter().all(|url| url.scheme() != "https") {
            http = http.tls_certs_only([]);
        }
        let is_local = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
        };
        if urls.iter().all(|url| url.host_str().is_some_and(is_local)) {
            http = http.no_proxy();
        }
        let http = http.build()?;
        Ok(Self { nodes: Nodes::new(login.urls().map(String::from).collect(), http.clone()), login, http })
    }

    /// `path` holds only checked ids and numbers. What the user typed goes in a body, or is matched here.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ApiError> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ApiError> {
        self.send(self.request(Method::PATCH, path).json(body)).await
    }

    pub async fn upload<T: DeserializeOwned>(
        &self,
        path: &str,
        file: File,
        bytes: u64,
    ) -> Result<T, ApiError> {
        let request = self.request(Method::POST, path).header(header::CONTENT_LENGTH, bytes);
        self.send(request.timeout(UPLOAD_TIMEOUT).body(tokio::fs::File::from_std(file))).await
    }

    pub async fn delete(&self, path: &str) -> Result<Message, ApiError> {
        self.send(self.request(Method::DELETE, path)).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        (self.http.request(method, format!("{}/api/v1{path}", self.nodes.urls[0])))
            .bearer_auth(self.login.token.expose())
            .header(header::ACCEPT, "application/json")
    }

    /// Reads lines of JSON for as long as `each` wants more.
    pub async fn follow<T: DeserializeOwned>(
        &self,
        path: &str,
        each: impl Fn(T) -> bool,
    ) -> anyhow::Result<()> {
        let request = self.request(Method::GET, path).timeout(Duration::from_secs(u32::MAX.into()));
        let silent = "the control plane has stopped answering";
        let (mut response, mut unread) =
            (timeout(REQUEST_TIMEOUT, self.open(request)).await.context(silent)??, Vec::new());
        loop {
            let chunk = timeout(REQUEST_TIMEOUT, response.chunk()).await.context(silent)?;
            unread.extend(chunk.map_err(|error| self.unreachable(&error))?.context("the app is gone")?);
            let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            for item in serde_json::Deserializer::from_slice(&unread[..whole]).into_iter() {
                if !each(item?) {
                    return Ok(());
                }
            }
            unread.drain(..whole);
            anyhow::ensure!(unread.len() <= MAX_ANSWER_BYTES, "a line of the answer does not end");
        }
    }

    pub async fn websocket(&self, path: &str) -> Result<WebSocketStream<Upgraded>, ApiError> {
        let request = (self.request(Method::GET, path))
            .header(header::CONNECTION, "upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key());
        let socket = self.open(request).await?.upgrade().await.map_err(|error| self.unreachable(&error))?;
        Ok(WebSocketStream::from_raw_socket(socket, Role::Client, None).await)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ApiError> {
        let body = self.read(self.open(request).await?).await?;
        serde_json::from_slice(&body).map_err(|error| self.unreadable(error.to_string()))
    }

    /// Goes on to another node if this one fails, unless it may have acted on the request.
    async fn deliver(&self, request: RequestBuilder) -> Result<Response, ApiError> {
        let mut request = request.build().map_err(|error| self.unreachable(&error))?;
        let rest = request.url().as_str()[self.nodes.urls[0].len()..].to_owned();
        let (only_reads, mut left) = (request.method() == Method::GET, self.nodes.urls.len());
        loop {
            left -= 1;
            let (url, again) = (self.nodes.choose().await, request.try_clone());
            *request.url_mut() =
                Url::parse(&format!("{url}{rest}")).map_err(|error| self.unreadable(error.to_string()))?;
            let unreachable = |cause| Err(ApiError::Unreachable { url: url.into(), cause });
            let (outcome, is_untouched) = tokio::select! {
                () = self.nodes.silence(url) => (unreachable("it has stopped answering".into()), false),
                sent = self.http.execute(request) => match sent {
                    Ok(response) if response.status() != StatusCode::SERVICE_UNAVAILABLE => return Ok(response),
                    Ok(response) => (Ok(response), false),
                    Err(error) => (unreachable(root_cause(&error)), error.is_connect()),
                },
            };
            self.nodes.give_up();
            match again.filter(|_| left > 0 && (only_reads || is_untouched)) {
                Some(again) => request = again,
                None => return outcome,
            }
        }
    }

    /// Gives the response unless it is a refusal.
    async fn open(&self, request: RequestBuilder) -> Result<Response, ApiError> {
        let response = self.deliver(request).await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let answer = serde_json::from_slice(&self.read(response).await?).unwrap_or_else(|_| Message {
            message: format!("{} answered {status}", self.login.url),
            ..Message::default()
        });
        Err(ApiError::Refused { status, answer })
    }

    async fn read(&self, mut response: Response) -> Result<Vec<u8>, ApiError> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(&error))? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(self.unreadable(format!("its answer is over {MAX_ANSWER_BYTES} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn unreachable(&self, error: &reqwest::Error) -> ApiError {
        ApiError::Unreachable { url: self.login.url.clone(), cause: root_cause(error) }
    }

    fn unreadable(&self, problem: String) -> ApiError {
        ApiError::Unreadable { url: self.login.url.clone(), problem }
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
