//! A pull that can reach only the addresses that its caller allows.
//!
//! Podman's service would follow a registry's redirect, or its name, anywhere. So this runs `podman pull` in
//! a network of its own, in which there is nothing but a proxy that checks each address before it connects.

use std::{
    fs::File,
    io::Write,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::fd::AsRawFd,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_schema::{
    egress::{Barred, Egress},
    failure::{Failure, FailureKind},
    image::ImageRef,
    primitives::RegistryCredentials,
    stream::Item,
};
use nix::{
    sched::{CloneFlags, setns, unshare},
    sys::{
        memfd::{MFdFlags, memfd_create},
        prctl::set_pdeathsig,
        signal::Signal,
    },
};
use parking_lot::Mutex;
use reqwest::Url;
use rtnetlink::LinkUnspec;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream, lookup_host},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{call::Call, podman, process};

const PORT: u16 = 3128;
const LOOPBACK_INDEX: u32 = 1;
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const PROXIES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"];

/// False if Podman's service must pull it instead: from the host's own loopback, which that network lacks,
/// or through the host's own proxy, whose business the rest then is. It fails if the registry is barred.
pub async fn applies(image: &ImageRef, egress: &Egress) -> Result<bool> {
    let (host, port) = target(&format!("https://{}", registry(image)))?;
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    if !is_loopback && PROXIES.iter().all(|name| std::env::var_os(name).is_none_or(|it| it.is_empty())) {
        return Ok(true);
    }
    // A host behind a proxy may resolve no outside name.
    let found = timeout(CONNECT_LIMIT, lookup_host((host, port)))
        .await
        .context("the registry's name was not looked up in time")?;
    for address in found.into_iter().flatten() {
        egress.check(address.ip()).map_err(refusal)?;
    }
    Ok(false)
}

pub async fn pull(
    image: &ImageRef,
    login: Option<&RegistryCredentials>,
    egress: &Egress,
    limit: Duration,
    call: &Call,
) -> Result<()> {
    let (network, listener) = own_network().await.context("cannot make a network for the pull")?;
    let mut command = process::command("podman")?;
    command.args(podman::global_flags()).arg("pull");
    // In memory, and in no argument.
    let mut logins = File::from(memfd_create(c"logins", MFdFlags::MFD_CLOEXEC)?);
    if let Some(RegistryCredentials { username, password }) = login {
        let auth = STANDARD.encode(format!("{username}:{}", password.expose()));
        write!(logins, "{}", serde_json::json!({"auths": {registry(image): {"auth": auth}}}))?;
        command.arg(format!("--authfile=/proc/{}/fd/{}", std::process::id(), logins.as_raw_fd()));
    }
    command.arg("--").arg(image.to_string()).env_remove("no_proxy").env_remove("NO_PROXY");
    command.envs(PROXIES.map(|name| (name, format!("http://127.0.0.1:{PORT}"))));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    #[allow(unsafe_code, reason = "std has no safe way to start a program in a namespace")]
    // SAFETY: both are plain system calls, and the closure allocates nothing.
    unsafe {
        command.pre_exec(move || {
            Ok(setns(&network, CloneFlags::CLONE_NEWNET).and(set_pdeathsig(Signal::SIGKILL))?)
        });
    }
    let mut child = command.spawn().context("cannot run podman")?;
    let trouble = Arc::new(Mutex::new(None));
    let _proxy = AbortOnDropHandle::new(tokio::spawn(serve(listener, egress.clone(), trouble.clone())));

    let mut lines = BufReader::new(child.stderr.take().expect("piped above").take(MAX_OUTPUT_BYTES)).lines();
    let run = async {
        let mut cause = String::new();
        while let Some(line) = lines.next_line().await? {
            match line.strip_prefix("Error: ") {
                None if cause.is_empty() => call.emit(Item::Progress(line)).await?,
                error => cause += error.unwrap_or(&line),
            }
        }
        anyhow::Ok((child.wait().await?, cause))
    };
    let (status, cause) = timeout(limit, run).await.context("the pull took too long")??;
    if status.success() {
        return Ok(());
    }
    // Podman knows only that its proxy refused.
    let trouble = trouble.lock().take().filter(|_| cause.contains("Bad Gateway"));
    Err(match trouble.map(anyhow::Error::downcast::<Barred>) {
        Some(Ok(barred)) => refusal(barred),
        Some(Err(error)) => podman::pull_failure(format!("{error:#}")),
        None if cause.is_empty() => podman::pull_failure(format!("podman ended with {status}")),
        None => podman::pull_failure(cause),
    }
    .into())
}

fn refusal(barred: Barred) -> Failure {
    Failure::new(FailureKind::Denied, barred.to_string())
}

fn registry(image: &ImageRef) -> &str {
    image.repository().split('/').next().unwrap_or_default()
}

/// A namespace that lasts as long as the file, and a listener in it. A thread of its own enters it, and ends.
async fn own_network() -> Result<(File, TcpListener)> {
    let (runtime, (send, made)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
    let make = move || {
        let _within = runtime.enter();
        unshare(CloneFlags::CLONE_NEWNET)?;
        let listener = std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT))?;
        listener.set_nonblocking(true)?;
        anyhow::Ok((
            File::open("/proc/thread-self/ns/net")?,
            TcpListener::from_std(listener)?,
            rtnetlink::new_connection()?,
        ))
    };
    std::thread::Builder::new().spawn(move || drop(send.send(make())))?;
    let (network, listener, (connection, handle, _)) = made.await??;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    timeout(
        CONNECT_LIMIT,
        handle.link().set(LinkUnspec::new_with_index(LOOPBACK_INDEX).up().build()).execute(),
    )
    .await??;
    Ok((network, listener))
}

async fn serve(listener: TcpListener, egress: Egress, trouble: Arc<Mutex<Option<anyhow::Error>>>) {
    let (egress, mut connections) = (Arc::new(egress), JoinSet::new());
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(relay(stream, egress.clone(), trouble.clone()))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

/// One connection leads to one checked address, whatever else is later sent on it.
async fn relay(
    stream: TcpStream,
    egress: Arc<Egress>,
    trouble: Arc<Mutex<Option<anyhow::Error>>>,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut client, mut head) = (BufReader::new(stream), String::new());
    let mut limited = (&mut client).take(MAX_HEAD_BYTES);
    while !head.ends_with("\r\n\r\n") {
        ensure!(limited.read_line(&mut head).await? > 0, "the request is cut short");
    }
    let (method, url) =
        (head.split(' ').next().unwrap_or_default(), head.split(' ').nth(1).unwrap_or_default());
    let is_tunnel = method == "CONNECT";
    let mut server =
        match connect(&if is_tunnel { format!("https://{url}") } else { url.into() }, &egress).await {
            Ok(server) => server,
            Err(error) => {
                *trouble.lock() = Some(error);
                return Ok(client
                    .write_all(b"HTTP/1.1 502 Bad Gateway\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                    .await?);
            }
        };
    if is_tunnel {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        // Or Podman would send another server's request, and its login, down the same connection.
        server.write_all(head.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes()).await?;
    }
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

async fn connect(url: &str, egress: &Egress) -> Result<TcpStream> {
    let (host, port) = target(url)?;
    let found = timeout(CONNECT_LIMIT, lookup_host((host.as_str(), port)))
        .await
        .map_err(std::io::Error::from)
        .flatten();
    let addresses: Vec<SocketAddr> = found.with_context(|| format!("cannot resolve {host}"))?.collect();
    addresses.iter().try_for_each(|address| egress.check(address.ip()))?;
    let mut cause = String::from("it has no address");
    for address in addresses {
        match timeout(CONNECT_LIMIT, TcpStream::connect(address))
            .await
            .map_err(std::io::Error::from)
            .flatten()
        {
            Ok(server) => return Ok(server.set_nodelay(true).map(|()| server)?),
            Err(error) => cause = error.to_string(),
        }
    }
    bail!("cannot connect to {host}:{port}: {cause}")
}

fn target(url: &str) -> Result<(String, u16)> {
    let url = Url::parse(url)?;
    let host = url.host_str().context("it names no host")?.trim_matches(['[', ']']);
    Ok((host.into(), url.port_or_known_default().context("it names no port")?))
}
