//! Flux and coold with none of our control plane: identities from `coold mesh`, and a pinned certificate.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use coolmesh_lab::{Flux, Run};
use serde_json::json;

use crate::{
    agent::Agent,
    coolify::tokens::Issuer,
    scene::{Scene, bare, eventually, in_lab},
};

const HOSTS: [&str; 2] = ["host1", "host2"];

/// Every node sees `shared`.
struct Cluster<'a> {
    scene: &'a Scene,
    shared: &'a Path,
}

impl Cluster<'_> {
    fn shell(&self, host: &str, script: &str) -> Result<String> {
        self.scene.shell(host, &format!("cd {}; {script}", self.shared.display()))
    }

    fn refuses(&self, host: &str, script: &str, cause: &str) -> Result<()> {
        let finished = self
            .scene
            .on(host, "sh")?
            .arg("-c")
            .arg(format!("cd {}; {script}", self.shared.display()))
            .finish()?;
        ensure!(!finished.status.success() && finished.stderr.contains(cause), "not {cause:?}: {finished:?}");
        Ok(())
    }

    fn issue(&self, host: &str) -> Result<String> {
        let address = self.scene.manifest.host(host)?.address;
        Ok(format!("coold mesh issue --dir ca --host-id {host} --address {address} --out {host}.json"))
    }

    fn awaits(&self, host: &str, script: &str, expected: &str) -> Result<()> {
        eventually(&format!("`{script}` on {host} to show {expected:?}"), || {
            let said = self.shell(host, script)?;
            ensure!(said.contains(expected), "{said}");
            Ok(())
        })
    }

    /// With a self-signed certificate that names no address.
    fn start_flux(&self, issuer: &Issuer) -> Result<Flux> {
        fs::write(self.shared.join("jwt.pub"), issuer.public_pem())?;
        let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=flux";
        self.shell(
            "host1",
            &format!("for name in flux other; do {make} -keyout $name.key -out $name.pem; done"),
        )?;
        let files = [
            ("TLS_CERT", "flux.pem"),
            ("TLS_KEY", "flux.key"),
            ("JWT_PUBLIC_KEY", "jwt.pub"),
            ("UNIX_SOCKET", "flux.sock"),
        ];
        let files =
            files.map(|(key, name)| format!("COOLIFY_FLUX_{key}_PATH={}", self.shared.join(name).display()));
        let bind = format!("COOLIFY_FLUX_GRPC_BIND={}:6443", self.scene.manifest.host("host1")?.address);
        let words = ["env", &bind].into_iter().chain(files.iter().map(String::as_str)).chain(["flux"]);
        self.scene.start_daemon("host1", "flux", &words.collect::<Vec<_>>())?;
        Ok(Flux::new(self.shared.join("flux.sock")))
    }
}

#[test]
fn hosts_join_by_issued_identities_and_dial_only_the_flux_that_they_pin() -> Result<()> {
    in_lab(&bare(2), |scene| {
        let (shared, issuer) = (tempfile::tempdir_in("/tmp")?, Issuer::generate()?);
        let cluster = Cluster { scene, shared: shared.path() };
        let flux = cluster.start_flux(&issuer)?;
        cluster.refuses("host1", &cluster.issue("host1")?, "`coold mesh init` makes one")?;
        cluster.refuses(
            "host1",
            "coold mesh init --dir ca --pool 8.8.0.0/16",
            "pool: give a whole network",
        )?;
        cluster.shell("host1", "coold mesh init --dir ca")?;
        cluster.refuses("host1", "coold mesh init --dir ca", "already holds a cluster")?;
        cluster.refuses(
            "host1",
            "coold join --identity ca/mesh.json",
            "is not a file that `coold mesh issue` wrote",
        )?;

        let url = format!("https://{}:6443", scene.manifest.host("host1")?.address);
        for host in HOSTS {
            fs::write(shared.path().join("jwt"), issuer.mint(host)?.jwt)?;
            cluster.shell(
                host,
                "mkdir /etc/coolify; cp jwt /etc/coolify/host-jwt; cp other.pem /etc/coolify/flux.pin",
            )?;
            cluster.shell(host, &cluster.issue(host)?)?;
            cluster
                .shell(host, &format!("coold join --identity {host}.json --no-runtime --flux-url {url}"))?;
        }
        cluster.awaits("host1", "coold members | grep -c alive", "2")?;
        cluster.awaits("host2", r#"coold call '{"type": "coold.logs"}'"#, "invalid peer certificate")?;
        assert_eq!(flux.streams()?, []);

        cluster.shell("host2", "cp flux.pem /etc/coolify/flux.pin")?;
        let agent = Agent::new("host2", "host2".parse()?, flux);
        let jwt = issuer.mint("host2")?.jwt;
        eventually("host2 to connect", || agent.ok(json!({"type": "host.jwt.set", "jwt": jwt})))?;
        let renewal = scene.on("host2", "coold")?.args(["call", r#"{"type": "host.renew"}"#]).finish()?;
        ensure!(renewal.stderr.contains("no control plane to ask"), "{renewal:?}");
        assert_eq!(cluster.shell("host2", "cat /etc/coolify/host-jwt")?, jwt);

        cluster.refuses("host2", "coold join --identity host1.json", "already joined")?;
        cluster.shell(
            "host2",
            &format!("{}; coold stop; coold join --identity host2.json", cluster.issue("host2")?),
        )?;
        cluster.awaits("host2", "coold members | grep -c alive", "2")?;
        cluster.refuses("host2", "coold run --host-id host1", "this host joined as host2")?;

        cluster.shell("host1", "coold mesh evict --dir ca --host-id host2 | coold call -")?;
        crate::scene::until("it to be no member", || {
            Ok(!cluster.shell("host1", "coold members")?.contains("host2"))
        })?;
        cluster.refuses("host1", &cluster.issue("host2")?, "was evicted")
    })
}
