//! Makes sure that a container's ports are free before it starts, and again after a start that failed.

use std::{io, net::SocketAddr, time::Duration};

use coolmesh_schema::{
    failure::{Failure, FailureKind},
    primitives::{PortMapping, PortProtocol},
};
use socket2::{Domain, Socket, Type};

use crate::{network::routes::uplink, podman::Podman, wait};

/// A container's monitor holds its ports for a moment after it has stopped.
const RELEASE_LIMIT: Duration = Duration::from_secs(3);
const RECLAIM_LIMIT: Duration = Duration::from_secs(20);

/// coold's DNS has port 53 of the gateway, so there "every address" means that of the widest route.
pub fn beside_own_dns(port: &PortMapping) -> PortMapping {
    let outward = || uplink(None).1?.to_string().parse().ok();
    let clashes = port.host_port.get() == 53 && port.host_ip.address().is_unspecified();
    PortMapping { host_ip: clashes.then(outward).flatten().unwrap_or(port.host_ip.clone()), ..port.clone() }
}

/// Podman 4.3 diverts a port's traffic before it finds out that something else has the port.
pub async fn await_free(ports: &[PortMapping]) -> Result<(), Failure> {
    let is_settled = || check(ports).err().is_none_or(|failure| failure.kind != FailureKind::Conflict);
    wait::until(RELEASE_LIMIT, async || is_settled()).await;
    check(ports)
}

/// When the runtime fails, Podman's service keeps the ports that it bound until Go next collects
/// garbage, which takes minutes if it is idle. So it is given work until then.
pub async fn reclaim(podman: &Podman, ports: &[PortMapping]) {
    let is_over = async || check(ports).is_ok() || podman.all_containers().await.is_err();
    if !wait::until(RECLAIM_LIMIT, is_over).await {
        tracing::warn!("a port of a container that did not start is still held");
    }
}

fn check(ports: &[PortMapping]) -> Result<(), Failure> {
    ports.iter().try_for_each(|port| {
        let address = SocketAddr::from((port.host_ip.address(), port.host_port.get()));
        try_bind(address, port.protocol).map_err(|error| {
            let protocol = if port.protocol == PortProtocol::Tcp { "TCP" } else { "UDP" };
            let (kind, cause) = match error.kind() {
                io::ErrorKind::AddrInUse => (FailureKind::Conflict, "it is in use".into()),
                io::ErrorKind::AddrNotAvailable => {
                    (FailureKind::Invalid, "this host has no such address".into())
                }
                _ => (FailureKind::Failed, error.to_string()),
            };
            Failure::new(kind, format!("cannot publish {protocol} port {address}: {cause}"))
        })
    })
}

fn try_bind(address: SocketAddr, protocol: PortProtocol) -> io::Result<()> {
    let is_tcp = protocol == PortProtocol::Tcp;
    let socket = Socket::new(Domain::IPV4, if is_tcp { Type::STREAM } else { Type::DGRAM }, None)?;
    // As Podman does, so that closed connections do not count. It never listens, so it takes none.
    socket.set_reuse_address(is_tcp)?;
    socket.bind(&address.into())
}
