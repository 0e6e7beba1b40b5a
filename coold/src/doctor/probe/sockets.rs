//! Who listens on a port, from `/proc`. Trying to bind it could take it from a program that is starting.

use std::{
    collections::HashMap,
    fs,
    net::{IpAddr, SocketAddr},
};

use crate::doctor::judge::ports::{Listener, Owner};

pub fn listeners() -> Vec<Listener> {
    let tables = [("tcp", "tcp"), ("tcp6", "tcp"), ("udp", "udp"), ("udp6", "udp")]
        .map(|(table, protocol)| (protocol, super::read(format!("/proc/net/{table}"))));
    // After the tables, or a socket that is opened between the two would have no owner.
    let owners = owners();
    let mut listeners = Vec::new();
    for (protocol, text) in tables {
        for (address, inode) in text.lines().filter_map(|line| listening(protocol, line)) {
            let owner = owners.get(&format!("socket:[{inode}]")).copied().map(owner);
            listeners.push(Listener { protocol, address, owner });
        }
    }
    listeners
}

/// A row's address and inode, unless it is one of TCP's connections.
fn listening<'a>(protocol: &str, row: &'a str) -> Option<(SocketAddr, &'a str)> {
    const TCP_LISTEN: &str = "0A";
    let cells: Vec<_> = row.split_whitespace().collect();
    let (ip, port) =
        cells.get(1).filter(|_| protocol == "udp" || cells.get(3) == Some(&TCP_LISTEN))?.split_once(':')?;
    Some((SocketAddr::new(address(ip)?, u16::from_str_radix(port, 16).ok()?), cells.get(9)?))
}

/// The kernel prints an address as 32-bit words, each in the machine's byte order.
fn address(text: &str) -> Option<IpAddr> {
    let words = hex::decode(text).ok()?;
    let words = words.as_chunks().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes());
    let bytes: Vec<_> = words.collect();
    <[u8; 4]>::try_from(&*bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from))
        .ok()
}

/// A process for each open socket, by what its descriptor links to.
fn owners() -> HashMap<String, u32> {
    let entries = |path: String| fs::read_dir(path).into_iter().flatten().flatten();
    let pids = entries("/proc".into()).filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let sockets_of = |pid| {
        let targets = entries(format!("/proc/{pid}/fd")).filter_map(|fd| fs::read_link(fd.path()).ok());
        let targets = targets.filter_map(|target| target.into_os_string().into_string().ok());
        targets.filter(|target| target.starts_with("socket:")).map(move |socket| (socket, pid))
    };
    // The oldest process wins: a child holds its parent's sockets between fork and exec.
    pids.flat_map(sockets_of).collect::<Vec<_>>().into_iter().rev().collect()
}

fn owner(pid: u32) -> Owner {
    let arguments = super::read(format!("/proc/{pid}/cmdline")).split('\0').map(String::from).collect();
    // Not `comm`, which is `exe` for coold's helpers. An upgrade marks a running program's file as deleted.
    let file = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    Owner { pid, program: name.trim_end_matches(" (deleted)").into(), arguments }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn this_process_is_found_behind_its_own_sockets() {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.2:0").unwrap());
        let all = listeners();
        for wanted in [("tcp", tcp.local_addr().unwrap()), ("udp", udp.local_addr().unwrap())] {
            let found = all.iter().find(|it| (it.protocol, it.address) == wanted).unwrap();
            assert_eq!(found.owner.as_ref().unwrap().pid, std::process::id());
        }
    }

    #[test]
    fn a_connection_is_not_a_listener() {
        let row = |state| format!("0: {0}:0050 {0}:0000 {state} 0:0 0:0 0 0 0 4242 1", "0".repeat(32));
        assert_eq!(listening("tcp", &row("0A")), Some(("[::]:80".parse().unwrap(), "4242")));
        assert_eq!(listening("tcp", &row("01")), None);
    }
}
