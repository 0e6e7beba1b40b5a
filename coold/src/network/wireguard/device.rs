//! The WireGuard device: the kernel's where it has one, or else boringtun's, in a process of its own.

use std::{
    io::{BufRead, BufReader, Write},
    net::IpAddr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use boringtun::device::{DeviceConfig, DeviceHandle};
use wireguard_uapi::{WgSocket, set};

use super::peers::{Key, Peer};
use crate::{
    data_dir,
    network::{TUNNEL, links::Links},
    process::{self, Helper},
};

/// Keeps the way back through a NAT or a stateful firewall open.
const KEEPALIVE_SECONDS: u16 = 25;
const SOCKET_LIMIT: Duration = Duration::from_secs(10);

pub struct Device {
    userspace: Helper,
}

impl Device {
    pub fn new(folder: &Path) -> Self {
        Self { userspace: Helper::new(folder, "wireguard") }
    }

    pub async fn make(&self, links: &Links) -> Result<()> {
        self.stop().await?;
        if links.add_wireguard(TUNNEL).await? {
            return Ok(());
        }
        let mut command = process::own_helper("wireguard");
        let started = self.userspace.start_server(&mut command, &socket_path()).await;
        started.map(drop).context("the kernel has no WireGuard, and boringtun did not start")
    }

    pub async fn configure(&self, private_key: Key, port: u16) -> Result<()> {
        self.with(move |kind| kind.configure(&private_key, port)).await
    }

    pub async fn replace(&self, gone: Vec<Peer>, new: Vec<Peer>) -> Result<()> {
        self.with(move |kind| {
            // boringtun aborts when asked to change a peer, so even a new one is removed first.
            gone.iter().chain(&new).try_for_each(|peer| kind.remove(peer))?;
            new.iter().try_for_each(|peer| kind.add(peer))
        })
        .await
    }

    async fn with(&self, work: impl FnOnce(Kind) -> Result<()> + Send + 'static) -> Result<()> {
        let kind = if self.userspace.is_running() { Kind::Userspace } else { Kind::Kernel };
        tokio::task::spawn_blocking(move || work(kind)).await?
    }

    async fn stop(&self) -> Result<()> {
        self.userspace.stop().await?;
        data_dir::remove(&socket_path())
    }
}

pub async fn stop_userspace(folder: &Path) -> Result<()> {
    Device::new(folder).stop().await
}

/// Every call blocks.
#[derive(Clone, Copy)]
enum Kind {
    Kernel,
    Userspace,
}

impl Kind {
    fn configure(self, private_key: &Key, port: u16) -> Result<()> {
        match self {
            Self::Kernel => {
                kernel(set::Device::from_ifname(TUNNEL).private_key(private_key).listen_port(port))
            }
            Self::Userspace => {
                userspace(&format!("private_key={}\nlisten_port={port}\n", hex::encode(private_key)))
            }
        }
    }

    fn add(self, peer: &Peer) -> Result<()> {
        let Peer { public_key, endpoint, .. } = peer;
        match self {
            Self::Kernel => {
                let nets: Vec<_> =
                    peer.allowed().map(|net| (IpAddr::from(net.network()), net.prefix_len())).collect();
                let allowed =
                    nets.iter().map(|(ipaddr, len)| set::AllowedIp { ipaddr, cidr_mask: Some(*len) });
                let peer = set::Peer::from_public_key(public_key)
                    .endpoint(endpoint)
                    .persistent_keepalive_interval(KEEPALIVE_SECONDS)
                    .allowed_ips(allowed.collect());
                kernel(set::Device::from_ifname(TUNNEL).peers(vec![peer]))
            }
            Self::Userspace => {
                let allowed: String = peer.allowed().map(|net| format!("allowed_ip={net}\n")).collect();
                userspace(&format!(
                    "public_key={}\nendpoint={endpoint}\npersistent_keepalive_interval={KEEPALIVE_SECONDS}\n{allowed}",
                    hex::encode(public_key)
                ))
            }
        }
    }

    fn remove(self, Peer { public_key, .. }: &Peer) -> Result<()> {
        match self {
            Self::Kernel => {
                let peer = set::Peer::from_public_key(public_key).flags(vec![set::WgPeerF::RemoveMe]);
                kernel(set::Device::from_ifname(TUNNEL).peers(vec![peer]))
            }
            Self::Userspace => userspace(&format!("public_key={}\nremove=true\n", hex::encode(public_key))),
        }
    }
}

fn kernel(change: set::Device<'_>) -> Result<()> {
    Ok(WgSocket::connect()?.set_device(change)?)
}

/// WireGuard's cross-platform protocol. One peer at a time: boringtun carries settings over to the next.
fn userspace(lines: &str) -> Result<()> {
    let mut socket = UnixStream::connect(socket_path()).context("boringtun does not answer")?;
    socket.set_read_timeout(Some(SOCKET_LIMIT))?;
    socket.set_write_timeout(Some(SOCKET_LIMIT))?;
    socket.write_all(format!("set=1\n{lines}\n").as_bytes())?;
    let mut answer = String::new();
    BufReader::new(socket).read_line(&mut answer)?;
    let errno = answer.trim().strip_prefix("errno=").and_then(|number| number.parse().ok());
    let errno = errno.context("boringtun gave no answer")?;
    ensure!(errno == 0, std::io::Error::from_raw_os_error(errno));
    Ok(())
}

fn socket_path() -> PathBuf {
    format!("/var/run/wireguard/{TUNNEL}.sock").into()
}

/// The body of the process that is the device.
pub fn run_userspace() -> Result<()> {
    // Its socket sets keys, so only root may open it.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    // A panic leaves a device that forwards nothing; with the process gone, coold makes another.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    // A connected socket would stop a peer from roaming to a new address.
    let config = DeviceConfig { n_threads: 2, use_connected_socket: false, ..DeviceConfig::default() };
    DeviceHandle::new(TUNNEL, config).context("cannot make a tun device")?.wait();
    Ok(())
}
