//! What can be done to the traffic between nodes.

use std::{
    net::UdpSocket,
    time::{Duration, Instant},
};

use anyhow::Result;
use coolmesh_lab::{Impairment, Options, Run};

use super::await_reach;
use super::{lab, reaches};
use crate::scene::{PATIENCE, bare, eventually, in_lab};

#[test]
fn a_cut_parts_its_nodes_from_the_rest_until_it_heals() -> Result<()> {
    in_lab(&bare(3), |scene| {
        lab("cut", scene.dir())?.args(["host1", "host2"]).run()?;
        scene.off("host2")?;
        scene.boot("host2")?;
        await_reach(scene, "host1", "host2")?;
        assert!(!reaches(scene, "host2", "host3")? && !reaches(scene, "host3", "host1")?);
        lab("heal", scene.dir())?.run()?;
        await_reach(scene, "host2", "host3")?;
        Ok(())
    })
}

#[test]
fn a_link_delays_and_loses_packets_between_its_regions_only() -> Result<()> {
    in_lab(&Options { regions: vec!["eu".parse()?, "us".parse()?], ..bare(3) }, |scene| {
        let socket = |host: &str| -> Result<UdpSocket> {
            let address = scene.manifest()?.host(host)?.address;
            let socket = scene.in_network(host, || Ok(UdpSocket::bind((address, 0))?))?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Ok(socket)
        };
        lab("link", scene.dir())?.args(["eu", "us", "--delay", "150"]).run()?;
        let (eu, us, also_us) = (socket("host1")?, socket("host2")?, socket(&scene.add()?)?);
        for (from, to) in [(&eu, &us), (&us, &eu), (&eu, &also_us)] {
            let sent = Instant::now();
            from.send_to(b"late", to.local_addr()?)?;
            assert_eq!(to.recv_from(&mut [0; 8])?, (4, from.local_addr()?));
            assert!(sent.elapsed() >= Duration::from_millis(150));
        }

        let (one, other) = (&scene.manifest.hosts[0].region, &scene.manifest.hosts[1].region);
        scene.link(other, one, Impairment { delay_ms: 0, loss_percent: 50.0 })?;
        for _ in 0..200 {
            eu.send_to(b"", us.local_addr()?)?;
        }
        // A link keeps order, so the first of these to arrive comes after all of those.
        let (mut arrived, mut buffer) = (0, [0; 8]);
        us.set_nonblocking(true)?;
        eventually("the last packet", || {
            eu.send_to(b"end", us.local_addr()?)?;
            while us.recv(&mut buffer)? == 0 {
                arrived += 1;
            }
            Ok(())
        })?;
        assert!((50..=150).contains(&arrived), "{arrived} of 200 arrived");

        scene.link(one, other, Impairment { delay_ms: 0, loss_percent: 100.0 })?;
        assert!(!reaches(scene, "host1", "host2")?);
        await_reach(scene, "host1", "host3")?;
        Ok(())
    })
}
