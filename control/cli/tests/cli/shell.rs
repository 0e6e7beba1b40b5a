//! Runs a command line as a shell would, and keeps what it prints.

use std::{
    cell::RefCell,
    io::{self, Cursor, Write},
    rc::Rc,
    time::Duration,
};

use coolmesh_cli::{Console, Context, Stream};
use serde_json::Value;
use tempfile::TempDir;

pub struct Shell {
    pub config: TempDir,
    pub url: Option<String>,
    pub token: Option<String>,
    pub stdin: String,
    /// What every write to standard output fails with.
    pub stdout_error: Option<io::ErrorKind>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: u8,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    pub fn new() -> Self {
        Self {
            config: TempDir::new().unwrap(),
            url: None,
            token: None,
            stdin: String::new(),
            stdout_error: None,
        }
    }

    pub fn at(url: &str, token: &str) -> Self {
        Self { url: Some(url.into()), token: Some(token.into()), ..Self::new() }
    }

    /// Its standard output takes nothing.
    pub fn failing(kind: io::ErrorKind) -> Self {
        Self { stdout_error: Some(kind), ..Self::new() }
    }

    /// `line` is split at each space.
    pub async fn run(&self, line: &str) -> Ran {
        self.run_within(Duration::from_secs(60), line).await
    }

    pub async fn run_within(&self, limit: Duration, line: &str) -> Ran {
        let (stdout, stderr) = (Sink { error: self.stdout_error, ..Sink::default() }, Sink::default());
        let context = Context {
            console: Console::new(
                Stream::new(Box::new(Cursor::new(self.stdin.clone())), false),
                Stream::new(Box::new(stdout.clone()), false),
                Stream::new(Box::new(stderr.clone()), false),
            ),
            url: self.url.clone(),
            token: self.token.clone().map(Into::into),
            config_dir: Some(self.config.path().into()),
        };
        let args = ["coolmesh"].into_iter().chain(line.split(' ')).map(Into::into).collect();
        let ran = tokio::time::timeout(limit, coolmesh_cli::run(args, context));
        Ran { status: ran.await.unwrap(), stdout: stdout.text(), stderr: stderr.text() }
    }

    /// The result of a command that must succeed.
    pub async fn json(&self, line: &str) -> Value {
        let ran = self.run(&format!("--json {line}")).await;
        assert_eq!(ran.status, 0, "{line}: {ran:?}");
        ran.json()
    }
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not one JSON value: {self:?}"))
    }
}

#[derive(Clone, Default)]
struct Sink {
    bytes: Rc<RefCell<Vec<u8>>>,
    error: Option<io::ErrorKind>,
}

impl Sink {
    fn text(&self) -> String {
        String::from_utf8(self.bytes.take()).unwrap()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.error.map_or_else(|| self.bytes.borrow_mut().write(bytes), |kind| Err(kind.into()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
