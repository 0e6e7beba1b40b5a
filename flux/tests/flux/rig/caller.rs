//! A caller that frames its requests as Coolify's does.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::{Rig, soon};

impl Rig {
    pub async fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path} {COMMON}\r\n")).await.reply().await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.send(&format!("DELETE {path} {COMMON}\r\n")).await.reply().await
    }

    /// Leaves the reading of the reply to the test.
    pub async fn post_json(&self, path: &str, body: &Value) -> Caller {
        let body = body.to_string();
        self.send(&format!("{}{body}", head(path, "application/json", body.len()))).await
    }

    /// Sends a dispatch as it is written.
    pub async fn post(&self, content_type: &str, body: &str) -> Caller {
        self.send(&format!("{}{body}", head(DISPATCH, content_type, body.len()))).await
    }

    pub async fn ask(&self, host: &str, request_id: &str, verb: &str) -> Caller {
        self.dispatch(json!({"host_id": host, "request_id": request_id, "command": {"type": verb}})).await
    }

    pub async fn dispatch(&self, body: Value) -> Caller {
        self.post_json(DISPATCH, &body).await
    }

    /// Over HTTP/1.0, so that the lines come with no chunks around them.
    pub async fn stream(&self, body: Value) -> Lines {
        let body = body.to_string();
        let head = head(STREAM, "application/json", body.len()).replace("HTTP/1.1", "HTTP/1.0");
        let mut reader = BufReader::new(self.send(&format!("{head}{body}")).await.0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(soon(reader.read_line(&mut head)).await.unwrap(), 0, "{head}");
        }
        assert!(head.starts_with("HTTP/1.0 200") && head.contains("application/x-ndjson"), "{head}");
        Lines(reader)
    }

    pub async fn send(&self, request: &str) -> Caller {
        let mut socket = UnixStream::connect(self.files.socket()).await.unwrap();
        soon(socket.write_all(request.as_bytes())).await.unwrap();
        Caller(socket)
    }
}

pub const DISPATCH: &str = "/v1/coold/dispatch";
pub const STREAM: &str = "/v1/coold/stream";
const COMMON: &str = "HTTP/1.1\r\nHost: flux\r\nAccept: application/json\r\nConnection: close\r\n";

pub fn head(path: &str, content_type: &str, length: usize) -> String {
    format!("POST {path} {COMMON}Content-Type: {content_type}\r\nContent-Length: {length}\r\n\r\n")
}

/// A dispatch to the host `a`, with `more` fields.
pub fn call(request_id: &str, more: Value) -> Value {
    let mut body = json!({"host_id": "a", "request_id": request_id, "command": {"type": "images.list"}});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

pub struct Lines(BufReader<UnixStream>);

impl Lines {
    pub async fn next(&mut self) -> Value {
        let mut line = String::new();
        soon(self.0.read_line(&mut line)).await.unwrap();
        assert!(line.ends_with('\n'), "{line:?}");
        serde_json::from_str(&line).unwrap()
    }

    /// How many items are left, and the outcome.
    pub async fn skip_items(mut self) -> (usize, Value) {
        let mut count = 0;
        loop {
            match self.next().await {
                line if line.get("item").is_some() => count += 1,
                outcome => return (count, outcome),
            }
        }
    }

    /// The next line, which must end the stream.
    pub async fn last(mut self) -> Value {
        let line = self.next().await;
        assert_eq!(soon(self.0.read(&mut [0])).await.unwrap(), 0, "after {line}");
        line
    }
}

pub struct Caller(UnixStream);

impl Caller {
    /// Reads to the end of the stream, and takes all after the head for the body.
    pub async fn reply(self) -> Reply {
        let text = self.text().await;
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let status = head[9..12].parse().unwrap();
        assert!(status == 204 || head.contains(&format!("content-length: {}", body.len())), "{head}");
        Reply { status, body: body.into() }
    }

    pub async fn text(mut self) -> String {
        let mut text = String::new();
        soon(self.0.read_to_string(&mut text)).await.unwrap();
        text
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
