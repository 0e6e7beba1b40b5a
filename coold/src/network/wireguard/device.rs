//! One way to configure either kind of WireGuard device. Every call blocks.

use std::{
    io::{BufRead, BufReader, Write},
    net::{IpAddr, SocketAddr},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use boringtun::device::{DeviceConfig, DeviceHandle};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use wireguard_uapi::{WgSocket, set};

use crate::network::TUNNEL;

pub type Key = [u8; 32];

/// Keeps the way back through a NAT or a stateful firewall open.
const KEEPALIVE_SECONDS: u16 = 25;
const SOCKET_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub public_key: Key,
    pub endpoint: SocketAddr,
    pub subnet: Ipv4Net,
}

pub enum Device {
    Kernel,
    Userspace,
}

impl Device {
    pub fn configure(&self, private_key: &Key, port: u16) -> Result<()> {
        match self {
            Self::Kernel => {
                kernel(set::Device::from_ifname(TUNNEL).private_key(private_key).listen_port(port))
            }
            Self::Userspace => {
                userspace(&format!("private_key={}\nlisten_port={port}\n", hex::encode(private_key)))
            }
        }
    }

    pub fn add(&self, Peer { public_key, endpoint, subnet }: &Peer) -> Result<()> {
        match self {
            Self::Kernel => {
                let network = IpAddr::from(subnet.network());
                let peer = set::Peer::from_public_key(public_key)
                    .endpoint(endpoint)
                    .persistent_keepalive_interval(KEEPALIVE_SECONDS)
                    .allowed_ips(vec![set::AllowedIp {
                        ipaddr: &network,
                        cidr_mask: Some(subnet.prefix_len()),
                    }]);
                kernel(set::Device::from_ifname(TUNNEL).peers(vec![peer]))
            }
            Self::Userspace => userspace(&format!(
                "public_key={}\nendpoint={endpoint}\npersistent_keepalive_interval={KEEPALIVE_SECONDS}\nallowed_ip={subnet}\n",
                hex::encode(public_key)
            )),
        }
    }

    pub fn remove(&self, Peer { public_key, .. }: &Peer) -> Result<()> {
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

pub fn socket_path() -> PathBuf {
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
