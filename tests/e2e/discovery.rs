//! Containers finding and reaching each other across hosts.

use anyhow::Result;
use coolmesh_lab::{Options, Run};

use crate::{
    scene::{cluster, eventually, in_lab},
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

/// Prints the first address that the C library finds for a name, of any family.
const RESOLVER: &str = r"
#include <netdb.h>
#include <stdio.h>
int main(int count, char **words) {
    struct addrinfo *found;
    char text[64];
    if (count != 2 || getaddrinfo(words[1], NULL, NULL, &found)) return 1;
    if (getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST)) return 1;
    return puts(text) < 0;
}";

#[test]
fn short_names_resolve_with_glibc_and_with_musl() -> Result<()> {
    in_lab(&Options { hosts: 1, ..Options::default() }, |scene| {
        let replica = &scene.deploy("hello")?[0];
        let mut compiler = scene.on("host1", "musl-gcc")?;
        compiler
            .args(["-static", "-Wall", "-Wextra", "-Werror", "-o", "/var/tmp/resolve", "-xc", "-"])
            .feed(RESOLVER)?;
        scene.run("host1", &["podman", "cp", "/var/tmp/resolve", &format!("{}:/resolve", replica.id)])?;

        for name in ["web", "web.default", "WEB.default.coolify.internal", &replica.name] {
            // Debian's busybox is linked with glibc.
            assert_eq!(scene.fetch(replica, name)?.hostname, replica.hostname);
            assert_eq!(
                scene.exec(replica, &["/resolve", name])?.checked()?.trim(),
                replica.address()?.to_string()
            );
        }
        assert_eq!(scene.exec(replica, &["/resolve", "nothing"])?.status.code(), Some(1));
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
