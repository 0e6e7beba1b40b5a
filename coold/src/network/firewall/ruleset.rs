//! Turns rules and facts into an nftables script. No I/O, and only addresses and numbers go in.

use std::collections::{BTreeMap, BTreeSet};

use coolmesh_mesh::View;
use coolmesh_schema::{
    names::Namespace,
    network::gateway,
    primitives::{FirewallAllow, RuleProtocol, Selector},
};
use ipnet::Ipv4Net;

use crate::network::{BRIDGE, Overlay, TUNNEL};

pub const TABLE: &str = "inet coold";

type Addresses = BTreeSet<Ipv4Net>;

/// One transaction that replaces the table's contents.
pub fn render<'a>(
    overlay: Overlay,
    rules: impl Iterator<Item = &'a FirewallAllow>,
    published: impl Iterator<Item = u16>,
    view: &View,
) -> String {
    let Overlay { pool, subnet, .. } = overlay;
    let gateway = gateway(subnet);
    let resolver = Resolver::new(view);
    let allowed: String = rules.flat_map(|rule| resolver.statements(rule, subnet)).collect();
    // Podman holds a published port on IPv6 too and never answers there. A reset sends clients to IPv4.
    let resets: String = published
        .map(|port| format!("    meta nfproto ipv6 tcp dport {port} reject with tcp reset\n"))
        .collect();
    // Only replies pass on the strength of a connection. Every packet from the side that opened it
    // meets the rules again, so taking a rule away cuts its open connections.
    format!(
        r#"table {TABLE}
flush table {TABLE}
table {TABLE} {{
  chain allowed {{
{allowed}  }}
  chain to_containers {{
    ct direction reply accept
    ct state related accept
    jump allowed
    ct status dnat ct original ip daddr != {pool} accept comment "published ports"
    drop
  }}
  chain forward {{
    type filter hook forward priority filter - 10; policy accept;
    iifname {{ "{BRIDGE}", "{TUNNEL}" }} meta nfproto ipv6 drop
    iifname "{BRIDGE}" ip saddr != {subnet} drop
    iifname "{TUNNEL}" ip daddr != {subnet} drop
    iifname != {{ "{BRIDGE}", "{TUNNEL}" }} ip saddr {pool} drop
    ip daddr {pool} jump to_containers
  }}
  chain to_host {{
    ct direction reply accept
    ct state related accept
    icmp type echo-request accept
    iifname "{BRIDGE}" ip daddr {gateway} meta l4proto {{ tcp, udp }} th dport 53 accept
    drop
  }}
  chain input {{
    type filter hook input priority filter - 10; policy accept;
    iifname {{ "{BRIDGE}", "{TUNNEL}" }} jump to_host
    iifname != {{ "lo", "{BRIDGE}", "{TUNNEL}" }} ip daddr {gateway} drop
{resets}  }}
  chain keep_source {{
    type nat hook postrouting priority srcnat - 10; policy accept;
    ip saddr {pool} ip daddr {pool} snat ip to ip saddr comment "ahead of netavark's masquerade"
  }}
}}
"#
    )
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

    fn addresses(&self, selector: &Selector, scope: &Namespace) -> Addresses {
        match selector {
            Selector::Addresses(net) => [*net].into(),
            Selector::Container(name) => {
                let named =
                    self.view.containers_named(&name.as_str().to_ascii_lowercase()).collect::<Vec<_>>();
                named.iter().filter(|(_, it)| it.name == *name).map(|(_, it)| it.address.into()).collect()
            }
            Selector::Service(name) => {
                self.view.service(scope.as_str(), name.as_str()).map(|(_, it)| it.address.into()).collect()
            }
            Selector::Namespace(name) => self.namespaces.get(name).cloned().unwrap_or_default(),
        }
    }

    /// The rule's destinations, grouped by the port that it opens on them.
    fn destinations(&self, rule: &FirewallAllow) -> BTreeMap<Option<u16>, Addresses> {
        let (Selector::Service(name), None, RuleProtocol::Tcp | RuleProtocol::Udp) =
            (&rule.dst, rule.port, rule.proto)
        else {
            return [(rule.port.map(u16::from), self.addresses(&rule.dst, &rule.namespace))].into();
        };
        let mut by_port = BTreeMap::<_, Addresses>::new();
        for (_, endpoint) in self.view.service(rule.namespace.as_str(), name.as_str()) {
            by_port.entry(Some(endpoint.port)).or_default().insert(endpoint.address.into());
        }
        by_port
    }

    fn statements(&self, rule: &FirewallAllow, subnet: Ipv4Net) -> Vec<String> {
        let sources = self.addresses(&rule.src, &rule.namespace);
        let is_local = |set: &Addresses| set.iter().any(|net| subnet.contains(net) || net.contains(&subnet));
        let statement = |(port, destinations): (Option<u16>, Addresses)| {
            let crosses_this_host = is_local(&sources) || is_local(&destinations);
            if sources.is_empty() || destinations.is_empty() || !crosses_this_host {
                return None;
            }
            let service = match (rule.proto, port) {
                (RuleProtocol::Tcp, Some(port)) => format!(" tcp dport {port}"),
                (RuleProtocol::Udp, Some(port)) => format!(" udp dport {port}"),
                (RuleProtocol::Any, _) => String::new(),
                (_, None) => return None,
            };
            Some(format!("    ip saddr {} ip daddr {}{service} accept\n", set(&sources), set(&destinations)))
        };
        self.destinations(rule).into_iter().filter_map(statement).collect()
    }
}

fn set(addresses: &Addresses) -> String {
    let items: Vec<_> = addresses.iter().map(|net| Selector::Addresses(*net).to_string()).collect();
    format!("{{ {} }}", items.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn view() -> View {
        let mut view = View::default();
        let mut put = |host: &str, table: &str, body: Value| {
            let change = serde_json::from_value(json!({"put": {"table": table, "body": body}})).unwrap();
            view.apply(&host.parse().unwrap(), change);
        };
        for (host, name, namespace, address) in [
            ("a", "coolify-v5-caddy", None, "10.210.1.2"),
            ("a", "web-1", Some("shop"), "10.210.1.3"),
            ("b", "web-2", Some("shop"), "10.210.2.3"),
            ("b", "blog-1", Some("blog"), "10.210.2.4"),
        ] {
            let body = json!({"id": name, "name": name, "namespace": namespace, "address": address, "image": "x",
                "state": "running", "health": "healthy"});
            put(host, "containers", body);
        }
        for (host, address, port, draining) in
            [("a", "10.210.1.3", 80, true), ("b", "10.210.2.3", 8080, false)]
        {
            let body = json!({"id": "e", "service": "web", "namespace": "shop", "address": address, "port": port,
                "healthy": true, "draining": draining});
            put(host, "endpoints", body);
        }
        view
    }

    /// What host `a` allows for this rule.
    fn allowed(mut rule: Value) -> Vec<String> {
        (rule["id"], rule["namespace"]) = ("r".into(), "shop".into());
        let rule = serde_json::from_value(rule).unwrap();
        let statements = Resolver::new(&view()).statements(&rule, "10.210.1.0/24".parse().unwrap());
        statements.iter().map(|line| line.trim().to_owned()).collect()
    }

    #[test]
    fn a_namespace_is_its_containers_on_every_host_and_not_the_ingress() {
        assert_eq!(
            allowed(json!({"src": "namespace:shop", "dst": "namespace:shop", "proto": "any"})),
            ["ip saddr { 10.210.1.3, 10.210.2.3 } ip daddr { 10.210.1.3, 10.210.2.3 } accept"]
        );
    }

    #[test]
    fn a_service_is_open_on_each_endpoints_own_port_even_while_it_drains() {
        assert_eq!(
            allowed(json!({"src": "coolify-v5-caddy", "dst": "service:web"})),
            [
                "ip saddr { 10.210.1.2 } ip daddr { 10.210.1.3 } tcp dport 80 accept",
                "ip saddr { 10.210.1.2 } ip daddr { 10.210.2.3 } tcp dport 8080 accept",
            ]
        );
    }

    #[test]
    fn a_rule_allows_nothing_here_if_an_end_is_unknown_or_both_are_elsewhere() {
        assert_eq!(allowed(json!({"src": "nobody", "dst": "web-1", "port": 80})), [""; 0]);
        assert_eq!(allowed(json!({"src": "blog-1", "dst": "web-2", "port": 80})), [""; 0]);
        assert_eq!(
            allowed(json!({"src": "0.0.0.0/0", "dst": "web-1", "proto": "udp", "port": 53})),
            ["ip saddr { 0.0.0.0/0 } ip daddr { 10.210.1.3 } udp dport 53 accept"]
        );
    }
}
