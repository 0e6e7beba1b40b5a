//! Forgets the connections of a freed address. A tracked connection keeps its address translation, and
//! would lead a published port's traffic to the address's next holder.

use std::{
    collections::BTreeSet,
    io::{self, Read},
    net::Ipv4Addr,
    time::Duration,
};

use anyhow::Result;
use coolmesh_mesh::Mesh;
use nix::sys::socket::{AddressFamily, SockProtocol};
use rtnetlink::packet_core::{
    Emitable, NLA_ALIGNTO, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkHeader,
};
use socket2::Socket;

use super::netlink::{self, DATAGRAM_BYTES, NETFILTER_HEADER_BYTES, attribute};

// From linux/netfilter/nfnetlink_conntrack.h. A message's type has its subsystem in the high byte.
const CT_GET: u16 = 1 << 8 | 1;
const CT_DELETE: u16 = 1 << 8 | 2;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_ZONE: u16 = 18;
const CTA_TUPLE_IP: u16 = 1;
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V4_DST: u16 = 2;

const ANSWER_LIMIT: Duration = Duration::from_secs(10);

type Addresses = BTreeSet<Ipv4Addr>;

/// Follows this host's containers. Other hosts translate nothing for them, and judge each packet afresh.
pub async fn forget_freed(mesh: &Mesh) {
    let read = || mesh.view().read().containers_of(mesh.id()).map(|it| it.address).collect::<Addresses>();
    let (mut changed, mut held) = (mesh.view().changed(), read());
    while changed.changed().await.is_ok() {
        let now = read();
        let freed = &held - &now;
        held = now;
        if !freed.is_empty()
            && let Ok(Err(error)) = tokio::task::spawn_blocking(move || forget(&freed)).await
        {
            tracing::warn!("cannot flush a freed address's connections: {error:#}");
        }
    }
}

fn forget(freed: &Addresses) -> Result<()> {
    let socket = netlink::open(SockProtocol::NetlinkNetFilter)?;
    socket.set_read_timeout(Some(ANSWER_LIMIT))?;
    let mut stale = Vec::new();
    ask(&socket, CT_GET, NLM_F_DUMP, &[], |entry| stale.extend(key_if_of(freed, entry)))?;
    for key in stale {
        match ask(&socket, CT_DELETE, NLM_F_ACK, &key, |_| {}) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            deleted => deleted?,
        }
    }
    Ok(())
}

/// The attributes that name an entry, if either of its directions has one of these addresses.
fn key_if_of(addresses: &Addresses, entry: &[u8]) -> Option<Vec<u8>> {
    let has = |tuple, end| {
        let tuple = attribute(entry, tuple)?;
        let ends = attribute(tuple.value(), CTA_TUPLE_IP)?;
        let octets = <[u8; 4]>::try_from(attribute(ends.value(), end)?.value()).ok()?;
        addresses.contains(&octets.into()).then_some(())
    };
    let either_end = |tuple| has(tuple, CTA_IP_V4_SRC).or_else(|| has(tuple, CTA_IP_V4_DST));
    either_end(CTA_TUPLE_ORIG).or_else(|| either_end(CTA_TUPLE_REPLY))?;

    // A deletion that names no tuple would empty the whole table.
    let mut key = Vec::new();
    for part in [attribute(entry, CTA_TUPLE_ORIG)?].into_iter().chain(attribute(entry, CTA_ZONE)) {
        let len = usize::from(part.length());
        key.extend(&part.into_inner()[..len]);
        key.resize(key.len().next_multiple_of(NLA_ALIGNTO), 0);
    }
    Some(key)
}

/// Sends one request about IPv4, and hands `each` the attributes of every answer.
fn ask(
    mut socket: &Socket,
    kind: u16,
    flags: u16,
    attributes: &[u8],
    mut each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let payload = [&[AddressFamily::Inet as u8, 0, 0, 0], attributes].concat();
    let mut header = NetlinkHeader::default();
    let mut request = vec![0; header.buffer_len()];
    header.length = (request.len() + payload.len()) as u32;
    (header.message_type, header.flags) = (kind, NLM_F_REQUEST | flags);
    header.emit(&mut request);
    request.extend(payload);
    socket.send(&request)?;

    let mut buffer = [0; DATAGRAM_BYTES];
    loop {
        let len = socket.read(&mut buffer)?;
        for (kind, payload) in netlink::messages(&buffer[..len]) {
            if kind == NLMSG_DONE || kind == NLMSG_ERROR {
                let code = payload.first_chunk().copied().map_or(0, i32::from_ne_bytes);
                return if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(-code)) };
            }
            each(payload.get(NETFILTER_HEADER_BYTES..).unwrap_or_default());
        }
    }
}
