//! Which names an asker may learn of: a container, those of its own namespace and those that a
//! firewall rule lets it reach; anyone else, all of them. Nothing here does I/O.

use std::{cell::OnceCell, net::Ipv4Addr};

use coolmesh_mesh::View;
use coolmesh_schema::{
    facts::{ContainerFact, EndpointFact},
    names::Namespace,
    primitives::{FirewallAllow, Selector},
};

use crate::network::rules::{End, bearers};

pub enum Scope<'a> {
    Everything,
    Container(Asker<'a>),
}

pub struct Asker<'a> {
    view: &'a View,
    address: Ipv4Addr,
    /// Absent if no container is known to have the address.
    container: Option<&'a ContainerFact>,
    rules: &'a [FirewallAllow],
    /// The rules that it is a source of. Most queries stay in their namespace, and never need them.
    granted: OnceCell<Vec<&'a FirewallAllow>>,
}

impl<'a> Scope<'a> {
    pub fn of(view: &'a View, address: Ipv4Addr, rules: &'a [FirewallAllow]) -> Self {
        let container = view.container_at(address).map(|(_, container)| container);
        if container.is_some_and(ContainerFact::is_open_ingress) {
            return Self::Everything;
        }
        Self::Container(Asker { view, address, container, rules, granted: OnceCell::new() })
    }

    pub fn sees_endpoint(&self, endpoint: &EndpointFact) -> bool {
        self.sees(Some(&endpoint.namespace), |asker, rule| {
            let opens_its_port = rule.port.is_none_or(|port| port.get() == endpoint.port);
            match &rule.dst {
                Selector::Service(name) => {
                    (name, &rule.namespace) == (&endpoint.service, &endpoint.namespace)
                }
                Selector::Namespace(name) => opens_its_port && *name == endpoint.namespace,
                _ => {
                    let container = asker.view.container_at(endpoint.address).map(|(_, it)| it);
                    opens_its_port && covers(asker.view, rule, End::Destination, endpoint.address, container)
                }
            }
        })
    }

    pub fn sees_container(&self, container: &ContainerFact) -> bool {
        self.sees(container.namespace.as_ref(), |asker, rule| {
            covers(asker.view, rule, End::Destination, container.address, Some(container))
        })
    }

    /// Whether some name in it may be visible. Denying a parent denies all below it (RFC 8020).
    pub fn sees_namespace(&self, namespace: &str) -> bool {
        let Ok(namespace) = namespace.parse() else { return false };
        self.sees(Some(&namespace), |asker, rule| match &rule.dst {
            Selector::Addresses(_) => true,
            Selector::Service(_) => rule.namespace == namespace,
            Selector::Namespace(name) => *name == namespace,
            Selector::Container(name) => (bearers(asker.view, rule, End::Destination, name).iter())
                .any(|it| it.namespace.as_ref() == Some(&namespace)),
        })
    }

    fn sees(
        &self,
        namespace: Option<&Namespace>,
        leads_there: impl Fn(&Asker, &FirewallAllow) -> bool,
    ) -> bool {
        let Self::Container(asker) = self else { return true };
        let own = asker.container.and_then(|container| container.namespace.as_ref());
        (own.is_some() && own == namespace) || asker.granted().iter().any(|rule| leads_there(asker, rule))
    }
}

impl<'a> Asker<'a> {
    fn granted(&self) -> &[&'a FirewallAllow] {
        let is_source =
            |rule: &&FirewallAllow| covers(self.view, rule, End::Source, self.address, self.container);
        self.granted.get_or_init(|| self.rules.iter().filter(is_source).collect())
    }
}

/// Whether one end of a rule stands for `address`, which is `container`'s.
fn covers(
    view: &View,
    rule: &FirewallAllow,
    end: End,
    address: Ipv4Addr,
    container: Option<&ContainerFact>,
) -> bool {
    match end.of(rule) {
        Selector::Addresses(net) => net.contains(&address),
        Selector::Container(name) => {
            container.is_some_and(|it| it.name == *name)
                && bearers(view, rule, end, name).iter().any(|it| it.address == address)
        }
        Selector::Namespace(name) => container.is_some_and(|it| it.namespace.as_ref() == Some(name)),
        Selector::Service(name) => {
            view.service(rule.namespace.as_str(), name.as_str()).any(|(_, it)| it.address == address)
        }
    }
}
