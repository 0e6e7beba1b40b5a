//! What a user does and sees: the CLI, the ingress, and Podman's own account of each host.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Finished, Run, WEB_IMAGE, http::Request, wait};
use serde_json::Value;

use crate::scene::{Scene, eventually, program};

pub const DOMAIN: &str = "web.test";
pub const INGRESS: &str = "coolify-v5-caddy";

/// A container other than the ingress, as Podman describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Container {
    pub host: String,
    pub id: String,
    pub name: String,
    pub hostname: String,
    /// Absent unless it runs.
    address: Option<Ipv4Addr>,
    pub labels: BTreeMap<String, String>,
}

impl Container {
    pub fn address(&self) -> Result<Ipv4Addr> {
        self.address.with_context(|| format!("{} is not running", self.name))
    }
}

/// The answer of the web image's `/cgi-bin/info`.
#[derive(Debug)]
pub struct Info {
    pub hostname: String,
    pub caller: String,
    pub message: String,
}

impl Info {
    fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let (hostname, rest) = text.strip_prefix("host=")?.split_once("\ncaller=")?;
            let (caller, message) = rest.split_once("\nmessage=")?;
            Some(Self { hostname: hostname.into(), caller: caller.into(), message: message.into() })
        };
        parse().with_context(|| format!("this is not the app's answer: {text:?}"))
    }
}

impl Scene {
    /// The CLI on the user's own machine.
    pub fn coolmesh(&self, words: &[&str]) -> Result<Command> {
        let token = self.manifest.token.as_ref().context("this lab has no control plane")?;
        let mut command = program("coolmesh")?;
        let urls: Vec<_> = self.manifest.controls.iter().map(|control| &*control.api).collect();
        command.env_clear().env("COOLMESH_URL", urls.join(","));
        command.env("COOLMESH_TOKEN", token.expose()).args(words);
        Ok(command)
    }

    pub fn json(&self, words: &[&str]) -> Result<Value> {
        let text =
            self.coolmesh(&["--json"])?.args(words).run().with_context(|| format!("coolmesh {words:?}"))?;
        serde_json::from_str(&text).with_context(|| format!("coolmesh {words:?} printed {text:?}"))
    }

    pub fn api(&self, path: &str, body: Option<Value>) -> Result<Value> {
        self.manifest.api(path, body.as_ref())
    }

    /// Waits for the end of the deployment that a reply names.
    pub fn ended(&self, queued: &Value) -> Result<Value> {
        let uuid =
            queued["deployment_uuid"].as_str().with_context(|| format!("nothing was queued: {queued}"))?;
        wait::until("the deployment to end", Duration::from_secs(180), || {
            let now = self.api(&format!("/deployments/{uuid}"), None)?;
            ensure!(!now["finished_at"].is_null(), "{now:#}");
            Ok(now)
        })
    }

    /// Gives its log.
    pub fn succeeded(&self, queued: &Value) -> Result<String> {
        let ended = self.ended(queued)?;
        ensure!(ended["state"] == "running", "{ended:#}");
        Ok(ended["logs"].as_str().unwrap_or_default().into())
    }

    /// Deploys `web`, with one replica for each host, and gives the deployment however it ended.
    pub fn try_deploy(&self, image: &str, more: &[&str]) -> Result<(Finished, Value)> {
        let replicas = self.manifest.hosts.len().to_string();
        let mut deploy =
            self.coolmesh(&["deploy", "--json", "--name", "web", "--image", image, "--port", "80"])?;
        let finished = deploy.args(["--replicas", &replicas, "--domain", DOMAIN]).args(more).finish()?;
        let deployment = serde_json::from_str(&finished.stdout).with_context(|| format!("{finished:?}"))?;
        Ok((finished, deployment))
    }

    /// Deploys `web` to say `message`, and gives its replicas.
    pub fn deploy(&self, message: &str) -> Result<Vec<Container>> {
        let (finished, deployment) = self.try_deploy(WEB_IMAGE, &["--env", &format!("MESSAGE={message}")])?;
        ensure!(finished.status.success() && deployment["state"] == "running", "{deployment:#}");
        self.containers()
    }

    /// Every container on every host, stopped ones included, in the order of the hosts.
    pub fn containers(&self) -> Result<Vec<Container>> {
        Ok(wait::each(self.manifest()?.hosts, |host| self.containers_on(&host.name))?.concat())
    }

    pub fn containers_on(&self, host: &str) -> Result<Vec<Container>> {
        // A container may go between the listing and its inspection.
        let json = eventually("Podman to describe its containers", || {
            self.shell(host, r#"ids=$(podman ps -aq); [ -z "$ids" ] && echo '[]' || podman inspect $ids"#)
        })?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let described = serde_json::from_str::<Vec<Value>>(&json)?.into_iter().map(|found| Container {
            host: host.into(),
            id: text(&found["Id"]),
            name: text(&found["Name"]),
            hostname: text(&found["Config"]["Hostname"]),
            address: text(&found["NetworkSettings"]["Networks"]["coolmesh"]["IPAddress"]).parse().ok(),
            labels: serde_json::from_value(found["Config"]["Labels"].clone()).unwrap_or_default(),
        });
        let mut containers: Vec<_> = described.filter(|container| container.name != INGRESS).collect();
        containers.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(containers)
    }

    /// One request for the app's domain, at a host's ingress.
    pub fn visit(&self, host: &str) -> Result<Info> {
        let ingress = self.manifest()?.host(host)?.ingress.context("it has no ingress")?;
        let reply = Request::get(DOMAIN, "/cgi-bin/info").send(ingress).and_then(|reply| reply.checked());
        Info::parse(&reply.with_context(|| format!("{DOMAIN} at {host}"))?.body)
    }

    /// Every one of a run of requests at each host must be answered with `message`, by one of `replicas`.
    pub fn expect_served(&self, hosts: &[&str], replicas: &[Container], message: &str) -> Result<()> {
        for host in hosts.iter().flat_map(|host| [host; 10]) {
            let info = self.visit(host)?;
            ensure!(info.message == message, "{host} says {:?}, not {message:?}", info.message);
            ensure!(
                replicas.iter().any(|replica| replica.hostname == info.hostname),
                "{info:?} is no replica"
            );
        }
        Ok(())
    }

    pub fn exec(&self, container: &Container, words: &[&str]) -> Result<Finished> {
        self.on(&container.host, "podman")?.args(["exec", &container.id]).args(words).finish()
    }

    /// One request from inside a container to a name or address.
    pub fn fetch(&self, from: &Container, target: impl ToString) -> Result<Info> {
        let url = format!("http://{}/cgi-bin/info", target.to_string());
        let answer = self.exec(from, &["timeout", "10", "wget", "-qO-", &url])?.checked();
        Info::parse(&answer.with_context(|| format!("{url} from {}", from.name))?)
    }

    /// Whether a request from inside a container meets silence, rather than an answer or a refusal.
    pub fn is_dropped(&self, from: &Container, target: Ipv4Addr) -> Result<bool> {
        let script = format!("timeout 2 wget -qO- http://{target}/; echo \"ended with $?\"");
        // 143 is the timeout's SIGTERM.
        Ok(self.exec(from, &["sh", "-c", &script])?.checked()?.trim() == "ended with 143")
    }

    pub fn resolve(&self, from: &Container, name: &str) -> Result<BTreeSet<Ipv4Addr>> {
        let said = self.exec(from, &["nslookup", "-type=a", name])?.stdout;
        // The server's own line ends in a port, and so is no address.
        Ok(said.lines().filter_map(|line| line.strip_prefix("Address:")?.trim().parse().ok()).collect())
    }

    /// Waits until `web` means exactly these replicas to each of the askers.
    pub fn await_names(&self, askers: &[Container], replicas: &[Container]) -> Result<()> {
        let expected = addresses(replicas)?;
        askers.iter().try_for_each(|asker| {
            eventually(&format!("web to be {expected:?} on {}", asker.host), || {
                let found = self.resolve(asker, "web")?;
                ensure!(found == expected, "it is {found:?}");
                Ok(())
            })
        })
    }
}

pub fn addresses(containers: &[Container]) -> Result<BTreeSet<Ipv4Addr>> {
    containers.iter().map(Container::address).collect()
}

pub fn hosts_of(containers: &[Container]) -> Vec<&str> {
    containers.iter().map(|container| &*container.host).collect()
}

/// One text field of each object in a JSON array, sorted.
pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let mut values: Vec<_> =
        list.as_array().into_iter().flatten().filter_map(|row| row[field].as_str()).collect();
    values.sort_unstable();
    values
}
