//! NSD, serving from a static zone the names that coold serves.

use std::{
    fmt::Write,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::network::ZONE;
use tempfile::TempDir;

use super::{Endpoint, coolmesh::Coolmesh, resolve};
use crate::{daemon::Daemon, sandbox::Sandbox};

pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 4053);

pub struct Nsd {
    _daemon: Daemon,
    _folder: TempDir,
}

impl Nsd {
    pub fn start(program: &Path, sandbox: &Sandbox, endpoints: &[Endpoint]) -> Result<Self> {
        let folder = sandbox.folder()?;
        let mut zone = format!("$TTL 5\n{ZONE}. SOA {ZONE}. {ZONE}. 1 3600 600 3600 1\n");
        for &endpoint in endpoints {
            writeln!(zone, "{} A {}", Coolmesh::dns_name(endpoint), endpoint.address())?;
        }
        fs::write(folder.path().join("zone"), zone)?;
        fs::write(folder.path().join("nsd.conf"), config())?;

        let daemon = Daemon::start(Command::new(program).args(["-d", "-c", "nsd.conf"]), folder.path())?;
        let last = *endpoints.last().context("a zone needs a name")?;
        daemon.await_ready("NSD to load its zone", || {
            ensure!(resolve::gives(ADDRESS, &Coolmesh::dns_name(last), last.address())?, "a name is missing");
            Ok(())
        })?;
        Ok(Self { _daemon: daemon, _folder: folder })
    }
}

/// Its rate limit is off, and it sends no more records than coold does.
fn config() -> String {
    let (ip, port) = (ADDRESS.ip(), ADDRESS.port());
    format!(
        r#"server:
            ip-address: {ip}@{port}
            rrl-ratelimit: 0
            rrl-whitelist-ratelimit: 0
            minimal-responses: yes
            username: ""
            zonesdir: ""
            database: ""
            pidfile: ""
            zonelistfile: "zone.list"
            xfrdfile: ""
            xfrdir: "."
        remote-control:
            control-enable: no
        zone:
            name: {ZONE}
            zonefile: "zone"
        "#
    )
}
