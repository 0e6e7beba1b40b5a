//! Which names an asker may learn of: a container, those of its own namespace and those that a
//! firewall rule lets it reach; anyone else, all of them. Nothing here does I/O.

use std::net::Ipv4Addr;

use coolmesh_mesh::View;
use coolmesh_schema::{
    facts::{ContainerFact, EndpointFact},
    names::Namespace,
    primitives::{FirewallAllow, Selector},
};

use crate::network::rules::{End, RuleIndex, bearers};

pub enum Scope<'a> {
    Everything,
    Container { asker: Party<'a>, rules: &'a RuleIndex },
}

/// What may stand at one end of a rule.
pub struct Party<'a> {
    view: &'a View,
    address: Ipv4Addr,
    /// Absent if no container is known to have the address.
    container: Option<&'a ContainerFact>,
}

impl<'a> Scope<'a> {
    pub fn of(view: &'a View, address: Ipv4Addr, rules: &'a RuleIndex) -> Self {
        let asker = Party::at(view, address);
        if asker.container.is_some_and(ContainerFact::is_open_ingress) {
            return Self::Everything;
        }
        Self::Container { asker, rules }
    }

    pub fn sees_endpoint(&self, endpoint: &EndpointFact) -> bool {
        self.sees(&endpoint.namespace, |view, rule| {
            let opens_its_port = rule.port.is_none_or(|port| port.get() == endpoint.port);
            match &rule.dst {
                Selector::Service(name) => *name == endpoint.service,
                Selector::Namespace(_) => opens_its_port,
                _ => opens_its_port && Party::at(view, endpoint.address).is(End::Destination, rule),
            }
        })
    }

    pub fn sees_container(&self, container: &ContainerFact) -> bool {
        let leads_there = |view: &View, rule: &FirewallAllow| {
            Party { view, address: container.address, container: Some(container) }.is(End::Destination, rule)
        };
        container.namespace.as_ref().is_some_and(|namespace| self.sees(namespace, leads_there))
    }

    /// Whether some name in it may be visible. Denying a parent denies all below it (RFC 8020).
    pub fn sees_namespace(&self, namespace: &str) -> bool {
        namespace.parse().is_ok_and(|namespace| self.sees(&namespace, |_, _| true))
    }

    /// `leads_there` is given only rules whose destination is in the namespace, or is an address.
    fn sees(&self, namespace: &Namespace, leads_there: impl Fn(&View, &FirewallAllow) -> bool) -> bool {
        let Self::Container { asker, rules } = self else { return true };
        asker.namespace() == Some(namespace)
            || rules
                .towards(namespace)
                .any(|rule| asker.is(End::Source, rule) && leads_there(asker.view, rule))
    }
}

impl<'a> Party<'a> {
    fn at(view: &'a View, address: Ipv4Addr) -> Self {
        Self { view, address, container: view.container_at(address).map(|(_, container)| container) }
    }

    fn namespace(&self) -> Option<&Namespace> {
        self.container?.namespace.as_ref()
    }

    fn is(&self, end: End, rule: &FirewallAllow) -> bool {
        match end.of(rule) {
            Selector::Addresses(net) => net.contains(&self.address),
            Selector::Container(name) => self.container.filter(|it| it.name == *name).is_some_and(|it| {
                it.is_ingress()
                    || bearers(self.view, rule, end, name).iter().any(|it| it.address == self.address)
            }),
            Selector::Namespace(name) => self.namespace() == Some(name),
            Selector::Service(name) => self
                .view
                .service(rule.namespace.as_str(), name.as_str())
                .any(|(_, it)| it.address == self.address),
        }
    }
}
