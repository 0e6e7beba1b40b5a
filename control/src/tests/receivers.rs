//! Other people's servers, on loopback: a real one for mail, and one that keeps what is posted to it.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};
use tokio_util::task::AbortOnDropHandle;

use super::harness::{Plane, eventually};

pub struct Smtp {
    address: SocketAddr,
    dir: TempDir,
    server: Option<Child>,
}

impl Smtp {
    /// The plane is told of it, and it has yet to be started.
    pub async fn of(plane: &Plane) -> Self {
        // A loopback address for this process and a port for this test, so that nothing else can take them.
        static PORT: AtomicU16 = AtomicU16::new(22_000);
        let address = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
        let address = SocketAddr::from((address, PORT.fetch_add(1, Ordering::Relaxed)));
        let settings = json!({"smtp_url": format!("smtp://{address}"), "mail_from": "coolmesh@example.test"});
        plane.ok("PATCH /installation/settings", settings).await;
        Self { address, dir: tempfile::tempdir().unwrap(), server: None }
    }

    pub async fn started(mut self) -> Self {
        let mut command = Command::new("/usr/bin/python3");
        command.args([
            "-m",
            "aiosmtpd",
            "-n",
            "-l",
            &self.address.to_string(),
            "-c",
            "aiosmtpd.handlers.Mailbox",
        ]);
        self.server = Some(command.arg(self.dir.path().join("box")).kill_on_drop(true).spawn().unwrap());
        let listens = async || TcpStream::connect(self.address).await.is_ok();
        eventually("aiosmtpd, which `make test` installs, listens", listens).await;
        self
    }

    /// Waits for the one mail there should be, and gives its head and its body.
    pub async fn take(&self) -> (String, String) {
        let files = || {
            Vec::from_iter(
                fs::read_dir(self.dir.path().join("box/new")).unwrap().map(|it| it.unwrap().path()),
            )
        };
        eventually("a mail came", async || !files().is_empty()).await;
        let [file] = files().try_into().unwrap();
        let mail = fs::read_to_string(&file).unwrap().replace("\r\n", "\n");
        fs::remove_file(file).unwrap();
        let (head, body) = mail.split_once("\n\n").unwrap();
        (head.into(), body.replace("=\n", ""))
    }

    /// That of an invitation or a reset, which must have gone to this address alone.
    pub async fn secret_for(&self, address: &str) -> String {
        let (head, body) = self.take().await;
        assert!(head.lines().any(|line| line == format!("X-RcptTo: {address}")), "{head}");
        body.split_whitespace().last().unwrap().into()
    }
}

#[derive(Clone)]
pub struct Posted {
    pub path: String,
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
    pub status: u16,
}

pub struct Receiver {
    pub url: String,
    /// What it answers.
    pub status: Arc<AtomicU16>,
    pub posts: Arc<Mutex<Vec<Posted>>>,
    _server: AbortOnDropHandle<()>,
}

pub async fn serve(router: Router) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (url, AbortOnDropHandle::new(tokio::spawn(async { axum::serve(listener, router).await.unwrap() })))
}

impl Receiver {
    /// The plane is allowed to reach it.
    pub async fn of(plane: &Plane) -> Self {
        plane.ok("PATCH /installation/settings", json!({"allowed_networks": "127.0.0.1"})).await;
        let (status, posts) = (Arc::new(AtomicU16::new(200)), Arc::<Mutex<Vec<_>>>::default());
        let own = (status.clone(), posts.clone());
        let keep = async move |uri: Uri, headers: HeaderMap, text: String| {
            let (status, body) = (own.0.load(Ordering::Relaxed), serde_json::from_str(&text).unwrap());
            own.1.lock().push(Posted { path: uri.path().into(), headers, text, body, status });
            StatusCode::from_u16(status).unwrap()
        };
        let (url, _server) = serve(Router::new().fallback(keep)).await;
        Self { url, status, posts, _server }
    }

    /// Waits for one that fits.
    pub async fn gets(&self, what: &str, fits: impl Fn(&Posted) -> bool) -> Posted {
        let find = || self.posts.lock().iter().find(|it| fits(it)).cloned();
        eventually(what, async || find().is_some()).await;
        find().unwrap()
    }
}
