//! What would stop `up`, found before it changes anything. Each problem says how to mend it.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    path::Path,
};

use super::programs::{is_podman_helper, on_path, sibling};

pub fn missing_programs() -> Vec<String> {
    let has = |name| on_path(name).is_some();
    let packages = [
        ("podman", has("podman")),
        ("netavark", is_podman_helper("netavark")),
        ("catatonit", is_podman_helper("catatonit")),
        ("runc", has("crun") || has("runc")),
        ("nftables", has("nft")),
        ("iptables", has("iptables")),
    ];
    let missing: Vec<_> =
        packages.into_iter().filter(|(_, found)| !found).map(|(package, _)| package).collect();
    let packages = (!missing.is_empty()).then(|| {
        format!("{} must be installed; on Debian: apt-get install {}", missing.join(", "), missing.join(" "))
    });
    let own = ["flux", "coold"].into_iter().filter_map(|name| Some(sibling(name).err()?.to_string()));
    own.chain(packages).collect()
}

/// Links and containers have fixed names, so a machine has room for one coold, whatever its ports.
pub fn other_coold() -> Option<String> {
    nix::net::if_::if_nametoindex("coolmesh0").is_ok().then(|| {
        "another coold has made the link coolmesh0: run `coolmesh down` or `coold leave` with its --data-dir".into()
    })
}

pub fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_ok()
}

/// `flag` moves the listener, where that is still possible.
pub fn tcp(address: SocketAddr, user: &str, flag: Option<&str>) -> Option<String> {
    TcpListener::bind(address).err().map(|error| port_problem(&error, "TCP", address, user, flag))
}

pub fn udp(port: u16, user: &str, flag: Option<&str>) -> Option<String> {
    let address = (Ipv4Addr::UNSPECIFIED, port).into();
    UdpSocket::bind(address).err().map(|error| port_problem(&error, "UDP", address, user, flag))
}

pub async fn socket(path: &Path, flag: Option<&str>) -> Option<String> {
    is_live(path)
        .await
        .then(|| format!("another Flux is listening on {}: stop it{}", path.display(), or(flag)))
}

pub async fn is_live(socket: &Path) -> bool {
    let connected = tokio::net::UnixStream::connect(socket).await;
    connected.map_or_else(|error| error.kind() == ErrorKind::WouldBlock, |_| true)
}

fn port_problem(error: &io::Error, protocol: &str, at: SocketAddr, user: &str, flag: Option<&str>) -> String {
    if error.kind() != ErrorKind::AddrInUse {
        return format!("{user} cannot listen on {at}: {error}{}", or(flag).replace(", or", ";"));
    }
    let (port, letter) = (at.port(), protocol[..1].to_lowercase());
    format!(
        "{protocol} port {port}, for {user}, is taken: stop what `ss -{letter}lpn sport = :{port}` shows{}",
        or(flag)
    )
}

fn or(flag: Option<&str>) -> String {
    flag.map(|flag| format!(", or choose another with {flag}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_port_is_named_with_both_ways_to_mend_it() {
        let holder = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, port) = (holder.local_addr().unwrap(), holder.local_addr().unwrap().port());
        assert_eq!(
            tcp(address, "the API", Some("--listen")).unwrap(),
            format!(
                "TCP port {port}, for the API, is taken: stop what `ss -tlpn sport = :{port}` shows, \
                 or choose another with --listen"
            )
        );
    }
}
