//! The endpoints or containers that one name stands for.

use std::net::Ipv4Addr;

use coolmesh_mesh::View;
use coolmesh_schema::{
    facts::{ContainerFact, ContainerState},
    names::{ContainerName, HostId},
    network::ZONE,
};
use hickory_proto::rr::Name;
use rand::seq::SliceRandom;

use super::{scope::Scope, wire::Service};

/// `10-0-0-5.addr.coolify.internal` is 10.0.0.5: the SRV target of an endpoint with no other name.
pub const ADDRESSES: &str = "addr";

/// What a name stands for, before it is narrowed to a region.
#[derive(Clone, Copy)]
pub struct Group<'a, 's> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub scope: &'a Scope<'s>,
}

/// An endpoint or a container.
#[derive(Clone, Copy)]
pub struct Instance<'v> {
    pub host: &'v HostId,
    pub address: Ipv4Addr,
    /// Absent on a container, whose ports are those of its endpoints.
    port: Option<u16>,
    container: Option<&'v ContainerName>,
}

impl Group<'_, '_> {
    /// Visits the serving endpoints of the service of this name, or else the running containers of
    /// this name, healthy ones for choice. Returns whether there were any.
    pub fn visit<'v>(
        self,
        view: &'v View,
        is_visible: &mut dyn FnMut(&HostId) -> bool,
        visit: &mut dyn FnMut(Instance<'v>),
    ) -> bool {
        let mut found = false;
        for (host, endpoint) in view.service(self.namespace, self.name) {
            if endpoint.is_serving() && self.scope.sees_endpoint(endpoint) && is_visible(host) {
                found = true;
                let container = endpoint.container.as_ref();
                visit(Instance { host, address: endpoint.address, port: Some(endpoint.port), container });
            }
        }
        for passing in [true, false] {
            if found {
                break;
            }
            for (host, container) in running(view, self.name, self.namespace) {
                if container.health.is_passing() == passing
                    && self.scope.sees_container(container)
                    && is_visible(host)
                {
                    found = true;
                    let name = Some(&container.name);
                    visit(Instance { host, address: container.address, port: None, container: name });
                }
            }
        }
        found
    }
}

fn running<'v>(
    view: &'v View,
    name: &str,
    namespace: &str,
) -> impl Iterator<Item = (&'v HostId, &'v ContainerFact)> {
    view.containers_named(name).filter(move |(_, container)| {
        container.state == ContainerState::Running
            && container.namespace.as_ref().is_some_and(|own| own.as_str() == namespace)
    })
}

/// At most `most` of the instances' ports, in random order.
pub fn services(view: &View, group: Group, instances: &[Instance], most: usize) -> Vec<Service> {
    let mut ports = Vec::new();
    for instance in instances {
        match instance.port {
            Some(port) => ports.push((instance, port)),
            None => ports.extend(
                view.endpoints_of(instance.host)
                    .filter(|endpoint| {
                        endpoint.is_serving()
                            && endpoint.container.as_ref() == instance.container
                            && group.scope.sees_endpoint(endpoint)
                    })
                    .map(|endpoint| (instance, endpoint.port)),
            ),
        }
    }
    ports.sort_unstable_by_key(|(instance, port)| (instance.address, *port));
    ports.dedup_by_key(|(instance, port)| (instance.address, *port));
    ports.shuffle(&mut rand::rng());
    let service = |(instance, port): (&Instance, u16)| Service {
        target: target(view, group.namespace, instance),
        address: instance.address,
        port,
    };
    ports.into_iter().take(most).map(service).collect()
}

/// The container's name where that stands for this address and no other, or else the address's own.
fn target(view: &View, namespace: &str, instance: &Instance) -> Name {
    let own_name = instance.container.and_then(|container| {
        let name = container.as_str().to_ascii_lowercase();
        let bearers = running(view, &name, namespace);
        let is_unique = !name.contains('.')
            && view.service(namespace, &name).next().is_none()
            && bearers.map(|(_, container)| container.address).eq([instance.address]);
        is_unique.then(|| full_name(&name, namespace))?
    });
    own_name
        .or_else(|| full_name(&instance.address.to_string().replace('.', "-"), ADDRESSES))
        .expect("an address makes a short label")
}

/// `None` for a container name that DNS cannot carry, such as one with a label over 63 bytes.
pub fn full_name(name: &str, namespace: &str) -> Option<Name> {
    let name = name.to_ascii_lowercase();
    Name::from_labels(name.split('.').chain([namespace]).chain(ZONE.split('.')).map(str::as_bytes)).ok()
}
