//! Calls to the REST API.

use std::{error::Error, net::IpAddr, time::Duration};

use coolmesh_control::api::types::Message;
use reqwest::{Method, RequestBuilder, StatusCode, Url, header, redirect};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Context, login::Login};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API holds any request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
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
}

impl Client {
    pub fn current(context: &Context) -> anyhow::Result<Self> {
        Self::new(Login::current(context)?)
    }

    pub fn new(login: Login) -> anyhow::Result<Self> {
        let url = Url::parse(&login.url)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let mut http = reqwest::Client::builder()
            .user_agent(format!("coolmesh/{}", coolmesh_schema::VERSION))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .redirect(redirect::Policy::none());
        // Reading the system's roots is most of a short command's time.
        if url.scheme() != "https" {
            http = http.tls_certs_only([]);
        }
        if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
            http = http.no_proxy();
        }
        Ok(Self { login, http: http.build()? })
    }

    /// `path` holds only checked ids and numbers. What the user typed goes in a body, or is matched here.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, ApiError> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Message, ApiError> {
        self.send(self.request(Method::DELETE, path)).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        (self.http.request(method, format!("{}/api/v1{path}", self.login.url)))
            .bearer_auth(self.login.token.expose())
            .header(header::ACCEPT, "application/json")
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ApiError> {
        let url = || self.login.url.clone();
        let unreachable =
            |error: reqwest::Error| ApiError::Unreachable { url: url(), cause: root_cause(&error) };
        let unreadable = |problem: String| ApiError::Unreadable { url: url(), problem };

        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(unreadable(format!("its answer is over {MAX_ANSWER_BYTES} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        let status = response.status();
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|error| unreadable(error.to_string()));
        }
        let answer = serde_json::from_slice(&body).unwrap_or_else(|_| Message {
            message: format!("{} answered {status}", url()),
            ..Message::default()
        });
        Err(ApiError::Refused { status, answer })
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
