//! One DNS query that is never repeated, so that a lost one shows.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use coolmesh_schema::network::ZONE;

const PATIENCE: Duration = Duration::from_secs(10);
/// An id, recursion desired, and one question.
const HEADER: [u8; 12] = [0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
/// The root label, type A and class IN.
const END: [u8; 5] = [0, 0, 1, 0, 1];

#[derive(Clone, Copy)]
pub enum Transport {
    Udp,
    Tcp,
}

/// A name's one address, or `None` for NXDOMAIN. Without a final dot, it is under the cluster's zone.
pub fn lookup(server: Ipv4Addr, name: &str, transport: Transport) -> Result<Option<Ipv4Addr>> {
    let mut query = HEADER.to_vec();
    let full = name.strip_suffix('.').map_or_else(|| format!("{name}.{ZONE}"), str::to_owned);
    for label in full.split('.') {
        query.push(label.len().try_into()?);
        query.extend(label.as_bytes());
    }
    query.extend(END);
    let reply = exchange(server, &query, transport).with_context(|| format!("looking up {name}"))?;
    match reply[..] {
        [_, _, _, code, ..] if code & 15 == 3 => Ok(None),
        [_, _, _, _, _, _, 0, 1, .., a, b, c, d] => Ok(Some([a, b, c, d].into())),
        _ => bail!("{name} has not one address: {reply:?}"),
    }
}

fn exchange(server: Ipv4Addr, query: &[u8], transport: Transport) -> Result<Vec<u8>> {
    let mut reply = vec![0; 512];
    let len = match transport {
        Transport::Udp => {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.connect((server, 53))?;
            socket.send(query)?;
            socket.recv(&mut reply)?
        }
        Transport::Tcp => {
            let mut stream = TcpStream::connect_timeout(&(server, 53).into(), PATIENCE)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(&[&u16::try_from(query.len())?.to_be_bytes(), query].concat())?;
            let mut len = [0; 2];
            stream.read_exact(&mut len)?;
            stream.take(u16::from_be_bytes(len).into()).read(&mut reply)?
        }
    };
    reply.truncate(len);
    Ok(reply)
}
