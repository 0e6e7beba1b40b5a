//! Hosts that lose power, are cut off, and come back.

use anyhow::{Result, ensure};

use crate::{
    scene::{HOSTS, Scene, cluster, eventually},
    user::hosts_of,
};

#[test]
fn with_no_control_plane_a_dead_host_leaves_dns_and_the_app_goes_on() -> Result<()> {
    cluster(|scene| {
        let replicas = scene.deploy("hello")?;
        scene.await_names(&replicas, &replicas)?;
        scene.stop_control()?;
        scene.expect_served(&HOSTS, &replicas, "hello")?;

        scene.off("host3")?;
        let survivors = &replicas[..2];
        scene.await_names(survivors, survivors)?;
        scene.expect_served(&HOSTS[..2], survivors, "hello")?;
        for asker in survivors {
            assert_eq!(scene.fetch(asker, "web")?.message, "hello");
        }
        Ok(())
    })
}

#[test]
fn with_no_control_plane_a_host_that_boots_brings_its_replica_back() -> Result<()> {
    cluster(|scene| {
        let replicas = scene.deploy("hello")?;
        scene.off("control1")?;
        scene.off("host2")?;
        let survivors = [replicas[0].clone(), replicas[2].clone()];
        scene.await_names(&survivors, &survivors)?;

        scene.boot("host2")?;
        scene.await_names(&replicas, &replicas)?;
        assert_eq!(scene.containers()?, replicas);
        eventually("the tunnel to host2", || scene.fetch(&replicas[0], replicas[1].address()?))?;
        eventually("the tunnel from host2", || scene.fetch(&replicas[1], replicas[2].address()?))?;
        eventually("the ingress of host2", || scene.visit("host2"))?;
        scene.expect_served(&HOSTS, &replicas, "hello")?;

        // The control node has kept its disk too, and its hosts find it again.
        scene.boot("control1")?;
        await_usable(scene, 3)?;
        let new = scene.deploy("again")?;
        scene.expect_served(&HOSTS, &new, "again")
    })
}

#[test]
fn each_side_of_a_cut_serves_by_itself_and_they_agree_once_it_heals() -> Result<()> {
    cluster(|scene| {
        scene.forbear_healing()?;
        let replicas = scene.deploy("hello")?;
        scene.cut(&["host3"])?;
        for side in [&replicas[..2], &replicas[2..]] {
            scene.await_names(side, side)?;
            scene.expect_served(&hosts_of(side), side, "hello")?;
        }

        scene.heal()?;
        scene.await_names(&replicas, &replicas)?;
        eventually("the tunnel to host3", || scene.fetch(&replicas[0], replicas[2].address()?))?;
        await_usable(scene, 3)?;
        assert_eq!(scene.containers()?, replicas);
        Ok(())
    })
}

#[test]
fn a_host_that_joins_later_serves_the_app_from_the_others() -> Result<()> {
    cluster(|scene| {
        let replicas = scene.deploy("hello")?;
        assert_eq!(scene.add()?, "host4");
        eventually("the new ingress", || scene.visit("host4"))?;
        scene.expect_served(&["host4"], &replicas, "hello")?;
        assert_eq!(scene.containers()?, replicas);
        await_usable(scene, 4)
    })
}

fn await_usable(scene: &Scene, count: usize) -> Result<()> {
    eventually(&format!("{count} usable servers"), || {
        let servers = scene.json(&["servers"])?;
        let usable =
            servers.as_array().into_iter().flatten().filter(|one| one["settings"]["is_usable"] == true);
        ensure!(usable.count() == count, "{servers:#}");
        Ok(())
    })
}

#[test]
fn a_removed_server_is_evicted_everywhere_and_stays_out() -> Result<()> {
    cluster(|scene| {
        let removed = scene.manifest.host("host3")?.id()?.as_str();
        let is_forgotten = |host: &str| {
            let members = scene.run(host, &["coold", "members"])?;
            let rows = scene.run(
                host,
                &["coold", "sql", "SELECT host_id FROM hosts UNION SELECT host_id FROM containers"],
            )?;
            ensure!(!members.contains(removed) && !rows.contains(removed), "{host} has:\n{members}{rows}");
            Ok(())
        };
        scene.off("host2")?;
        scene.json(&["servers", "remove", "host3"])?;
        eventually("host1 to forget it", || is_forgotten("host1"))?;

        // host2 was away, and has only its peer to learn from.
        scene.stop_control()?;
        scene.boot("host2")?;
        eventually("host2 to forget it", || is_forgotten("host2"))?;
        eventually("both peers to turn host3 away", || {
            let members = scene.run("host3", &["coold", "members"])?;
            ensure!(members.matches(" down ").count() == 2, "{members}");
            Ok(())
        })?;
        assert!(scene.log_tails(usize::MAX).contains("this host has been evicted"));
        HOSTS[..2].iter().try_for_each(|host| is_forgotten(host))
    })
}
