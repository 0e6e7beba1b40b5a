//! The stand-in's machines as real hosts of a lab.

use std::{fs, net::TcpListener, process::Command, time::Duration};

use anyhow::{Context, Result};

use super::{Cloud, Machine};
use crate::{Lab, NET, Run, images};

/// On the router, where the lab's control plane looks for every provider.
pub(crate) const URL: &str = "http://198.51.100.1:8480";

impl Lab {
    pub fn start_cloud(&self) -> Result<Cloud> {
        Cloud::start(self.in_network(NET, || Ok(TcpListener::bind(URL.trim_start_matches("http://"))?))?)
    }

    /// Boots a bare host, runs the machine's user data on it as cloud-init would, and gives the host's name.
    pub fn boot_machine(&self, machine: &Machine) -> Result<String> {
        let host = self.add_bare()?;
        self.allow_packages(&host)?;
        fs::write(self.path(&host, "/var/lib/user-data")?, &machine.user_data)?;
        let mut script = self.on(&host, "env")?;
        script
            .arg(format!("COOLIFY_COOLD_INGRESS_IMAGE={}", images::CADDY))
            .args(["sh", "/var/lib/user-data"]);
        script.finish_within(Duration::from_secs(120))?.checked().context("the user data")?;
        Ok(host)
    }

    /// Gives a node a `/usr` and a list of packages of its own, until its next boot. Without this it must install none.
    pub fn allow_packages(&self, node: &str) -> Result<()> {
        let own = self.path(node, "/var/lib/dpkg")?;
        fs::create_dir_all(&own)?;
        Command::new("cp").args(["-a", "/var/lib/dpkg/."]).arg(own).run()?;
        let script = "mkdir -p /var/lib/usr /var/lib/usr.work /var/lib/apt/lists/partial /var/cache/apt/archives/partial /var/log/apt
            mount -t overlay overlay -o lowerdir=/usr,upperdir=/var/lib/usr,workdir=/var/lib/usr.work /usr
            for folder in sources.list.d apt.conf.d; do mount -t tmpfs tmpfs /etc/apt/$folder; done; : >/etc/apt/sources.list";
        self.on(node, "sh")?.args(["-ec", script]).run().map(drop)
    }
}
