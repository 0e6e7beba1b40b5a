//! One blocking HTTP request per connection. It speaks HTTP/1.0, so no reply is ever chunked.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

const MAX_REPLY_BYTES: u64 = 256 << 20;

pub struct Request<'a> {
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub content_type: &'a str,
    pub body: &'a [u8],
    /// The longest silence that is put up with.
    pub patience: Duration,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
    head: String,
}

impl<'a> Request<'a> {
    pub fn get(host: &'a str, path: &'a str) -> Self {
        let patience = Duration::from_secs(10);
        Self { method: "GET", host, path, content_type: "application/json", body: &[], patience }
    }

    pub fn send(&self, address: SocketAddr) -> Result<Reply> {
        let stream = TcpStream::connect_timeout(&address, self.patience)
            .with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.patience))?;
        stream.set_write_timeout(Some(self.patience))?;
        self.exchange(stream).with_context(|| format!("{} {} at {address}", self.method, self.path))
    }

    pub fn send_local(&self, socket: &Path) -> Result<Reply> {
        let stream =
            UnixStream::connect(socket).with_context(|| format!("cannot connect to {}", socket.display()))?;
        stream.set_read_timeout(Some(self.patience))?;
        stream.set_write_timeout(Some(self.patience))?;
        self.exchange(stream).with_context(|| format!("{} {}", self.method, self.path))
    }

    fn exchange(&self, mut stream: impl Read + Write) -> Result<Reply> {
        let Self { method, host, path, content_type, body, .. } = self;
        let head = format!(
            "{method} {path} HTTP/1.0\r\nHost: {host}\r\nConnection: close\r\n\
             Content-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat())?;
        let mut bytes = Vec::new();
        stream.take(MAX_REPLY_BYTES).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").context("the connection closed with no reply")?;
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok()).context("this is not HTTP")?;
        Ok(Reply { status, body: body.into(), head: head.into() })
    }
}

impl Reply {
    /// Fails unless the status is 2xx.
    pub fn checked(self) -> Result<Self> {
        ensure!((200..300).contains(&self.status), "HTTP {}: {}", self.status, self.body.trim());
        Ok(self)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}
