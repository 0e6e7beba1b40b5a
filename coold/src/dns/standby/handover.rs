//! Passes the server's sockets to another process.

use std::{
    io::{IoSlice, IoSliceMut},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::net::UnixStream,
    },
};

use anyhow::{Context, Result};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use socket2::Socket;

use super::ANSWER_LIMIT;
use crate::dns::Sockets;

pub fn send(to: &UnixStream, Sockets { udp, tcp }: &Sockets) -> Result<()> {
    let both = [udp.as_raw_fd(), tcp.as_raw_fd()];
    let rights = [ControlMessage::ScmRights(&both)];
    let sent = sendmsg::<()>(to.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None);
    sent.map(drop).context("cannot hand over the DNS sockets")
}

/// Blocks until they come.
pub fn receive(from: &UnixStream) -> Result<Sockets> {
    from.set_read_timeout(Some(ANSWER_LIMIT))?;
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 2]));
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(from.as_raw_fd(), &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let descriptors = message.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(descriptors) => descriptors,
        _ => Vec::new(),
    });
    #[allow(unsafe_code, reason = "nix gives received descriptors as numbers")]
    // SAFETY: the kernel has just opened each for this message, and nothing else knows of it.
    let sockets: Vec<_> = descriptors.map(|descriptor| unsafe { Socket::from_raw_fd(descriptor) }).collect();
    let [udp, tcp] = <[Socket; 2]>::try_from(sockets).ok().context("no DNS sockets were handed over")?;
    from.set_read_timeout(None)?;
    Ok(Sockets { udp, tcp })
}
