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

    /// `line` is split at each space.
    pub async fn run(&self, line: &str) -> Ran {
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
        let ran = tokio::time::timeout(Duration::from_secs(60), coolmesh_cli::run(args, context));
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

#[tokio::test]
async fn a_closed_pipe_is_no_failure_but_a_full_disk_is() {
    let failing = |kind| Shell { stdout_error: Some(kind), ..Shell::new() };
    let closed = failing(io::ErrorKind::BrokenPipe).run("logout").await;
    assert_eq!((closed.status, closed.stderr.as_str()), (0, ""));

    let full = failing(io::ErrorKind::StorageFull).run("logout").await;
    assert!(full.status == 1 && full.stderr.contains("cannot write the output"), "{full:?}");
}

#[tokio::test]
async fn with_json_every_kind_of_failure_is_an_object() {
    for (line, status, cause) in [
        ("deploy --json --port 0", 2, "--port"),
        ("--json nonsense", 2, "nonsense"),
        ("status --json", 1, "not logged in"),
        ("login --json", 1, "the API token is empty"),
    ] {
        let ran = Shell::new().run(line).await;
        assert!(ran.status == status && ran.json()["error"].as_str().unwrap().contains(cause), "{ran:?}");
    }
    // After `--`, the word is the app's.
    assert_eq!(Shell::new().run("deploy -- app --json").await.stdout, "");
}
