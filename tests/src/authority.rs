//! A real ACME authority on the lab's router: Let's Encrypt's test server, Pebble.

use std::{fs, net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{CONTROL, Lab, NET, Run, images, wait};

pub(crate) const DIRECTORY: &str = "https://198.51.100.1:14000/dir";
/// On the router, for whatever it serves by HTTPS. The control node has a copy of the first.
pub const ROUTER_CERTIFICATE: &str = "/var/lib/router.crt";
pub const ROUTER_KEY: &str = "/var/lib/router.key";

impl Lab {
    /// Returns the root of the certificates that it issues, which last for `lifetime`.
    pub fn start_authority(&self, lifetime: Duration) -> Result<String> {
        images::program("pebble", "pebble")?;
        fs::write(self.path(CONTROL, ROUTER_CERTIFICATE)?, self.router_certificate()?)?;
        let settings = json!({"pebble": {
            "listenAddress": "198.51.100.1:14000", "managementListenAddress": "198.51.100.1:15000",
            "certificate": ROUTER_CERTIFICATE, "privateKey": ROUTER_KEY, "httpPort": 80, "tlsPort": 443,
            "certificateValidityPeriod": lifetime.as_secs(),
        }});
        fs::write(self.path(NET, "/var/lib/pebble.json")?, settings.to_string())?;
        let quick = ["env", "PEBBLE_VA_NOSLEEP=1", "PEBBLE_AUTHZREUSE=0", "PEBBLE_WFE_NONCEREJECT=0"];
        self.start_daemon(
            NET,
            "pebble",
            &[&quick[..], &["pebble", "-config", "/var/lib/pebble.json"]].concat(),
        )?;
        wait::until("the authority to answer", Duration::from_secs(60), || {
            self.on(NET, "curl")?
                .args(["-sSf", "--cacert", ROUTER_CERTIFICATE, "https://198.51.100.1:15000/roots/0"])
                .run()
        })
    }

    /// Has the authority find the domain at this address. It keeps what it has found for five seconds.
    pub fn point(&self, domain: &str, address: Ipv4Addr) -> Result<()> {
        let script = r#"{ echo "$1 $2"; cat /etc/hosts; } >/etc/hosts.new && mv /etc/hosts.new /etc/hosts"#;
        self.on(NET, "sh")?.args(["-c", script, "sh", &address.to_string(), domain]).run().map(drop)
    }

    /// It is its own issuer, and is made when first asked for.
    pub fn router_certificate(&self) -> Result<String> {
        let path = self.path(NET, ROUTER_CERTIFICATE)?;
        if !path.exists() {
            let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj /CN=router \
                           -addext subjectAltName=IP:198.51.100.1 -addext basicConstraints=CA:FALSE";
            let mut openssl = self.on(NET, "openssl")?;
            openssl.args(request.split_whitespace()).args([
                "-out",
                ROUTER_CERTIFICATE,
                "-keyout",
                ROUTER_KEY,
            ]);
            openssl.run().context("cannot make the router's certificate")?;
        }
        Ok(fs::read_to_string(path)?)
    }
}
