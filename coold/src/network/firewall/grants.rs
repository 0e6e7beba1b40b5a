//! Turns rules into addresses, by the facts. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use coolmesh_mesh::View;
use coolmesh_schema::{
    names::Namespace,
    network::ingress_address,
    primitives::{FirewallAllow, RuleProtocol, Selector},
};
use ipnet::Ipv4Net;

use crate::network::rules::{End, bearers};

/// Past this, two sets of its own are the smaller way to write a grant.
const MAX_PAIRS: usize = 256;

type Addresses = BTreeSet<Ipv4Net>;

/// Any source may open connections to any destination. Neither set is empty.
#[derive(Debug)]
pub struct Grant {
    pub sources: Addresses,
    pub destinations: Addresses,
    pub port: Port,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Tcp(u16),
    Udp(u16),
    /// Of any protocol.
    Any,
}

impl Grant {
    /// The pairs that have an end in the subnet. `None` if an end is a range, or there would be too many.
    pub fn pairs(&self, subnet: Ipv4Net) -> Option<Vec<(Ipv4Addr, Ipv4Addr)>> {
        let singles = |set: &Addresses| -> Option<Vec<_>> {
            set.iter().map(|net| (net.prefix_len() == 32).then(|| net.addr())).collect()
        };
        let (sources, destinations) = (singles(&self.sources)?, singles(&self.destinations)?);
        let local: Vec<_> = destinations.iter().copied().filter(|to| subnet.contains(to)).collect();
        let from = |from: Ipv4Addr| {
            let reached = if subnet.contains(&from) { &destinations } else { &local };
            reached.iter().map(move |to| (from, *to))
        };
        let pairs: Vec<_> = sources.into_iter().flat_map(from).take(MAX_PAIRS + 1).collect();
        (pairs.len() <= MAX_PAIRS).then_some(pairs)
    }
}

/// What the host with this subnet must let through.
pub fn resolve<'a>(
    rules: impl Iterator<Item = &'a FirewallAllow>,
    view: &View,
    subnet: Ipv4Net,
) -> Vec<Grant> {
    let ingress = ingress_address(subnet);
    let open = view.container_at(ingress).filter(|(_, container)| container.is_open_ingress());
    let open = open.map(|_| Grant {
        sources: [ingress.into()].into(),
        destinations: [subnet].into(),
        port: Port::Any,
    });

    let resolver = Resolver::new(view);
    let is_local = |set: &Addresses| set.iter().any(|net| subnet.contains(net) || net.contains(&subnet));
    let crosses_this_host = |grant: &Grant| is_local(&grant.sources) || is_local(&grant.destinations);
    open.into_iter().chain(rules.flat_map(|rule| resolver.grants(rule)).filter(crosses_this_host)).collect()
}

/// Tells the caller of a name that stands for nothing, which may be a mistake or only early.
pub fn remark(rule: &FirewallAllow, view: &View) -> String {
    let unknown = [End::Source, End::Destination].into_iter().find_map(|end| match end.of(rule) {
        Selector::Container(name) if bearers(view, rule, end, name).is_empty() => Some(name),
        _ => None,
    });
    let remark =
        |name| format!("the rule is saved, and waits: namespace {} has no container {name}", rule.namespace);
    unknown.map(remark).unwrap_or_default()
}

struct Resolver<'a> {
    view: &'a View,
    namespaces: BTreeMap<&'a Namespace, Addresses>,
}

impl<'a> Resolver<'a> {
    fn new(view: &'a View) -> Self {
        let mut namespaces = BTreeMap::<_, Addresses>::new();
        for (_, container) in view.containers() {
            if let Some(namespace) = &container.namespace {
                namespaces.entry(namespace).or_default().insert(container.address.into());
            }
        }
        Self { view, namespaces }
    }

    fn grants(&self, rule: &FirewallAllow) -> Vec<Grant> {
        let sources = self.addresses(rule, End::Source);
        let grant = |(port, destinations): (Option<u16>, Addresses)| {
            let port = match rule.proto {
                RuleProtocol::Tcp => Port::Tcp(port?),
                RuleProtocol::Udp => Port::Udp(port?),
                RuleProtocol::Any => Port::Any,
            };
            let is_empty = sources.is_empty() || destinations.is_empty();
            (!is_empty).then(|| Grant { sources: sources.clone(), destinations, port })
        };
        self.destinations(rule).into_iter().filter_map(grant).collect()
    }

    /// The rule's destinations, grouped by the port that it opens on them.
    fn destinations(&self, rule: &FirewallAllow) -> BTreeMap<Option<u16>, Addresses> {
        let (Selector::Service(name), None, RuleProtocol::Tcp | RuleProtocol::Udp) =
            (&rule.dst, rule.port, rule.proto)
        else {
            return [(rule.port.map(u16::from), self.addresses(rule, End::Destination))].into();
        };
        let mut by_port = BTreeMap::<_, Addresses>::new();
        for (_, endpoint) in self.view.service(rule.namespace.as_str(), name.as_str()) {
            by_port.entry(Some(endpoint.port)).or_default().insert(endpoint.address.into());
        }
        by_port
    }

    fn addresses(&self, rule: &FirewallAllow, end: End) -> Addresses {
        match end.of(rule) {
            Selector::Addresses(net) => [*net].into(),
            Selector::Container(name) => {
                bearers(self.view, rule, end, name).iter().map(|it| it.address.into()).collect()
            }
            Selector::Service(name) => {
                let endpoints = self.view.service(rule.namespace.as_str(), name.as_str());
                endpoints.map(|(_, it)| it.address.into()).collect()
            }
            Selector::Namespace(name) => self.namespaces.get(name).cloned().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use coolmesh_schema::network::OPEN_INGRESS_LABEL;
    use serde_json::{Value, json};

    use super::*;

    fn put(view: &mut View, address: &str, table: &str, mut body: Value) {
        body["address"] = format!("10.210.{address}").into();
        let change = serde_json::from_value(json!({"put": {"table": table, "body": body}})).unwrap();
        view.apply(&address[..1].parse().unwrap(), change);
    }

    fn container(name: &str, namespace: Option<&str>) -> Value {
        json!({"id": name, "name": name, "namespace": namespace, "image": "x", "state": "running", "health": "healthy"})
    }

    /// An address is `<host>.<container>`, and we are host 1.
    fn view() -> View {
        let mut view = View::default();
        for (address, name, namespace) in [
            ("1.2", "coolify-v5-caddy", None),
            ("1.3", "web-1", Some("shop")),
            ("2.2", "coolify-v5-caddy", Some("default")),
            ("2.3", "web-2", Some("shop")),
            ("2.4", "blog-1", Some("blog")),
            ("2.5", "job", Some("blog")),
            ("3.3", "web-1", Some("other")),
            ("3.4", "job", Some("other")),
        ] {
            put(&mut view, address, "containers", container(name, namespace));
        }
        for (address, port, draining) in [("1.3", 80, true), ("2.3", 8080, false)] {
            let body = json!({"id": "e", "service": "web", "namespace": "shop", "port": port, "healthy": true,
                "draining": draining});
            put(&mut view, address, "endpoints", body);
        }
        view
    }

    fn rule(mut fields: Value) -> FirewallAllow {
        (fields["id"], fields["namespace"]) = ("r".into(), "shop".into());
        serde_json::from_value(fields).unwrap()
    }

    fn describe(rules: &[FirewallAllow], view: &View) -> String {
        let grants = resolve(rules.iter(), view, "10.210.1.0/24".parse().unwrap());
        let each = grants.iter().map(|it| format!("{:?} > {:?} {:?}", it.sources, it.destinations, it.port));
        each.collect::<Vec<_>>().join("; ").replace("10.210.", "").replace("/32", "")
    }

    fn allowed(fields: Value) -> String {
        describe(&[rule(fields)], &view())
    }

    #[test]
    fn a_namespace_is_its_containers_on_every_host() {
        let within = json!({"src": "namespace:shop", "dst": "namespace:shop", "proto": "any"});
        assert_eq!(allowed(within), "{1.3, 2.3} > {1.3, 2.3} Any");
    }

    #[test]
    fn a_service_is_open_on_each_endpoints_own_port_even_while_it_drains() {
        assert_eq!(
            allowed(json!({"src": "coolify-v5-caddy", "dst": "service:web"})),
            "{1.2, 2.2} > {1.3} Tcp(80); {1.2, 2.2} > {2.3} Tcp(8080)"
        );
    }

    #[test]
    fn a_rule_allows_nothing_here_if_an_end_is_unknown_or_both_are_elsewhere() {
        let unknown = json!({"src": "nobody", "dst": "web-1", "port": 80});
        assert!(remark(&rule(unknown.clone()), &view()).ends_with("nobody"));
        assert_eq!(allowed(unknown), "");
        assert_eq!(allowed(json!({"src": "blog-1", "dst": "web-2", "port": 80})), "");
        assert_eq!(
            allowed(json!({"src": "0.0.0.0/0", "dst": "web-1", "proto": "udp", "port": 53})),
            "{0.0.0.0/0} > {1.3} Udp(53)"
        );
    }

    #[test]
    fn a_namesake_in_another_namespace_gains_nothing() {
        let between = |src, dst| allowed(json!({"src": src, "dst": dst, "proto": "any"}));
        assert_eq!(between("web-1", "web-1"), "{1.3} > {1.3} Any");
        assert_eq!(between("blog-1", "web-1"), "{2.4} > {1.3} Any");
        assert_eq!(between("job", "web-1"), "", "two namespaces have a job");
        assert_eq!(between("web-1", "blog-1"), "", "the destination is not in the rule's namespace");
    }

    #[test]
    fn an_open_ingress_reaches_its_own_hosts_subnet_with_no_rule() {
        let (mut view, mut open) = (view(), container("coolify-v5-caddy", Some("default")));
        open["labels"] = json!({OPEN_INGRESS_LABEL: "true"});
        put(&mut view, "2.2", "containers", open.clone());
        assert_eq!(describe(&[], &view), "");
        put(&mut view, "1.2", "containers", open);
        assert_eq!(describe(&[], &view), "{1.2} > {1.0/24} Any");
    }
}
