//! DNS over UDP, on a thread of its own: a busy async runtime cannot hold up an answer, and a
//! burst of queries costs two system calls.

use std::{
    array,
    io::{self, IoSlice, IoSliceMut},
    net::SocketAddr,
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::socket::{MsgFlags, MultiHeaders, SockaddrIn, SockaddrIn6, SockaddrLike, recvmmsg, sendmmsg},
};
use socket2::Socket;
use tokio::runtime::Handle;

use super::{
    responder::{Forward, Outcome, Responder, Transport},
    wire::MAX_UDP_BYTES,
};

const BATCH: usize = 32;
/// Holds a burst while the view is locked for a write. The kernel caps it at `net.core.rmem_max`.
const RECEIVE_BUFFER_BYTES: usize = 1 << 20;
/// How often an idle thread looks whether it should stop. Shutting the socket down would wake it at
/// once, but would also end the socket for the other process that holds it.
const IDLE_LOOK: Duration = Duration::from_millis(500);

/// When dropped, answers what it has already read and stops.
pub struct UdpServer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    socket: Socket,
    stopping: AtomicBool,
    responder: Arc<Responder>,
    runtime: Handle,
}

impl UdpServer {
    pub fn start(socket: Socket, responder: Arc<Responder>) -> io::Result<Self> {
        socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
        socket.set_read_timeout(Some(IDLE_LOOK))?;
        let run = if socket.local_addr()?.is_ipv4() { serve::<SockaddrIn> } else { serve::<SockaddrIn6> };
        let shared =
            Arc::new(Shared { socket, stopping: false.into(), responder, runtime: Handle::current() });
        let theirs = shared.clone();
        let thread = thread::Builder::new().name("dns".into()).spawn(move || run(&theirs))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn stop(&self) {
        // An empty datagram wakes it sooner, unless the address is on no link or another reader gets it.
        if !self.shared.stopping.swap(true, Ordering::Release)
            && let Ok(own) = self.shared.socket.local_addr()
        {
            let _ = self.shared.socket.send_to_with_flags(&[], &own, MsgFlags::MSG_DONTWAIT.bits());
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for UdpServer {
    fn drop(&mut self) {
        self.stop();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the DNS thread had panicked");
        }
    }
}

fn serve<A: SockaddrLike + Copy + Into<SocketAddr>>(shared: &Arc<Shared>) {
    let fd = shared.socket.as_raw_fd();
    let mut receiving = MultiHeaders::<A>::preallocate(BATCH, None);
    let mut sending = MultiHeaders::<A>::preallocate(BATCH, None);
    let mut packets = vec![[0; MAX_UDP_BYTES as usize]; BATCH];
    let mut replies: [Vec<u8>; BATCH] = array::from_fn(|_| Vec::new());
    let mut arrivals = Vec::with_capacity(BATCH);
    let mut askers = Vec::with_capacity(BATCH);
    let mut scratch = Vec::new();

    while !shared.stopping.load(Ordering::Acquire) {
        arrivals.clear();
        let mut buffers = packets.iter_mut();
        let mut slices: [_; BATCH] =
            array::from_fn(|_| [IoSliceMut::new(buffers.next().expect("there is a buffer for each slot"))]);
        let received = recvmmsg(fd, &mut receiving, &mut slices, MsgFlags::MSG_WAITFORONE, None)
            .map(|messages| arrivals.extend(messages.map(|message| (message.bytes, message.address))));
        if let Err(error) = received
            && !matches!(error, Errno::EINTR | Errno::EAGAIN)
        {
            tracing::warn!("cannot receive DNS queries: {error}");
            thread::sleep(Duration::from_millis(100));
        }

        askers.clear();
        for (&(len, asker), packet) in arrivals.iter().zip(&packets) {
            let Some(source) = asker.map(A::into) else { continue };
            let out = &mut replies[askers.len()];
            match shared.responder.respond(&packet[..len], source.ip(), Transport::Udp, &mut scratch, out) {
                Outcome::Ready => askers.push(asker),
                Outcome::Silence => {}
                Outcome::Forward(forward) => finish_later(shared, forward, source),
            }
        }

        let slices: [_; BATCH] = array::from_fn(|index| [IoSlice::new(&replies[index])]);
        let mut done = 0;
        while done < askers.len() {
            let sent =
                sendmmsg(fd, &mut sending, &slices[done..], &askers[done..], [], MsgFlags::MSG_DONTWAIT);
            // A reply that cannot be sent is lost like any datagram, and must not take the rest with it.
            done += sent.map_or(1, |sent| sent.count().max(1));
        }
    }
}

fn finish_later(shared: &Arc<Shared>, forward: Box<Forward>, asker: SocketAddr) {
    let server = Arc::downgrade(shared);
    shared.runtime.spawn(async move {
        let reply = forward.finish().await;
        if let Some(server) = server.upgrade()
            && let Err(error) =
                server.socket.send_to_with_flags(&reply, &asker.into(), MsgFlags::MSG_DONTWAIT.bits())
        {
            tracing::debug!("cannot send a DNS reply to {asker}: {error}");
        }
    });
}
