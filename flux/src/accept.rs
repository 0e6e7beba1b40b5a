//! The loop behind each listening socket.

use std::{io, time::Duration};

use tokio::{task::JoinSet, time::sleep};
use tokio_stream::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;

/// Every host dials at once when Flux restarts, and each of Laravel's calls is a connection.
pub const BACKLOG: u32 = 4096;
/// The pause after a failed accept, which is usually for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// Accepts until `stop`, then waits for the connections to end. Dropping the future cuts them.
pub async fn serve<Io, Conversation>(
    mut incoming: impl Stream<Item = io::Result<Io>> + Unpin,
    stop: &CancellationToken,
    converse: impl Fn(Io) -> Conversation,
) where
    Conversation: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            Some(accepted) = incoming.next() => match accepted {
                Ok(io) => drop(connections.spawn(converse(io))),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(PAUSE).await;
                }
            },
        }
    }
    drop(incoming);
    while connections.join_next().await.is_some() {}
}
