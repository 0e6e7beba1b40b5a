//! Flux's socket, called byte for byte as Laravel's client calls it.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::tokens::uuid;

pub const DISPATCH: &str = "/v1/coold/dispatch";
const TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Clone)]
pub struct Client {
    pub socket: PathBuf,
}

/// A request that has been sent. The connection is never half-closed.
pub struct Sent(UnixStream);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// A string if it is not JSON.
    pub body: Value,
}

impl Client {
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response> {
        self.send(method, path, body.map(encode).as_deref().map(|text| ("application/json", text)))?.read()
    }

    pub fn send(&self, method: &str, path: &str, content: Option<(&str, &str)>) -> Result<Sent> {
        let mut text = format!(
            "{method} {path} HTTP/1.1\r\nHost: flux\r\nAccept: application/json\r\nConnection: close\r\n"
        );
        text += &content.map_or("\r\n".into(), |(kind, body)| {
            format!("Content-Type: {kind}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        });
        let mut stream = UnixStream::connect(&self.socket).context("cannot connect to Flux")?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        unless_cut_short(stream.write_all(text.as_bytes()))?;
        Ok(Sent(stream))
    }

    pub fn dispatch(&self, host: &str, request_id: &str, command: &Value) -> Result<Sent> {
        let body = json!({"host_id": host, "request_id": request_id, "command": command});
        self.send("POST", DISPATCH, Some(("application/json", &encode(&body))))
    }
}

/// Flux may refuse a body without reading it, and its reply then says why.
fn unless_cut_short(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if [ErrorKind::BrokenPipe, ErrorKind::ConnectionReset].contains(&error.kind()) => Ok(()),
        outcome => outcome,
    }
}

/// PHP escapes slashes.
fn encode(value: &Value) -> String {
    value.to_string().replace('/', r"\/")
}

impl Sent {
    /// Reads to the end, whatever the headers say.
    pub fn read(mut self) -> Result<Response> {
        let mut text = String::new();
        unless_cut_short(self.0.read_to_string(&mut text).map(drop))
            .context("Flux did not close the connection")?;
        let (head, body) = text.split_once("\r\n\r\n").context("Flux sent no reply")?;
        let status = head.strip_prefix("HTTP/1.1 ").and_then(|rest| rest.get(..3)?.parse().ok());
        let body = body.parse().unwrap_or_else(|_| body.into());
        Ok(Response { status: status.with_context(|| format!("this is no status line: {head}"))?, body })
    }
}

impl Response {
    /// The text of the exception that Laravel would throw, if any.
    pub fn exception(&self) -> Option<String> {
        let throws = !(200..300).contains(&self.status) || self.body["status"] == "error";
        let text = self.body["message"].as_str().or(self.body.as_str());
        throws.then(|| text.map_or_else(|| self.body.to_string(), str::to_owned))
    }

    /// Whether Laravel would skip a firewall step with only a warning.
    fn reads_as_unsupported(&self) -> bool {
        self.status == 501
            || self.exception().is_some_and(|text| text.to_lowercase().contains("is not supported by host"))
    }
}

/// One row of Laravel's table of servers.
#[derive(Clone)]
pub struct Server {
    pub node: &'static str,
    pub id: String,
    pub client: Client,
}

impl Server {
    pub fn send(&self, command: Value) -> Result<Response> {
        let request_id = uuid();
        let response = self.client.dispatch(&self.id, &request_id, &command)?.read()?;
        ensure!(
            response.body["request_id"] == request_id,
            "{} got no envelope: {response:?}",
            command["type"]
        );
        Ok(response)
    }

    /// The `data` of a command that must succeed.
    pub fn call(&self, command: Value) -> Result<Value> {
        let verb = command["type"].clone();
        let mut response = self.send(command)?;
        ensure!(
            response.status == 200 && response.body["status"] == "ok",
            "{verb} on {}: {response:?}",
            self.node
        );
        let data = response.body["data"].take();
        ensure!(data.is_object() || data.is_array(), "{verb} gave {data}");
        Ok(data)
    }

    /// The `output` of a command that must succeed.
    pub fn output(&self, command: Value) -> Result<String> {
        let data = self.call(command)?;
        Ok(data["output"].as_str().with_context(|| format!("there is no output in {data}"))?.into())
    }

    /// The host must run the command and fail, with these words in the message, which is given.
    pub fn fails(&self, command: Value, words: &str) -> Result<String> {
        let response = self.send(command)?;
        let message = response.exception().with_context(|| format!("not {words:?}, but {response:?}"))?;
        ensure!(message.contains(words) && !response.reads_as_unsupported(), "not {words:?}: {response:?}");
        ensure!(
            response.status == 200 && response.body["code"] == 500,
            "not the host's failure: {response:?}"
        );
        Ok(message)
    }

    /// Flux itself must refuse the command, in plain text that names the field.
    pub fn finds_bad(&self, command: Value, field: &str) -> Result<()> {
        let response = self.client.dispatch(&self.id, &uuid(), &command)?.read()?;
        let names_it = response.body.as_str().is_some_and(|text| text.contains(field));
        ensure!(response.status == 422 && names_it, "not a bad {field}: {response:?}");
        Ok(())
    }

    /// Laravel's test of whether a host is connected.
    pub fn probe(&self) -> Result<String> {
        self.output(json!({"type": "coold.logs", "tail": 1}))
    }

    /// Its row in `containers.list`, found as Laravel finds it.
    pub fn listed(&self, id_or_name: &str) -> Result<Option<Value>> {
        let list: Vec<Value> = serde_json::from_value(self.call(json!({"type": "containers.list"}))?)?;
        Ok(list.into_iter().find(|row| row["id"] == id_or_name || row["name"] == id_or_name))
    }
}
