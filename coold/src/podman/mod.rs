//! A typed client for the parts of Podman's libpod API that coold uses.

mod containers;
mod events;
mod exec;
mod frames;
mod images;
mod networks;
mod service;
pub mod spec;
mod system;
mod volumes;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
pub use containers::{Inspected, Listed};
use coolmesh_schema::failure::{Failure, FailureKind};
pub use events::Event;
pub use exec::ExecId;
pub use frames::{Channel, Frames, Pieces};
pub use images::{Image, ImageConfig, ListedImage, image_name, pull_failure};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
pub use service::{HostQuirks, Service, crun_can_work, global_flags, runtime_flag};
pub use spec::Mount;
pub use system::Stats;
pub use volumes::ListedVolume;

use crate::{executor::kind_of, local::unix_client};

/// For every call that does not state its own.
const CALL_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Podman {
    http: reqwest::Client,
}

impl Podman {
    pub fn new(socket: PathBuf) -> Result<Self> {
        Ok(Self { http: unix_client(socket)? })
    }

    pub async fn answers(&self) -> bool {
        send(self.request(Method::GET, "/_ping").timeout(Duration::from_secs(20))).await.is_ok()
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let body = send(self.request(Method::GET, path)).await?.bytes().await.map_err(broken)?;
        Ok(serde_json::from_slice(&body)?)
    }

    /// Names in `path` come from checked types, none of which can hold `?`, `#`, `%` or a `..` segment.
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://podman/v4.0.0/libpod{path}")).timeout(CALL_LIMIT)
    }
}

/// Errors are [`Failure`]s. "Already so" (304) is a success.
async fn send(request: RequestBuilder) -> Result<Response> {
    #[derive(Deserialize)]
    struct Refusal {
        message: String,
        #[serde(default)]
        cause: String,
    }
    let response = request.send().await.map_err(broken)?;
    let status = response.status();
    let kind = match status {
        _ if status.is_success() => return Ok(response),
        StatusCode::NOT_MODIFIED | StatusCode::SWITCHING_PROTOCOLS => return Ok(response),
        StatusCode::NOT_FOUND => FailureKind::NotFound,
        StatusCode::CONFLICT => FailureKind::Conflict,
        StatusCode::BAD_REQUEST => FailureKind::Invalid,
        _ => FailureKind::Failed,
    };
    let unexplained = |_| Refusal { message: format!("Podman answered {status}"), cause: String::new() };
    let Refusal { message, cause } = response.json().await.unwrap_or_else(unexplained);
    // Podman answers 500 to these.
    let kind = match &*cause {
        "no such container" | "container has already been removed" => FailureKind::NotFound,
        "that name is already in use" | "container state improper" => FailureKind::Conflict,
        _ => kind,
    };
    Err(Failure::new(kind, message).into())
}

fn broken(error: reqwest::Error) -> Failure {
    if error.is_timeout() {
        return Failure::new(FailureKind::Timeout, "Podman did not finish in time");
    }
    let cause = anyhow::Error::from(error).root_cause().to_string();
    Failure::new(FailureKind::Unavailable, format!("Podman does not answer: {cause}"))
}

/// Go writes an empty list or map as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Reads "not found" as an answer.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if kind_of(&error) == FailureKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A body that is one JSON value to a line.
pub struct JsonLines {
    response: Response,
    buffer: Vec<u8>,
}

impl JsonLines {
    const MAX_LINE_BYTES: usize = 4 << 20;

    fn new(response: Response) -> Self {
        Self { response, buffer: Vec::new() }
    }

    /// Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.buffer.drain(..=end).collect();
                return Ok(Some(serde_json::from_slice(&line)?));
            }
            anyhow::ensure!(self.buffer.len() < Self::MAX_LINE_BYTES, "Podman sent an endless line");
            let Some(chunk) = self.response.chunk().await.map_err(broken)? else { return Ok(None) };
            self.buffer.extend(chunk);
        }
    }
}
