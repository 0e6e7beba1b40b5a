//! Translates between coold's containers and Podman's. No I/O.

use std::{collections::BTreeMap, net::Ipv4Addr};

use anyhow::Result;
use coolmesh_schema::{
    facts::{ContainerFact, ContainerState, Health},
    names::Namespace,
    network::{ZONE, gateway},
    pki::Fingerprint,
    primitives::{
        ContainerSummary, ContainersCreate, HealthCheck, PortMapping, PortProtocol, RestartPolicy,
        SearchDomain,
    },
};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::{
    discovery::Observed,
    network::{PODMAN_NETWORK, mac_of},
    podman::{ContainerSpec, Inspected, Listed, Mount, NetworkAttachment, PortSpec, image_name},
};

/// Marks a container as coold's, and holds its [`Record`].
pub const LABEL: &str = "io.coolmesh.agent.record";

/// What coold must remember about a container. As a label, it is made and removed with the container.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// Of the request that made it.
    pub fingerprint: Fingerprint,
    pub address: Ipv4Addr,
    /// Whether its restart policy reaches across a reboot.
    pub persistent: bool,
    /// The TCP ports that it has on every address of the host.
    pub wildcard_ports: Vec<u16>,
    namespace: Option<Namespace>,
    check: Option<HealthCheck>,
    /// The caller's labels, apart from those that the image adds.
    labels: BTreeMap<String, String>,
}

impl Record {
    pub fn of(container: &Inspected) -> Option<Self> {
        Self::from_labels(container.config.labels.as_ref()?)
    }

    fn from_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(labels.get(LABEL)?).ok()
    }
}

pub fn fingerprint(request: &ContainersCreate) -> Result<Fingerprint> {
    Ok(Fingerprint::of(&serde_json::to_vec(request)?))
}

/// What all containers of this host share.
pub struct Site {
    pub subnet: Ipv4Net,
    pub host_search: Vec<SearchDomain>,
}

impl Site {
    /// `first_word` is the program that the container runs.
    pub fn spec(
        &self,
        request: &ContainersCreate,
        address: Ipv4Addr,
        first_word: Option<&str>,
        mounts: Vec<Mount>,
    ) -> Result<ContainerSpec> {
        let mapping = |port: &PortMapping| PortSpec {
            // netavark would match 0.0.0.0 as an address.
            host_ip: Some(port.host_ip.as_str()).filter(|ip| *ip != "0.0.0.0").unwrap_or_default().into(),
            host_port: port.host_port.get(),
            container_port: port.container_port.get(),
            protocol: port.protocol,
        };
        let ports: Vec<_> = request.ports.iter().map(mapping).collect();
        let wildcards =
            ports.iter().filter(|port| port.host_ip.is_empty() && port.protocol == PortProtocol::Tcp);
        let record = Record {
            fingerprint: fingerprint(request)?,
            address,
            persistent: matches!(
                request.restart_policy,
                RestartPolicy::Always | RestartPolicy::UnlessStopped
            ),
            wildcard_ports: wildcards.map(|port| port.host_port).collect(),
            namespace: request.namespace(),
            check: request.health_check.clone(),
            labels: request.labels.clone(),
        };
        let mut labels = request.labels.clone();
        labels.insert(LABEL.into(), serde_json::to_string(&record)?);
        let mut dns_search = request.dns_search.clone();
        if dns_search.is_empty() {
            dns_search
                .extend(record.namespace.map(|namespace| format!("{namespace}.{ZONE}").parse()).transpose()?);
            dns_search.extend_from_slice(&self.host_search);
        }
        // A fixed MAC keeps neighbours' ARP entries right across a restart.
        let attachment = NetworkAttachment { static_ips: [address], static_mac: mac_text(address) };
        Ok(ContainerSpec {
            name: request.name.clone(),
            image: image_name(&request.image),
            command: request.command.clone(),
            env: request.env.iter().map(|var| (var.key().into(), var.value().to_owned().into())).collect(),
            labels,
            // As PID 1 most programs ignore SIGTERM, but an image's own init insists on being PID 1.
            init: !first_word.is_some_and(|program| program == "init" || program.ends_with("/init")),
            restart_policy: request.restart_policy,
            networks: [(PODMAN_NETWORK, attachment)].into(),
            portmappings: ports,
            dns_server: if request.dns.is_empty() { vec![gateway(self.subnet)] } else { request.dns.clone() },
            dns_search,
            mounts,
        })
    }
}

fn mac_text(address: Ipv4Addr) -> String {
    mac_of(address).map(|byte| format!("{byte:02x}")).join(":")
}

/// Nothing, if the container is not coold's.
pub fn observed(container: Inspected) -> Option<Observed> {
    let record = Record::of(&container)?;
    // Podman's time for "never" is year 1.
    let has_ended = !container.state.finished_at.starts_with("0001-");
    let state = state(&container.state.status);
    let fact = ContainerFact {
        id: container.id,
        name: container.name.parse().ok()?,
        namespace: record.namespace,
        address: record.address,
        image: container.image_name,
        state,
        // Podman zeroes the code when the container starts again.
        exit_code: (has_ended && state == ContainerState::Exited).then_some(container.state.exit_code),
        restarts: container.restart_count,
        health: Health::Unchecked,
        health_detail: None,
        labels: record.labels,
    };
    Some(Observed { fact, check: record.check, started_at: container.state.started_at })
}

pub fn summary(container: Listed) -> Option<ContainerSummary> {
    let record = Record::from_labels(&container.labels)?;
    Some(ContainerSummary {
        id: container.id,
        name: container.names.into_iter().next()?,
        image: container.image,
        state: state(&container.state),
        networks: record.namespace.iter().map(Namespace::network_name).collect(),
        labels: record.labels,
    })
}

pub fn state(status: &str) -> ContainerState {
    match status {
        "configured" | "created" | "initialized" => ContainerState::Created,
        "running" => ContainerState::Running,
        "paused" => ContainerState::Paused,
        "stopping" | "removing" => ContainerState::Stopping,
        "stopped" | "exited" => ContainerState::Exited,
        _ => ContainerState::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(request: Value, first_word: &str) -> Value {
        let site = Site {
            subnet: "10.210.2.0/24".parse().unwrap(),
            host_search: vec!["corp.test".parse().unwrap()],
        };
        let request = serde_json::from_value(request).unwrap();
        serde_json::to_value(
            site.spec(&request, [10, 210, 2, 9].into(), Some(first_word), Vec::new()).unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn a_container_resolves_through_the_gateway_and_searches_its_namespace_first() {
        let spec = spec(json!({"name": "a", "image": "nginx", "networks": ["coolify-shop-mesh"]}), "nginx");
        assert_eq!(spec["dns_server"], json!(["10.210.2.1"]));
        assert_eq!(spec["dns_search"], json!(["shop.coolify.internal", "corp.test"]));
        assert_eq!(spec["Networks"]["coolmesh"]["static_mac"], "02:00:0a:d2:02:09");
        assert_eq!(spec["init"], true);
    }

    #[test]
    fn values_go_to_podman_as_data_and_into_no_label() {
        let spec = spec(json!({"name": "a", "image": "x", "env": ["PEM=canary\n$b=\\n"]}), "/init");
        assert_eq!(spec["env"], json!({"PEM": "canary\n$b=\\n"}));
        assert!(!spec["labels"].to_string().contains("canary"));
        assert_eq!(spec["init"], false);
    }
}
