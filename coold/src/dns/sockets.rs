//! The server's two sockets. They may outlive it: queries wait in them for the next.

use std::{io, net::SocketAddr};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// Room for the connections of a restart.
const BACKLOG: i32 = 512;

#[derive(Debug)]
pub struct Sockets {
    pub udp: Socket,
    pub tcp: Socket,
}

impl Sockets {
    /// The address need not be one of this host's yet.
    pub fn bind(address: SocketAddr) -> Result<Self> {
        Self::bind_both(address).with_context(|| format!("cannot listen for DNS on {address}"))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        address_of(&self.tcp)
    }

    fn bind_both(address: SocketAddr) -> io::Result<Self> {
        // With port 0, the port that TCP is given may be taken on UDP.
        let mut retries = if address.port() == 0 { 20 } else { 0 };
        loop {
            let tcp = bind(address, Type::STREAM)?;
            tcp.listen(BACKLOG)?;
            tcp.set_nonblocking(true)?;
            match bind(address_of(&tcp)?, Type::DGRAM) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && retries > 0 => retries -= 1,
                udp => return Ok(Self { udp: udp?, tcp }),
            }
        }
    }
}

fn address_of(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().ok_or_else(|| io::Error::other("it is not an IP socket"))
}

fn bind(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv4() { socket.set_freebind_v4(true) } else { socket.set_freebind_v6(true) }?;
    // On UDP this option would let a second server share the port unnoticed.
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
