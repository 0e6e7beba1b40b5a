//! `coold doctor` finds what really stops a host, and its advice, followed, mends it.

use std::{io::ErrorKind, net::TcpStream, time::Duration};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CONTROL, NET, Options, Run, Signal, http::Request};
use serde_json::Value;

use crate::{
    scene::{Scene, eventually, in_lab},
    user::{Container, DOMAIN},
};

const PATIENT: &str = "host1";

/// The part of Docker's rules that decides what else is forwarded.
const DOCKER: &str = "$ipt -N DOCKER-USER; $ipt -A DOCKER-USER -j RETURN; $ipt -I FORWARD -j DOCKER-USER
    $ipt -A FORWARD -i docker0 ! -o docker0 -j ACCEPT; $ipt -P FORWARD DROP";

const NFTABLES: &str = "nft -f - <<END
table inet wall {
  chain in { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; }
  chain through { type filter hook forward priority 0; policy accept; tcp dport 22 accept; counter drop; }
}
END";

/// In Python, which ufw brings with it.
const RIVAL: &str =
    "from socket import *; s = socket(type=SOCK_DGRAM); s.bind(('', 8787))\nwhile 1: s.recv(1)";

#[test]
fn the_doctors_advice_mends_what_it_finds() -> Result<()> {
    in_lab(&Options { hosts: 2, ..Options::default() }, |scene| {
        assert_eq!(faults(scene, CONTROL)?, [Value::Null; 0], "a machine that has not joined");
        scene.forbear_healing()?;
        let [near, far] =
            <[Container; 2]>::try_from(scene.deploy("hello")?).ok().context("not two replicas")?;
        let case = Case { scene, near, far };
        case.await_health()?;

        for program in ["iptables-nft", "iptables-legacy"] {
            let culprit = format!("Docker's FORWARD chain in {program} drops");
            case.is_mended(&format!("ipt={program}; {DOCKER}"), &culprit, &["forward-drop"])?;
        }
        case.is_mended(NFTABLES, "the nftables chain inet wall", &["forward-drop", "input-drop"])?;
        // Docker's cure would be ufw's too.
        scene.shell(PATIENT, "iptables -S FORWARD | sed -n '/ coolmesh/s/^-A/-D/p' | xargs -L1 iptables")?;
        case.is_mended("ufw --force enable", "ufw drops", &["forward-drop", "input-drop"])?;
        case.the_containers_are_still_guarded()?;

        scene.stop_coold(PATIENT, Signal::SIGTERM)?;
        case.a_taken_port_is_traced_to_its_program()?;
        // A running coold might mend this itself.
        case.treat("echo 0 >/proc/sys/net/ipv4/ip_forward", "forwarding is off", &["forwarding"])?;
        scene.fetch(&case.far, case.near.address()?)?;
        scene.start_coold(PATIENT)?;
        case.await_health()
    })
}

/// The findings that call for something to be done. The exit status must agree with them.
fn faults(scene: &Scene, node: &str) -> Result<Vec<Value>> {
    let ran = scene.on(node, "coold")?.args(["doctor", "--json"]).finish()?;
    let report: Value = serde_json::from_str(&ran.stdout).with_context(|| format!("{ran:?}"))?;
    let findings = report["findings"].as_array().context("it has no findings")?;
    let is_broken = findings.iter().any(|finding| finding["level"] == "broken");
    assert_eq!((ran.status.success(), report["ok"].as_bool()), (!is_broken, Some(!is_broken)));
    // Which cgroup controllers a node has, and whether its modules can be listed, depends on the machine.
    let may_vary =
        |it: &Value| it["level"] != "broken" && (it["check"] == "cgroups" || it["check"] == "kernel");
    let is_fault = |it: &&Value| it["level"] != "ok" && !may_vary(it);
    Ok(findings.iter().filter(is_fault).cloned().collect())
}

struct Case<'a> {
    scene: &'a Scene,
    /// A replica on the patient, and one on the other host.
    near: Container,
    far: Container,
}

impl Case<'_> {
    fn is_mended(&self, harm: &str, culprit: &str, checks: &[&str]) -> Result<()> {
        self.treat(harm, culprit, checks)?;
        self.await_health().with_context(|| format!("after the cure for {culprit:?}"))
    }

    /// Does the harm, sees it cut the hosts apart, and runs the doctor's commands as they stand.
    fn treat(&self, harm: &str, culprit: &str, checks: &[&str]) -> Result<()> {
        let Self { scene, near, far } = self;
        scene.shell(PATIENT, harm)?;
        assert!(scene.is_dropped(far, near.address()?)?, "this did no harm: {harm}");
        let found = faults(scene, PATIENT)?;
        assert_eq!(found.iter().map(|finding| &finding["check"]).collect::<Vec<_>>(), checks, "{found:#?}");
        let text = scene.on(PATIENT, "coold")?.arg("doctor").finish()?.stdout;
        for finding in found {
            let names_it = finding["detail"].as_str().is_some_and(|detail| detail.contains(culprit));
            assert!(names_it && finding["level"] == "broken", "{finding:#}");
            let commands: Vec<String> = serde_json::from_value(finding["commands"].clone())?;
            assert!(commands.iter().all(|command| text.contains(command)), "{text}");
            scene.shell(PATIENT, &commands.join("\n"))?;
        }
        Ok(())
    }

    fn await_health(&self) -> Result<()> {
        let Self { scene, near, far } = self;
        assert_eq!(faults(scene, PATIENT)?, [Value::Null; 0]);
        let ingress = (scene.manifest.host(PATIENT)?.address, 80).into();
        eventually("all traffic to pass", || {
            scene.fetch(far, near.address()?)?;
            scene.fetch(near, far.address()?)?;
            ensure!(!scene.resolve(near, "web")?.is_empty(), "DNS does not answer");
            scene.in_network(CONTROL, || Request::get(DOMAIN, "/").send(ingress)?.checked().map(drop))
        })
    }

    /// With every other firewall now open to the bridge, a neighbour routes straight to a container.
    fn the_containers_are_still_guarded(&self) -> Result<()> {
        let (address, via) = (self.near.address()?, self.scene.manifest.host(PATIENT)?.address);
        self.scene.shell(NET, &format!("ip route add {address} via {via}"))?;
        let knock = || Ok(TcpStream::connect_timeout(&(address, 80).into(), Duration::from_secs(1)));
        let error = self.scene.in_network(NET, knock)?.err().context("it got in")?;
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        Ok(())
    }

    fn a_taken_port_is_traced_to_its_program(&self) -> Result<()> {
        let scene = self.scene;
        scene.start_daemon(PATIENT, "rival", &["python3", "-c", RIVAL])?;
        let finding =
            eventually("the port to be taken", || faults(scene, PATIENT)?.pop().context("it is free"))?;
        assert!(scene.start_coold(PATIENT).is_err());
        let detail = finding["detail"].as_str().filter(|detail| detail.starts_with("python3"));
        let parts = detail.and_then(|detail| detail.split_once("(pid ")?.1.split_once(')'));
        let (pid, rest) = parts.with_context(|| format!("{finding}"))?;
        assert_eq!(rest, " has 8787/udp, which is for the mesh");
        scene.run(PATIENT, &["kill", pid])?;
        eventually("the port to be free", || {
            ensure!(faults(scene, PATIENT)?.is_empty(), "it is taken");
            Ok(())
        })
    }
}
