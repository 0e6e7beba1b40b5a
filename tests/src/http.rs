//! One blocking HTTP request per connection. It speaks HTTP/1.0, so no reply is ever chunked.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

const MAX_HEAD_BYTES: u64 = 64 << 10;
pub(crate) const MAX_REPLY_BYTES: u64 = 256 << 20;

pub struct Request<'a> {
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub content_type: &'a str,
    pub body: &'a [u8],
    pub bearer: Option<&'a str>,
    /// The longest silence that is put up with.
    pub patience: Duration,
    /// 1.1 is for a server that takes nothing older, and gives the length of every reply.
    pub version: &'a str,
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
        Self {
            method: "GET",
            host,
            path,
            content_type: "application/json",
            body: &[],
            bearer: None,
            patience,
            version: "1.0",
        }
    }

    pub fn send(&self, address: SocketAddr) -> Result<Reply> {
        let mut stream = TcpStream::connect_timeout(&address, self.patience)
            .with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.patience))?;
        stream.set_write_timeout(Some(self.patience))?;
        (self.write(&mut stream).and_then(|()| Reply::read(stream)))
            .with_context(|| format!("{} {} at {address}", self.method, self.path))
    }

    pub fn send_local(&self, socket: &Path) -> Result<Reply> {
        Reply::read(self.begin_local(socket)?).with_context(|| format!("{} {}", self.method, self.path))
    }

    /// Sends the request, and leaves its reply to be read.
    pub(crate) fn begin_local(&self, socket: &Path) -> Result<UnixStream> {
        let mut stream =
            UnixStream::connect(socket).with_context(|| format!("cannot connect to {}", socket.display()))?;
        stream.set_read_timeout(Some(self.patience))?;
        stream.set_write_timeout(Some(self.patience))?;
        self.write(&mut stream).with_context(|| format!("{} {}", self.method, self.path))?;
        Ok(stream)
    }

    fn write(&self, stream: &mut impl Write) -> Result<()> {
        let Self { method, host, path, content_type, body, version, .. } = self;
        let authorization =
            self.bearer.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        let head = format!(
            "{method} {path} HTTP/{version}\r\nHost: {host}\r\nConnection: close\r\n{authorization}\
             Content-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        match stream.write_all(&[head.as_bytes(), body].concat()) {
            // A server may refuse a body before it has read all of it, and its reply says why.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

impl Reply {
    pub(crate) fn read(stream: impl Read) -> Result<Self> {
        let mut reader = BufReader::new(stream);
        Self::read_head(&mut reader)?.read_body(reader)
    }

    /// A reply whose body is still in the reader.
    pub(crate) fn read_head(reader: &mut impl BufRead) -> Result<Self> {
        let (mut head, mut reader) = (Vec::new(), reader.take(MAX_HEAD_BYTES));
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(reader.read_until(b'\n', &mut head)? > 0, "the connection closed with no reply");
        }
        let head = String::from_utf8_lossy(&head).into_owned();
        let status = head.split(' ').nth(1).and_then(|code| code.parse().ok()).context("this is not HTTP")?;
        Ok(Self { status, body: String::new(), head })
    }

    pub(crate) fn read_body(self, reader: impl Read) -> Result<Self> {
        // A server that closes with some of the request unread resets the connection after its reply.
        let length = self.header("Content-Length").and_then(|length| length.parse::<u64>().ok());
        let mut bytes = Vec::new();
        reader.take(length.unwrap_or(u64::MAX).min(MAX_REPLY_BYTES)).read_to_end(&mut bytes)?;
        let got = bytes.len() as u64;
        ensure!(length.is_none_or(|length| length == got), "the reply ended after {got} bytes of its body");
        Ok(Self { body: String::from_utf8_lossy(&bytes).into_owned(), ..self })
    }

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
