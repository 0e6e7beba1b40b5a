//! A host behind NAT can call out, and nothing can call in.

use std::{
    io::{ErrorKind, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Options, Run};

use super::await_reach;
use super::{lab, pings, reaches};
use crate::scene::{PATIENCE, Scene, bare, eventually, in_lab};

const PORT: u16 = 7000;

#[test]
fn hosts_behind_nat_reach_a_public_one_and_not_each_other() -> Result<()> {
    in_lab(&Options { nat: 1, mtu: Some(1400), ..bare(2) }, |scene| {
        assert_eq!(lab("add", scene.dir())?.arg("--nat").run()?, "host3\n");
        only_replies_come_in(scene)?;
        no_packet_is_larger_than_the_mtu(scene)?;

        scene.cut(&["host2"])?;
        assert!(!reaches(scene, "host2", "host1")?);
        await_reach(scene, "host3", "host1")?;
        scene.heal()?;
        scene.off("host2")?;
        scene.boot("host2")?;
        await_reach(scene, "host2", "host1")?;
        its_door_leads_in(scene)
    })
}

fn only_replies_come_in(scene: &Scene) -> Result<()> {
    let manifest = scene.manifest()?;
    let socket = |host| -> Result<UdpSocket> {
        let socket = scene.in_network(host, || Ok(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT))?))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(socket)
    };
    let public = socket("host1")?;
    let mut hidden = Vec::new();
    for host in &manifest.hosts[1..] {
        let own = socket(&host.name)?;
        own.send_to(b"out", (manifest.hosts[0].address, PORT))?;
        let (_, seen) = public.recv_from(&mut [0; 8])?;
        assert_eq!(Some(seen.ip()), host.public_address.map(Into::into));
        public.send_to(b"back", seen)?;
        assert_eq!(own.recv(&mut [0; 8])?, 4);
        assert!(!pings(scene, "host1", host.address)?);
        hidden.push((own, seen));
    }

    // Each sends to where the public host saw the other, as hole punching would.
    for (from, to) in [(0, 1), (1, 0), (0, 1)] {
        let ((own, _), (_, seen)) = (&hidden[from], &hidden[to]);
        own.send_to(b"punch", seen)?;
        own.send_to(b"punch", SocketAddr::new(seen.ip(), PORT))?;
    }
    for (own, _) in &hidden {
        own.set_read_timeout(Some(Duration::from_millis(300)))?;
        assert_eq!(own.recv(&mut [0; 8]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    }
    Ok(())
}

fn no_packet_is_larger_than_the_mtu(scene: &Scene) -> Result<()> {
    for node in ["net", "host1", "nat2", "host2"] {
        let links = scene.shell(node, "ip -oneline link show type veth")?;
        ensure!(
            !links.is_empty() && links.lines().all(|link| link.contains(" mtu 1400 ")),
            "{node}: {links}"
        );
    }
    Ok(())
}

fn its_door_leads_in(scene: &Scene) -> Result<()> {
    let listener = scene.in_network("host2", || Ok(TcpListener::bind((Ipv4Addr::UNSPECIFIED, 80))?))?;
    listener.set_nonblocking(true)?;
    let mut caller = TcpStream::connect(scene.manifest.host("host2")?.ingress.context("it has no door")?)?;
    caller.write_all(b"knock")?;
    eventually("the call", || Ok(listener.accept()?)).map(drop)
}
