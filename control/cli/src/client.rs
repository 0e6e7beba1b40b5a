//! Calls to the REST API.

use std::{error::Error, fs::File, net::IpAddr, time::Duration};

use anyhow::Context as _;
use coolmesh_control::types::{Account, CSRF_HEADER, Message, SESSION_COOKIE, TEAM_HEADER, TeamId};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode, Upgraded, Url,
    header::{self, HeaderMap},
    redirect,
};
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
    if status == StatusCode::UNAUTHORIZED && answer.message.starts_with("Unauthenticated") {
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
    /// In place of the token, while signing in.
    session: Option<HeaderMap>,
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
        Ok(Self {
            nodes: Nodes::new(login.urls().map(String::from).collect(), http.clone()),
            login,
            http,
            session: None,
        })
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

    /// Posts to a route that answers with a session. See [`Self::enter`].
    pub async fn sign_in(&mut self, path: &str, body: &impl Serialize) -> anyhow::Result<Account> {
        let response = self.open(self.request(Method::POST, path).json(body)).await?;
        let cookies =
            response.headers().get_all(header::SET_COOKIE).into_iter().filter_map(|it| it.to_str().ok());
        let cookie = cookies.filter_map(|it| it.split(';').next()).find(|it| it.starts_with(SESSION_COOKIE));
        let mut session =
            HeaderMap::from_iter([(header::COOKIE, cookie.context("the API gave no session")?.parse()?)]);
        let account: Account = serde_json::from_slice(&self.read(response).await?)?;
        session.insert(
            CSRF_HEADER,
            account.csrf_token.as_ref().context("the API gave no CSRF token")?.expose().parse()?,
        );
        self.session = Some(session);
        Ok(account)
    }

    /// Has the session's requests be for this team.
    pub fn enter(&mut self, team: TeamId) {
        self.session.iter_mut().for_each(|headers| _ = headers.insert(TEAM_HEADER, team.0.into()));
    }

    /// Hands on the answer piece by piece, and fails if it breaks off.
    pub async fn download(&self, path: &str, each: impl Fn(&[u8]) -> bool) -> anyhow::Result<()> {
        let mut response = self.open(self.request(Method::GET, path).timeout(UPLOAD_TIMEOUT)).await?;
        while let Some(chunk) = response.chunk().await.context("the answer broke off")? {
            if !each(&chunk) {
                break;
            }
        }
        Ok(())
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
        let request = self.http.request(method, format!("{}/api/v1{path}", self.nodes.urls[0]));
        let request = request.header(header::ACCEPT, "application/json");
        match &self.session {
            Some(headers) => request.headers(headers.clone()),
            None => request.bearer_auth(self.login.token.expose()),
        }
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
            unread.extend(
                chunk
                    .map_err(|error| self.unreachable(&error))?
                    .context("it is gone, or you may no longer see it")?,
            );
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

    /// Goes on to another node if this one fails. A change has an idempotency key, so it is made only once.
    async fn deliver(&self, request: RequestBuilder) -> Result<Response, ApiError> {
        let mut request = request.build().map_err(|error| self.unreachable(&error))?;
        let rest = request.url().as_str()[self.nodes.urls[0].len()..].to_owned();
        let (mut left, is_change) = (self.nodes.urls.len(), request.method() != Method::GET);
        // Signing in and rotating the master key keep no key.
        let may_repeat =
            !is_change || !["/api/v1/auth/", "/api/v1/master-key/"].iter().any(|it| rest.starts_with(it));
        if is_change
            && left > 1
            && let Ok(key) = generate_key().parse()
        {
            request.headers_mut().insert("idempotency-key", key);
        }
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
            match again.filter(|_| left > 0 && (may_repeat || is_untouched)) {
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

/// A path with a query, of those values that are given. What the user typed stays a value.
pub fn with_query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let url = Url::parse_with_params("http://localhost", given).expect("the base is a URL");
    format!("{path}?{}", url.query().unwrap_or_default())
}

/// Without the fields that are null, which the API would take for a request to clear them.
pub fn given(mut body: serde_json::Value) -> serde_json::Value {
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    body
}
