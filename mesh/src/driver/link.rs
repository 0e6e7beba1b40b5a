//! One QUIC connection: datagrams, and a stream each way of frames that start with their length.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use coolmesh_schema::{names::HostId, pki::HostCertificate};
use quinn::{Connecting, Connection, ConnectionError, VarInt};
use rustls::pki_types::CertificateDer;
use tokio::{io::AsyncReadExt, sync::mpsc};

use super::channel;
use crate::{
    limits::MAX_FRAME_BYTES,
    protocol::{
        overlay::{Connected, LinkId},
        wire::Reason,
    },
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(4);
const QUEUED_FRAMES: usize = 4096;
/// A queue takes one more frame, of any size, while it holds less than this.
const QUEUED_BYTES: usize = 8 << 20;

pub enum Event {
    Connected(Connected, Link),
    DialFailed(SocketAddr),
    /// It turned out to be no link.
    Channel(Connection, HostId),
    Frame(LinkId, Vec<u8>),
    Datagram(LinkId, Bytes),
    Closed(LinkId, Option<Reason>),
}

/// The sending side. Dropping it ends the stream, which the peer answers by closing.
pub struct Link {
    connection: Connection,
    frames: mpsc::Sender<Bytes>,
    queued: Arc<AtomicUsize>,
}

impl Link {
    /// Whether there was room.
    pub fn send_frame(&self, frame: Bytes) -> bool {
        let bytes = frame.len();
        let queued =
            self.queued.load(Ordering::Relaxed) < QUEUED_BYTES && self.frames.try_send(frame).is_ok();
        if queued {
            self.queued.fetch_add(bytes, Ordering::Relaxed);
        }
        queued
    }

    pub fn send_datagram(&self, datagram: Bytes) -> bool {
        self.connection.send_datagram(datagram).is_ok()
    }

    pub fn close(&self, reason: Reason) {
        close(&self.connection, reason);
    }
}

/// Completes a handshake and serves the connection until it ends.
pub async fn run(
    link: LinkId,
    connecting: Connecting,
    dialled: Option<SocketAddr>,
    events: mpsc::Sender<Event>,
) {
    let Some((connection, host)) = handshake(connecting, dialled.is_some()).await else {
        if let Some(address) = dialled {
            let _ = events.send(Event::DialFailed(address)).await;
        }
        return;
    };
    if channel::is_channel(&connection) {
        return drop(events.send(Event::Channel(connection, host)).await);
    }
    let (frames, outgoing) = mpsc::channel(QUEUED_FRAMES);
    let queued = Arc::new(AtomicUsize::new(0));
    let made = Connected {
        link,
        host,
        remote: connection.remote_address(),
        dialled,
        round_trip: connection.min_rtt(),
    };
    let sender = Link { connection: connection.clone(), frames, queued: queued.clone() };
    if events.send(Event::Connected(made, sender)).await.is_err() {
        return;
    }

    let reading = async {
        let reason = read_frames(link, &connection, &events).await;
        let closed_by_peer = match connection.close_reason() {
            Some(ConnectionError::ConnectionClosed(close)) => {
                tracing::warn!(remote = %connection.remote_address(), "a peer refuses this host: {close}");
                None
            }
            Some(ConnectionError::ApplicationClosed(close)) => {
                Reason::from_code(close.error_code.into_inner())
            }
            _ => None,
        };
        close(&connection, reason.unwrap_or(Reason::Unneeded));
        let _ = events.send(Event::Closed(link, closed_by_peer)).await;
    };
    tokio::join!(
        write_frames(&connection, outgoing, &queued),
        reading,
        read_datagrams(link, &connection, &events)
    );
}

pub async fn handshake(connecting: Connecting, dialled: bool) -> Option<(Connection, HostId)> {
    let remote = connecting.remote_address();
    let connection = match tokio::time::timeout(HANDSHAKE_TIMEOUT, connecting).await.ok()? {
        Ok(connection) => connection,
        Err(ConnectionError::TransportError(error)) if dialled => {
            tracing::warn!(%remote, "a peer is refused: {error}");
            return None;
        }
        Err(error) => {
            tracing::debug!(%remote, "a mesh handshake failed: {error}");
            return None;
        }
    };
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    let certificate =
        HostCertificate::parse(chain.first()?).inspect_err(|_| close(&connection, Reason::NotAHost));
    Some((connection, certificate.ok()?.binding.id))
}

async fn write_frames(
    connection: &Connection,
    mut frames: mpsc::Receiver<Bytes>,
    queued: &AtomicUsize,
) -> Option<()> {
    let mut stream = connection.open_uni().await.ok()?;
    while let Some(frame) = frames.recv().await {
        let bytes = frame.len();
        let length = Bytes::copy_from_slice(&u32::try_from(bytes).ok()?.to_be_bytes());
        stream.write_all_chunks(&mut [length, frame]).await.ok()?;
        queued.fetch_sub(bytes, Ordering::Relaxed);
    }
    stream.finish().ok()
}

/// Ends with the stream, or with what was wrong with it.
async fn read_frames(link: LinkId, connection: &Connection, events: &mpsc::Sender<Event>) -> Option<Reason> {
    let mut stream = connection.accept_uni().await.ok()?;
    loop {
        let length = stream.read_u32().await.ok()? as usize;
        if length > MAX_FRAME_BYTES {
            tracing::warn!(remote = %connection.remote_address(), "refused a frame of {length} bytes; the limit is {MAX_FRAME_BYTES}");
            return Some(Reason::FrameTooLarge);
        }
        // Memory is taken as the bytes come, not on the sender's word.
        let mut frame = Vec::with_capacity(length.min(1 << 20));
        while frame.len() < length {
            frame.extend_from_slice(&stream.read_chunk(length - frame.len(), true).await.ok()??.bytes);
        }
        events.send(Event::Frame(link, frame)).await.ok()?;
    }
}

async fn read_datagrams(link: LinkId, connection: &Connection, events: &mpsc::Sender<Event>) -> Option<()> {
    loop {
        events.send(Event::Datagram(link, connection.read_datagram().await.ok()?)).await.ok()?;
    }
}

fn close(connection: &Connection, reason: Reason) {
    connection.close(VarInt::from_u32(reason as u32), reason.text().as_bytes());
}
