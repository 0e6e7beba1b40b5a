//! What coold, with these settings, will ask of the host. No I/O.

use std::net::{Ipv4Addr, SocketAddr};

use coolmesh_schema::pool::{DEFAULT_POOL, DEFAULT_SUBNET_PREFIX};
use ipnet::Ipv4Net;

use super::judge::ports::{Holder, Need};
use crate::settings::Settings;

pub struct Plan {
    pub needs: Vec<Need>,
    /// The pool and this host's share of it, unless it runs no containers.
    pub overlay: Option<(Ipv4Net, Ipv4Net)>,
}

impl Plan {
    /// A host that has not joined is taken for the first of a cluster with the default pool.
    pub fn new(settings: &Settings, joined: Option<(Ipv4Net, Ipv4Net)>) -> Self {
        let (pool, subnet) = joined
            .unwrap_or((DEFAULT_POOL, Ipv4Net::new_assert(DEFAULT_POOL.network(), DEFAULT_SUBNET_PREFIX)));
        let any = |port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
        let need = |purpose, protocol, address, setting, holder| Need {
            purpose,
            protocol,
            address,
            setting,
            holder,
        };
        // Containers can ask only port 53 of the gateway.
        let dns_setting = (!settings.has_runtime()).then_some("dns_bind");
        let dns = |protocol| need("DNS", protocol, settings.dns_bind(subnet), dns_setting, Holder::Coold);
        let mesh = need(MESH, "udp", any(settings.mesh_port()), Some("mesh_port"), Holder::Coold);
        let mut needs = vec![mesh, dns("udp"), dns("tcp")];
        needs.extend(
            settings.metrics_bind.map(|at| need("metrics", "tcp", at, Some("metrics_bind"), Holder::Coold)),
        );
        if settings.has_runtime() {
            needs.extend([
                need(
                    WIREGUARD,
                    "udp",
                    any(settings.wireguard_port()),
                    Some("wireguard_port"),
                    Holder::Tunnel,
                ),
                need(
                    "the ingress",
                    "tcp",
                    any(settings.ingress_port().get()),
                    Some("ingress_port"),
                    Holder::Ingress,
                ),
                need(
                    "HTTPS",
                    "tcp",
                    any(settings.ingress_tls_port().get()),
                    Some("ingress_tls_port"),
                    Holder::Ingress,
                ),
            ]);
        }
        Self { needs, overlay: settings.has_runtime().then_some((pool, subnet)) }
    }

    /// The UDP ports that other hosts send to.
    pub fn peer_ports(&self) -> Vec<(&'static str, u16)> {
        let for_peers = self.needs.iter().filter(|need| [MESH, WIREGUARD].contains(&need.purpose));
        for_peers.map(|need| (need.purpose, need.address.port())).collect()
    }
}

const MESH: &str = "the mesh";
const WIREGUARD: &str = "WireGuard";

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(settings: &str) -> (Vec<String>, usize) {
        let plan = Plan::new(&toml::from_str(settings).unwrap(), None);
        (plan.needs.iter().map(Need::to_string).collect(), plan.peer_ports().len())
    }

    #[test]
    fn the_ports_follow_the_settings() {
        let (needs, for_peers) = plan("ingress_port = 81");
        assert_eq!(
            (needs.join(" "), for_peers),
            ("8787/udp 53/udp 53/tcp 51820/udp 81/tcp 443/tcp".into(), 2)
        );
        let (needs, for_peers) = plan("no_runtime = true");
        assert_eq!((needs.join(" "), for_peers), ("8787/udp 8600/udp 8600/tcp".into(), 1));
    }
}
