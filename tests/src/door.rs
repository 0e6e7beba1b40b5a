//! Loopback ports that lead into the lab.
//!
//! The listener is made on the machine and handed to a process on the node's router, so the port stays
//! the same while the node is off, and still leads to one that is cut off or behind NAT.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};

use crate::node::Node;

const MAX_CONNECTIONS: usize = 4096;
const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// Gives a new loopback address whose connections are passed on to `target`.
pub fn open(router: Node, name: &str, target: SocketAddr) -> Result<SocketAddr> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let words = ["lab", "door", &target.to_string()];
    router.start_daemon(&format!("door-{name}"), words, OwnedFd::from(listener).into())?;
    Ok(address)
}

/// Serves the listener that is this process's standard input.
pub fn serve(target: SocketAddr) -> Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let listener = std::net::TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let place = places.clone().acquire_owned().await?;
            match listener.accept().await {
                Ok((caller, _)) => drop(tokio::spawn(async move {
                    // The caller learns of a failure as it would from the node: its connection closes.
                    let _ = pass(caller, target).await;
                    drop(place);
                })),
                Err(error) => {
                    eprintln!("cannot accept a connection for {target}: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    })
}

async fn pass(mut caller: TcpStream, target: SocketAddr) -> io::Result<()> {
    let mut callee = tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(target)).await??;
    caller.set_nodelay(true)?;
    callee.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut caller, &mut callee).await.map(drop)
}
