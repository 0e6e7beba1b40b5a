//! A container that serves HTTP, and in whose network a test can open sockets of its own.

use std::{
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use coolmesh_lab::{Run, SYSTEM_PATH, WEB_IMAGE, http::Request};
use serde_json::{Value, json};

use super::lookup::{Transport, lookup};
use crate::{
    agent::Agent,
    scene::{PATIENCE, Scene, eventually},
};

pub struct Guest<'a> {
    scene: &'a Scene,
    pub host: String,
    pub name: &'static str,
    pub address: Ipv4Addr,
    pub gateway: Ipv4Addr,
}

impl<'a> Guest<'a> {
    pub fn start(scene: &'a Scene, host: &Agent, name: &'static str, namespace: &str) -> Result<Self> {
        Self::start_with(scene, host, name, namespace, &[])
    }

    pub fn start_with(
        scene: &'a Scene,
        host: &Agent,
        name: &'static str,
        namespace: &str,
        ports: &[Value],
    ) -> Result<Self> {
        host.ok(json!({"type": "containers.create", "name": name, "image": WEB_IMAGE, "ports": ports,
            "networks": [format!("coolify-{namespace}-mesh")], "restart_policy": "unless-stopped"}))?;
        host.ok(json!({"type": "containers.start", "id": name}))?;
        let inspected = host.ok(json!({"type": "containers.inspect", "id": name}))?;
        let address = |field: &str| -> Result<Ipv4Addr> {
            Ok(inspected["NetworkSettings"]["Networks"]["coolmesh"][field]
                .as_str()
                .context("no address")?
                .parse()?)
        };
        Ok(Self {
            scene,
            host: host.name.clone(),
            name,
            address: address("IPAddress")?,
            gateway: address("Gateway")?,
        })
    }

    pub fn delete(self) -> Result<()> {
        let delete = json!({"type": "containers.delete", "id": self.name, "force": true});
        self.scene.agent(&self.host)?.ok(delete).map(drop)
    }

    pub fn at(&self, port: u16) -> SocketAddr {
        (self.address, port).into()
    }

    pub fn inside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.scene.in_container(&self.host, self.name, work).with_context(|| format!("in {}", self.name))
    }

    /// Runs the machine's own tools in its network, as a container with `NET_ADMIN` and `NET_RAW` could.
    pub fn shell(&self, script: &str) -> Result<String> {
        self.inside(|| Command::new("sh").env("PATH", SYSTEM_PATH).args(["-ec", script]).run())
    }

    /// Waits until `other` answers it, and has seen its own address.
    pub fn await_reach(&self, other: &Guest) -> Result<()> {
        eventually(&format!("{} to reach {}", self.name, other.name), || {
            self.inside(|| expect_caller(other.at(80), self.address))
        })
    }

    /// Its attempt to connect must meet silence, rather than an answer or a refusal.
    pub fn expect_dropped(&self, to: SocketAddr) -> Result<()> {
        self.inside(|| match TcpStream::connect_timeout(&to, Duration::from_secs(1)) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(()),
            outcome => bail!("a connection to {to} was not dropped: {outcome:?}"),
        })
    }

    /// Its own end of a new connection to `other`, and `other`'s end.
    pub fn connect(&self, other: &Guest, port: u16) -> Result<[TcpStream; 2]> {
        let listener = other.inside(|| Ok(TcpListener::bind(other.at(port))?))?;
        let client = self.inside(|| Ok(TcpStream::connect_timeout(&other.at(port), PATIENCE)?))?;
        listener.set_nonblocking(true)?;
        let ends = [client, eventually("the connection", || Ok(listener.accept()?.0))?];
        for end in &ends {
            end.set_read_timeout(Some(PATIENCE))?;
            end.set_write_timeout(Some(PATIENCE))?;
        }
        Ok(ends)
    }

    pub fn bind_udp(&self, port: u16) -> Result<UdpSocket> {
        self.inside(|| bind_udp((Ipv4Addr::UNSPECIFIED, port).into()))
    }

    pub fn resolve(&self, name: &str) -> Result<Option<Ipv4Addr>> {
        self.inside(|| lookup(self.gateway, name, Transport::Udp))
    }
}

pub fn expect_caller(server: SocketAddr, caller: Ipv4Addr) -> Result<()> {
    let request = Request { patience: Duration::from_secs(3), ..Request::get("any.test", "/cgi-bin/info") };
    let info = request.send(server)?.checked()?.body;
    ensure!(info.contains(&format!("caller={caller}\n")), "{server} did not see {caller}: {info:?}");
    Ok(())
}

pub fn bind_udp(address: SocketAddr) -> Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_broadcast(true)?;
    Ok(socket)
}

pub fn next_datagram(socket: &UdpSocket) -> Result<String> {
    let mut buffer = [0; 1 << 16];
    let len = socket.recv(&mut buffer).context("no datagram came")?;
    Ok(String::from_utf8_lossy(&buffer[..len]).into_owned())
}
