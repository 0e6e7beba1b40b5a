use std::thread;

use anyhow::Result;
use coolmesh_lab::{NET, Signal};

use super::{Site, guest::bind_udp};

pub fn name_the_mtu_and_the_resolver(site: &Site) -> Result<()> {
    let Site { scene, far, .. } = site;
    let resolver = scene.in_network(NET, || bind_udp("198.51.100.1:0".parse()?))?;
    scene.configure("host2", &format!("mtu = 1400\ndns_upstream = ['{}']", resolver.local_addr()?))?;
    scene.restart_coold("host2", Signal::SIGTERM)?;

    let tunnel = scene.run("host2", &["ip", "link", "show", "coolmesh-wg"])?;
    assert!(tunnel.contains(" mtu 1320 "), "{tunnel}");
    let deny = || -> Result<usize> {
        let mut message = [0; 512];
        let (len, asker) = resolver.recv_from(&mut message)?;
        // A response, with NXDOMAIN.
        (message[2], message[3]) = (message[2] | 0x80, 3);
        Ok(resolver.send_to(&message[..len], asker)?)
    };
    thread::scope(|scope| {
        scope.spawn(deny);
        assert_eq!(far.resolve("outside.test.")?, None);
        Ok(())
    })
}
