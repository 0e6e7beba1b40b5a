//! A real git server on the lab's router.

use std::fs;

use anyhow::Result;
use coolmesh_lab::{CONTROL, NET, ROUTER_CERTIFICATE, ROUTER_KEY, Run};
use serde_json::Value;

use super::{text, words};
use crate::scene::{Scene, eventually, repository};

pub const TOKEN: &str = "canary-token-of-the-forge";
pub const HTTPS: &str = "https://198.51.100.1:8443/shop.git";
pub const SSH: &str = "ssh://forge@198.51.100.1:2222/var/lib/git/shop.git";

pub struct Forge<'a>(&'a Scene);

impl<'a> Forge<'a> {
    /// The builder trusts its certificate.
    pub fn start(scene: &'a Scene) -> Result<Self> {
        scene
            .on("host1", "tee")?
            .args(["-a", "/etc/ssl/certs/ca-certificates.crt"])
            .feed(&scene.router_certificate()?)?;
        scene
            .on(NET, "sh")?
            .args(["-s", TOKEN, ROUTER_CERTIFICATE, ROUTER_KEY])
            .feed(include_str!("../../assets/forge"))?;
        for (name, line) in [
            ("sshd", "/usr/sbin/sshd -D -e -f /var/lib/git/sshd.conf"),
            ("httpd", "busybox httpd -f -p 127.0.0.1:8080 -h /var/lib/git/www -c /var/lib/git/httpd.conf"),
            ("caddy", "caddy run --adapter caddyfile --config /var/lib/git/Caddyfile"),
        ] {
            scene.start_daemon(NET, name, &words(line))?;
        }
        let list = format!("git ls-remote {}", HTTPS.replace("//", &format!("//x-access-token:{TOKEN}@")));
        eventually("the forge to answer", || {
            scene.shell("host1", &format!("{list}; ssh-keyscan -p 2222 198.51.100.1 | grep ssh"))
        })?;
        Ok(Self(scene))
    }

    pub fn allow(&self, public_key: &str) -> Result<()> {
        Ok(fs::write(self.0.path(NET, "/var/lib/git/keys")?, public_key)?)
    }

    /// From now on each push is delivered to this app's webhook.
    pub fn notify(&self, app: &str) -> Result<()> {
        let hook: Value =
            serde_json::from_str(&self.0.run(CONTROL, &["coolmesh", "--json", "webhook", "show", app])?)?;
        fs::copy(
            repository()?.join("tests/assets/post-receive"),
            self.0.path(NET, "/var/lib/git/shop.git/hooks/post-receive")?,
        )?;
        for key in ["url", "secret"] {
            self.0.run(
                NET,
                &[
                    "git",
                    "-C",
                    "/var/lib/git/shop.git",
                    "config",
                    &format!("webhook.{key}"),
                    text(&hook[key]),
                ],
            )?;
        }
        Ok(())
    }

    /// Gives the commit's id.
    pub fn push(&self, branch: &str, files: &[(&str, &str)]) -> Result<String> {
        for (name, content) in files {
            let path = self.0.path(NET, "/var/lib/git/work")?.join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, content)?;
        }
        let script = format!(
            "cd /var/lib/git/work; git add .; git commit -qm change; git push -q origin HEAD:refs/heads/{branch}; git rev-parse HEAD"
        );
        Ok(self.0.shell(NET, &script)?.trim().into())
    }

    /// What the control plane said to the last push.
    pub fn answer(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(self.0.path(NET, "/var/lib/git/shop.git/answer.json")?)?)?)
    }
}
