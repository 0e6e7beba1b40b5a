use std::{io::ErrorKind, net::Ipv4Addr, time::Duration};

use coolmesh_schema::network::KNOCK_PORT;
use tokio::{net::TcpStream, time::timeout};

/// Time for a lost packet to be sent again.
const LIMIT: Duration = Duration::from_secs(2);

/// Whether a host's tunnel and firewall are up. They answer with a reset, and need no agent for it.
pub async fn knock(gateway: Ipv4Addr) -> bool {
    let attempt = timeout(LIMIT, TcpStream::connect((gateway, KNOCK_PORT))).await;
    matches!(attempt, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}
