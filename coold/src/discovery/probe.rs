//! Health probes. coold runs its own, because Podman's need systemd and a tool inside the image.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use coolmesh_schema::{facts::Health, primitives::HealthCheck};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::Notify,
};
use tokio_util::task::AbortOnDropHandle;

/// A starting target is probed after a tenth of its age, so that a quick start is seen quickly.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// A command costs far more than a connection.
const FIRST_COMMAND_PAUSE: Duration = Duration::from_millis(500);

/// Whether a target passed, or else why not.
pub type Attempt = Result<(), String>;
/// Runs a check's command. It gives nothing if it could not find out.
pub type Runner = Arc<dyn Fn() -> BoxFuture<'static, Option<Attempt>> + Send + Sync>;

/// A check, and the way to its target.
#[derive(Clone)]
pub enum Check {
    Port(Ipv4Addr, HealthCheck),
    Command(Runner, HealthCheck),
}

impl Check {
    async fn attempt(&self) -> Option<Attempt> {
        match self {
            Self::Port(address, check) => Some(try_port(*address, check).await),
            Self::Command(run, _) => run().await,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub health: Health,
    pub detail: Option<String>,
}

/// Probes one target until it is dropped.
pub struct Probe {
    verdict: Arc<Mutex<Verdict>>,
    _task: AbortOnDropHandle<()>,
}

impl Probe {
    /// `was_healthy` carries a verdict over coold's restart. `changed` is notified of each new one.
    pub fn start(check: Check, was_healthy: bool, changed: Arc<Notify>) -> Self {
        let (first_pause, timing) = match &check {
            Check::Port(_, timing) => (FIRST_PAUSE, timing),
            Check::Command(_, timing) => (FIRST_COMMAND_PAUSE, timing),
        };
        let interval = Duration::from_millis(timing.interval_ms.into());
        let mut judge = Judge::new(was_healthy, timing.retries);
        let verdict = Arc::new(Mutex::new(judge.verdict.clone()));
        let shared = verdict.clone();
        let task = tokio::spawn(async move {
            let began = tokio::time::Instant::now();
            loop {
                if let Some(attempt) = check.attempt().await {
                    judge.record(attempt);
                }
                if std::mem::replace(&mut *shared.lock(), judge.verdict.clone()) != judge.verdict {
                    changed.notify_one();
                }
                let starting = judge.verdict.health == Health::Starting;
                let pause =
                    if starting { (began.elapsed() / 10).max(first_pause).min(interval) } else { interval };
                tokio::time::sleep(pause).await;
            }
        });
        Self { verdict, _task: AbortOnDropHandle::new(task) }
    }

    pub fn verdict(&self) -> Verdict {
        self.verdict.lock().clone()
    }
}

/// Turns attempts into a verdict: one success is enough, but a healthy target gets its retries.
struct Judge {
    verdict: Verdict,
    retries: u32,
    failures: u32,
}

impl Judge {
    fn new(healthy: bool, retries: u32) -> Self {
        let health = if healthy { Health::Healthy } else { Health::Starting };
        Self { verdict: Verdict { health, detail: None }, retries, failures: 0 }
    }

    fn record(&mut self, attempt: Attempt) {
        let Err(cause) = attempt else { return *self = Self::new(true, self.retries) };
        self.failures = self.failures.saturating_add(1);
        if self.verdict.health == Health::Healthy && self.failures >= self.retries {
            self.verdict.health = Health::Unhealthy;
        }
        if self.verdict.health != Health::Healthy {
            self.verdict.detail = Some(cause);
        }
    }
}

pub async fn try_port(address: Ipv4Addr, check: &HealthCheck) -> Attempt {
    let port = check.port.ok_or("the check has no port")?;
    let target = SocketAddr::from((address, port.get()));
    let exchange = async {
        let mut stream = TcpStream::connect(target).await?;
        let Some(path) = &check.path else { return Ok(None) };
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: coold\r\nConnection: close\r\n\r\n"
        );
        stream.write_all(request.as_bytes()).await?;
        let mut start = [0; b"HTTP/1.1 200".len()];
        stream.read_exact(&mut start).await?;
        std::io::Result::Ok(Some(start))
    };
    let outcome = match tokio::time::timeout(Duration::from_millis(check.timeout_ms.into()), exchange).await {
        Err(_) => Err(format!("no answer in {} ms", check.timeout_ms)),
        Ok(Err(error)) => Err(error.kind().to_string()),
        Ok(Ok(start)) => start.map_or(Ok(()), |start| check_status(&start)),
    };
    outcome.map_err(|cause| format!("port {port}: {cause}"))
}

fn check_status(start: &[u8]) -> Result<(), String> {
    let status =
        str::from_utf8(start).ok().and_then(|text| text.strip_prefix("HTTP/1.")?.get(2..)?.parse().ok());
    match status {
        Some(200..400_u16) => Ok(()),
        Some(status) => Err(format!("HTTP status {status}")),
        None => Err("the answer is not HTTP".into()),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn a_target_starts_until_it_passes_and_fails_only_after_its_retries() {
        let mut judge = Judge::new(false, 2);
        let healths = [false, false, false, true, false, true, false, false, true].map(|passes| {
            judge.record(if passes { Ok(()) } else { Err("refused".into()) });
            assert_eq!(judge.verdict.detail.is_none(), judge.verdict.health == Health::Healthy);
            judge.verdict.health
        });
        use Health::{Healthy, Starting, Unhealthy};
        assert_eq!(
            healths,
            [Starting, Starting, Starting, Healthy, Healthy, Healthy, Healthy, Unhealthy, Healthy]
        );
    }

    async fn get(answer: &'static str) -> Result<(), String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port().try_into().unwrap();
        let _server = AbortOnDropHandle::new(tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(answer.as_bytes()).await.unwrap();
            stream.read_to_end(&mut Vec::new()).await.ok();
        }));
        let timeout_ms = if answer.is_empty() { 100 } else { 30_000 };
        let check = HealthCheck { path: Some("/up".parse().unwrap()), timeout_ms, ..HealthCheck::tcp(port) };
        try_port(Ipv4Addr::LOCALHOST, &check).await.map_err(|cause| cause.replace(&port.to_string(), "N"))
    }

    #[tokio::test]
    async fn an_http_probe_says_what_was_wrong() {
        assert_eq!(get("HTTP/1.0 302 Found\r\n\r\n").await, Ok(()));
        assert_eq!(get("HTTP/1.1 503 Busy\r\n\r\n").await.unwrap_err(), "port N: HTTP status 503");
        assert_eq!(get("SSH-2.0-OpenSSH_9.2\r\n").await.unwrap_err(), "port N: the answer is not HTTP");
        assert_eq!(get("").await.unwrap_err(), "port N: no answer in 100 ms");
    }
}
