//! Containers finding and reaching each other across hosts.

use anyhow::Result;

use crate::{
    scene::{cluster, eventually},
    user::addresses,
};

#[test]
fn a_service_name_gives_every_replica_and_each_answers() -> Result<()> {
    cluster(|scene| {
        let replicas = scene.deploy("hello")?;
        let all = addresses(&replicas)?;
        assert_eq!(all.len(), 3);
        for asker in &replicas {
            for name in ["web", "web.default.coolify.internal"] {
                assert_eq!(scene.resolve(asker, name)?, all, "{name} on {}", asker.host);
                assert_eq!(scene.fetch(asker, name)?.message, "hello");
            }
            for replica in &replicas {
                assert_eq!(scene.fetch(asker, replica.address()?)?.hostname, replica.hostname);
            }
            assert!(scene.resolve(asker, "nothing.default.coolify.internal")?.is_empty());
        }
        Ok(())
    })
}

#[test]
fn traffic_between_hosts_crosses_wireguard_and_keeps_its_source() -> Result<()> {
    cluster(|scene| {
        let replicas = scene.deploy("hello")?;
        let (near, far) = (&replicas[0], &replicas[1]);
        assert_eq!(scene.fetch(near, far.address()?)?.caller, near.address()?.to_string());

        // Many full packets, which a wrong MTU would stall.
        let digest =
            scene.exec(far, &["sh", "-c", "head -c 1000000 /dev/urandom | tee /www/big | md5sum"])?;
        let download = format!("timeout 30 wget -qO- http://{}/big | md5sum", far.address()?);
        assert_eq!(scene.exec(near, &["sh", "-c", &download])?.checked()?, digest.checked()?);

        // The router drops WireGuard's port, and nothing else.
        let block =
            "table ip test { chain block { type filter hook forward priority 0; udp dport 51820 drop; }; }";
        scene.run("net", &["nft", block])?;
        assert!(scene.is_dropped(near, far.address()?)?, "it goes some other way");
        scene.run("net", &["nft", "delete table ip test"])?;
        eventually("the tunnel to carry traffic again", || scene.fetch(near, far.address()?)).map(drop)
    })
}
