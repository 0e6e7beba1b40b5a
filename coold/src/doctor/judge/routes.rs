//! Whether the cluster's addresses mean something else on this host.

use ipnet::Ipv4Net;

use super::or_ok;
use crate::{doctor::report::Finding, network::routes::Route};

pub fn judge(pool: Ipv4Net, routes: &[Route]) -> Vec<Finding> {
    let fault = |Route { to, link }: &Route| {
        if pool.contains(to) {
            let detail = format!("the route to {to} on {link} lies in the cluster's pool {pool}");
            let advice = "Remove that network or give it other addresses, or give the cluster another pool.";
            return Some(Finding::broken("pool", detail, advice));
        }
        // A default route, or a VPN's two halves of one, leads to no machine in particular.
        (to.contains(&pool) && to.prefix_len() > 1).then(|| {
            let detail = format!("the cluster's pool {pool} hides a part of {to}, which is routed to {link}");
            Finding::warning(
                "pool",
                detail,
                "If machines there have addresses in the pool, choose another pool.",
            )
        })
    };
    // A link's network stands for its own and its broadcast address, which have routes too.
    let is_implied = |route: &Route| {
        routes.iter().any(|it| {
            it != route && it.link == route.link && pool.contains(&it.to) && it.to.contains(&route.to)
        })
    };
    let foreign = routes.iter().filter(|route| route.is_foreign() && !is_implied(route));
    or_ok(foreign.filter_map(fault).collect(), "pool", format!("no other route overlaps {pool}"))
}

pub fn unread(cause: &str) -> Finding {
    Finding::warning(
        "pool",
        format!("the routes cannot be read: {cause}"),
        "Look at `ip route show table all` yourself.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::report::Level;

    #[test]
    fn a_foreign_route_within_the_pool_is_broken_and_one_around_it_a_warning() {
        for (to, link, level) in [
            ("10.210.7.0/24", "docker0", Level::Broken),
            ("10.210.0.0/16", "wg0", Level::Broken),
            ("10.0.0.0/8", "eth1", Level::Warning),
            ("10.210.0.0/16", crate::network::TUNNEL, Level::Ok),
            ("10.211.0.0/16", "eth1", Level::Ok),
            ("0.0.0.0/0", "eth0", Level::Ok),
            ("0.0.0.0/1", "tun0", Level::Ok),
        ] {
            let route = Route { to: to.parse().unwrap(), link: link.into() };
            assert_eq!(judge("10.210.0.0/16".parse().unwrap(), &[route])[0].level, level, "{to} {link}");
        }
    }

    #[test]
    fn a_network_is_reported_once_with_its_addresses() {
        let routes = ["10.210.7.0/24", "10.210.7.1/32", "10.210.7.255/32"]
            .map(|to| Route { to: to.parse().unwrap(), link: "docker0".into() });
        assert_eq!(judge("10.210.0.0/16".parse().unwrap(), &routes).len(), 1);
    }
}
