//! Netlink where rtnetlink does not reach: the kernel's notices, and netfilter's messages.

use std::{
    io::{self, ErrorKind, Read},
    iter,
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use futures_util::{Stream, stream};
use nix::sys::socket::{self as sys, AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, sockopt};
use rtnetlink::packet_core::{NLA_ALIGNTO, NetlinkBuffer, NlaBuffer, NlasIterator};
use socket2::Socket;
use tokio::io::unix::AsyncFd;

/// The most that the kernel puts in one datagram.
pub const DATAGRAM_BYTES: usize = 32 << 10;
/// `struct nfgenmsg`, with which every netfilter message starts. Its first byte is the family.
pub const NETFILTER_HEADER_BYTES: usize = 4;
const RTNLGRP_LINK: u32 = 1;
const NFNLGRP_NFTABLES: u32 = 7;
/// Room for the notices of a large transaction. It is used only while they wait.
const QUEUE_BYTES: usize = 4 << 20;

pub fn open(protocol: SockProtocol) -> Result<Socket> {
    let socket = sys::socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol);
    Ok(socket.context("cannot open a netlink socket")?.into())
}

/// The type and payload of each message in a datagram.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(datagram).ok()?;
        datagram =
            datagram.get((message.length() as usize).next_multiple_of(NLA_ALIGNTO)..).unwrap_or_default();
        Some((message.message_type(), message.payload()))
    })
}

/// The attribute of this type, with its header.
pub fn attribute(attributes: &[u8], kind: u16) -> Option<NlaBuffer<&[u8]>> {
    NlasIterator::new(attributes).map_while(Result::ok).find(|found| found.kind() == kind)
}

/// What the kernel says of changes, whoever makes them. A notice is queued before its change returns.
pub struct Notices(AsyncFd<Socket>);

/// More notices came than the queue holds.
pub struct Overflow;

impl Notices {
    pub fn of_links() -> Result<Self> {
        Self::subscribe(SockProtocol::NetlinkRoute, RTNLGRP_LINK)
    }

    pub fn of_nftables() -> Result<Self> {
        Self::subscribe(SockProtocol::NetlinkNetFilter, NFNLGRP_NFTABLES)
    }

    fn subscribe(protocol: SockProtocol, group: u32) -> Result<Self> {
        let socket = open(protocol)?;
        socket.set_nonblocking(true)?;
        // Only the machine's own root may pass the system's limit, and a container's root is not that.
        if sys::setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES).is_err() {
            socket.set_recv_buffer_size(QUEUE_BYTES)?;
        }
        let groups = NetlinkAddr::new(0, 1 << (group - 1));
        sys::bind(socket.as_raw_fd(), &groups).context("cannot listen to the kernel's notices")?;
        #[allow(unsafe_code, reason = "tokio has no safe way to watch a netlink socket")]
        // SAFETY: the socket owns its descriptor, and is only ever borrowed from here on.
        let watched = unsafe { AsyncFd::register(socket) };
        Ok(Self(watched.map_err(io::Error::from)?))
    }

    /// Has an item whenever more may have come.
    pub fn arrivals(&self) -> impl Stream<Item = ()> {
        stream::unfold(&self.0, |socket| async move {
            socket.readable().await.ok()?.clear_ready();
            Some(((), socket))
        })
    }

    /// Takes all that wait.
    pub fn drain(&self, mut each: impl FnMut(u16, &[u8])) -> Result<(), Overflow> {
        let (mut buffer, mut outcome) = ([0; DATAGRAM_BYTES], Ok(()));
        loop {
            match self.0.get_ref().read(&mut buffer) {
                Ok(len) => messages(&buffer[..len]).for_each(|(kind, payload)| each(kind, payload)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return outcome,
                Err(error) if is_overflow(&error) => outcome = Err(Overflow),
                Err(_) => return Err(Overflow),
            }
        }
    }

    /// Takes all that wait, and says whether there were any.
    pub fn discard(&self) -> bool {
        let mut any = false;
        self.drain(|_, _| any = true).is_err() || any
    }
}

fn is_overflow(error: &io::Error) -> bool {
    error.raw_os_error() == Some(nix::Error::ENOBUFS as i32)
}
