//! coolmesh on the lab's nodes: started and joined by the same commands that a user would give.

use std::{
    ffi::OsString,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::{
    enrolment::Enrolment, envelope::DEFAULT_SOCKET_PATH, facts::MemberState, primitives::MeshMembers,
    secret::Secret,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    authority, cloud, database,
    flux::Flux,
    http::Request,
    images,
    node::{CONTROL_DATA, COOLD_DATA, Node},
    run::Run,
    state::{CONTROL, DATABASE, Role},
    wait,
};

pub const API_PORT: u16 = 8000;
/// On a control node: the agent's packages. It is not there unless a test makes it.
pub const PACKAGES: &str = "/var/lib/packages";
const ENROLMENT_PORT: u16 = 6444;
const FLUX_PORT: u16 = 6443;
/// How many loopback ports each node of a mesh-only lab is given.
pub const PORTS_PER_NODE: u16 = 3;

const START_LIMIT: Duration = Duration::from_secs(60);
const READY_LIMIT: Duration = Duration::from_secs(120);

/// A program on the control node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    ControlPlane,
    Flux,
}

impl Service {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ControlPlane => "coolmesh",
            Self::Flux => "flux",
        }
    }
}

/// The usual port on a node with a network of its own, and otherwise one of its run.
fn listener(node: Node, usual: u16, place: u16) -> SocketAddr {
    (node.record.address, node.record.first_port.map_or(usual, |first| first + place)).into()
}

/// Where the nodes reach the API.
pub fn api(control: Node) -> SocketAddr {
    listener(control, API_PORT, 0)
}

pub fn flux_socket(control: Node) -> PathBuf {
    control.short(DEFAULT_SOCKET_PATH)
}

pub fn root_token(control: Node) -> Option<Secret> {
    let text = fs::read_to_string(control.outside(CONTROL_DATA).join("root-token")).ok()?;
    Some(text.trim().to_owned().into())
}

pub fn enrolment(host: Node) -> Option<Enrolment> {
    serde_json::from_slice(&fs::read(host.outside(COOLD_DATA).join("enrolment.json")).ok()?).ok()
}

pub fn dns(host: Node, enrolment: &Enrolment) -> SocketAddr {
    match host.record.first_port {
        Some(_) => listener(host, 0, 1),
        None => (Ipv4Addr::from_bits(enrolment.subnet.network().to_bits() + 1), 53).into(),
    }
}

/// What makes `coolmesh` work on any node.
pub fn variables(node: Node) -> Vec<(&'static str, String)> {
    let Ok(control) = control_of(node) else { return Vec::new() };
    let token = root_token(control).map(|token| ("COOLMESH_TOKEN", token.expose().to_owned()));
    let controls =
        node.state.with_role(Role::Control).map(|record| format!("http://{}", api(Node { record, ..node })));
    [("COOLMESH_URL", Vec::from_iter(controls).join(","))].into_iter().chain(token).collect()
}

fn control_of(node: Node) -> Result<Node> {
    Node::new(node.store, node.state, CONTROL)
}

pub fn initialise(control: Node) -> Result<()> {
    let mut command = control.command("coolmesh");
    if control.name() != CONTROL {
        let key = |node: Node| node.outside(CONTROL_DATA).join("master.key");
        fs::create_dir_all(control.outside(CONTROL_DATA))?;
        fs::copy(key(control_of(control)?), key(control))?;
    }
    let shared = control.state.node(DATABASE).map(|_| ["--database-url", database::URL]);
    command
        .args(["init", "--data-dir"])
        .arg(control.inside(CONTROL_DATA))
        .args(shared.into_iter().flatten())
        .run()
        .context("coolmesh init")?;
    Ok(())
}

/// Returns once the service answers.
pub fn start(control: Node, service: Service) -> Result<()> {
    control.start_daemon(service.name(), command_line(control, service), Stdio::null())?;
    wait::until(&format!("{} to answer", service.name()), START_LIMIT, || {
        let answer = match service {
            Service::Flux => Flux::new(flux_socket(control)).streams().map(drop),
            Service::ControlPlane => {
                control.in_network(|| Request::get("lab", "/api/health").send(api(control)).map(drop))
            }
        };
        // There is no use in waiting for a process that has ended.
        if answer.is_err() && control.daemon(service.name()).is_none() {
            Ok(false)
        } else {
            answer.map(|()| true)
        }
    })?
    .then_some(())
    .with_context(|| format!("{} ended as it started", service.name()))
}

fn command_line(control: Node, service: Service) -> Vec<OsString> {
    let (data, socket) = (control.inside(CONTROL_DATA), control.inside(DEFAULT_SOCKET_PATH));
    let flux = listener(control, FLUX_PORT, 2);
    let word = |key: &str, value: OsString| OsString::from_iter([key.into(), "=".into(), value]);
    let text = |key, value: &dyn ToString| word(key, value.to_string().into());
    let file = |key, name| word(key, data.join("flux").join(name).into());
    let providers = if control.is_isolated() { cloud::URL } else { "http://127.0.0.1:9" };
    match service {
        Service::ControlPlane => vec![
            "coolmesh".into(),
            "serve".into(),
            word("--data-dir", data.clone().into()),
            text("--listen", &api(control)),
            text("--enrolment-listen", &listener(control, ENROLMENT_PORT, 1)),
            text("--advertise", &control.record.address),
            word("--flux-socket", socket.into()),
            text("--flux-port", &flux.port()),
            // Nodes share the machine's disk, and how full that is must not change what they do.
            text("--disk-threshold", &100),
            // With no network of its own, it must not be given an address outside the machine.
            text(
                "--acme-directory",
                &if control.is_isolated() { authority::DIRECTORY } else { "https://127.0.0.1:9/" },
            ),
            word("--acme-ca", control.inside(authority::ROUTER_CERTIFICATE).into()),
            text("--hetzner-url", &providers),
            text("--digitalocean-url", &providers),
            text("--stripe-url", &providers),
            word("--packages", control.inside(PACKAGES).into()),
        ],
        Service::Flux => vec![
            "env".into(),
            text("COOLIFY_FLUX_GRPC_BIND", &flux),
            word("COOLIFY_FLUX_UNIX_SOCKET_PATH", socket.into()),
            file("COOLIFY_FLUX_TLS_CERT_PATH", "tls.crt"),
            file("COOLIFY_FLUX_TLS_KEY_PATH", "tls.key"),
            file("COOLIFY_FLUX_JWT_PUBLIC_KEY_PATH", "jwt.pub"),
            file("COOLIFY_FLUX_REVOCATION_PATH", "revocations.json"),
            "flux".into(),
        ],
    }
}

/// Enrols the host and starts its agent.
pub fn join(host: Node) -> Result<()> {
    #[derive(Deserialize)]
    struct Added {
        token: Secret,
    }
    let mut add = control_of(host)?.command("coolmesh");
    add.args(["servers", "add", "--json", "--name", host.name(), "--region", host.record.region.as_str()]);
    let added: Added = serde_json::from_str(&add.run().context("coolmesh servers add")?)?;
    let mut join = host.command("coold");
    join.args(["join", added.token.expose()]);
    if host.is_isolated() {
        join.args(["--ingress-image", images::CADDY]);
        join.args((host.name() == "host1").then_some("--builder"));
    } else {
        join.args(["--no-runtime", "--mesh-port", &listener(host, 0, 0).port().to_string()]);
        // Left to itself, coold would pick the machine's own outside address, and listen on them all.
        join.args(["--advertise", &host.record.address.to_string()]);
        join.args(["--dns-bind", &listener(host, 0, 1).to_string()]);
    }
    join.run().with_context(|| format!("coold join on {}", host.name())).map(drop)
}

/// Starts the agent of a host that has joined, as its init system would.
pub fn start_agent(host: Node) -> Result<()> {
    host.command("coold")
        .arg("start")
        .run()
        .with_context(|| format!("coold start on {}", host.name()))
        .map(drop)
}

/// Waits until the host answers through Flux, unless nothing leads there.
pub fn await_connected(host: Node) -> Result<()> {
    let control = control_of(host).ok().filter(|control| control.daemon(Service::Flux.name()).is_some());
    let Some(control) = control.filter(|control| !host.state.parts(host.record, control.record)) else {
        return Ok(());
    };
    let (flux, id) = (Flux::new(flux_socket(control)), enrolment(host).context("it has not joined")?.host_id);
    wait::until(&format!("{} to connect", host.name()), READY_LIMIT, || {
        flux.dispatch(&id, &MeshMembers {}).map(drop)
    })
}

/// Waits until each of the hosts is connected, holds the others to be alive, and answers on its ingress.
pub fn await_ready(hosts: &[Node]) -> Result<()> {
    let ids = hosts.iter().map(|host| Ok(enrolment(*host).context("a host has not joined")?.host_id));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    for (host, id) in hosts.iter().zip(&ids) {
        let controls = host.state.with_role(Role::Control).map(|record| Node { record, ..*host });
        let controls =
            controls.filter(|it| it.name() == CONTROL || it.daemon(Service::Flux.name()).is_some());
        let fluxes = Vec::from_iter(controls.map(|control| Flux::new(flux_socket(control))));
        wait::until(&format!("{} to be ready", host.name()), READY_LIMIT, || {
            let mut members = Vec::new();
            for flux in &fluxes {
                members = flux.dispatch(id, &MeshMembers {})?;
            }
            for (other, other_id) in hosts.iter().zip(&ids).filter(|(_, other_id)| *other_id != id) {
                // A member's region comes from its row, so this also shows that facts have arrived.
                let known = members.iter().find(|member| member.id == *other_id && member.region.is_some());
                ensure!(
                    known.is_some_and(|member| member.state == MemberState::Alive),
                    "it does not hold {} to be alive",
                    other.name()
                );
            }
            if let Some(ingress) = host.record.door {
                Request::get("lab.invalid", "/").send(ingress).context("its ingress does not answer")?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Waits until the control plane would place a replica on each of the hosts.
pub fn await_usable(control: Node, hosts: &[Node]) -> Result<()> {
    wait::until("the control plane to know its hosts", READY_LIMIT, || {
        let listed = control.command("coolmesh").args(["servers", "list", "--json"]).run()?;
        let servers: Vec<Value> = serde_json::from_str(&listed)?;
        hosts.iter().try_for_each(|host| {
            let server = servers.iter().find(|server| server["name"] == host.name());
            let server = server.with_context(|| format!("{} is not listed", host.name()))?;
            ensure!(server["configured"] == true && server["settings"]["is_usable"] == true, "{server}");
            Ok(())
        })
    })
}

/// The hosts that a new one can be expected to meet: those that run, and are not cut off.
pub fn reachable_hosts(node: Node) -> Vec<Node> {
    let hosts = node.state.with_role(Role::Host).map(|record| Node { record, ..node });
    let is_cut = |host: &Node| node.state.cuts.iter().any(|cut| cut.contains(&host.record.lan_address()));
    hosts.filter(|host| host.coold().is_some() && !is_cut(host)).collect()
}
