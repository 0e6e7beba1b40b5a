//! Whether another program has a port that coold needs.

use std::{fmt, net::SocketAddr};

use coolmesh_schema::names::ContainerName;

use super::or_ok;
use crate::doctor::report::Finding;

const CHECK: &str = "ports";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listener {
    pub protocol: &'static str,
    pub address: SocketAddr,
    /// None for the kernel's own sockets, and for other users' unless the doctor is root.
    pub owner: Option<Owner>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    pub pid: u32,
    pub program: String,
    pub arguments: Vec<String>,
}

pub struct Need {
    pub purpose: &'static str,
    pub protocol: &'static str,
    pub address: SocketAddr,
    /// The key in `config.toml` that moves the port, if it can move.
    pub setting: Option<&'static str>,
    pub holder: Holder,
}

/// Who has a port when all is well.
#[derive(Clone, Copy)]
pub enum Holder {
    /// The agent, or a helper of its own.
    Coold,
    /// The same, or the kernel while coold's tunnel is up.
    Tunnel,
    /// Podman's monitor for the ingress container.
    Ingress,
}

pub fn judge(needs: &[Need], listeners: &[Listener], has_tunnel: bool) -> Vec<Finding> {
    let fault = |need: &Need| {
        let is_rival =
            |it: &&Listener| need.collides_with(it) && !need.holder.is(it.owner.as_ref(), has_tunnel);
        let owner = listeners.iter().find(is_rival)?.owner.as_ref();
        let who = owner.map_or("another program".into(), |it| format!("{} (pid {})", it.program, it.pid));
        let advice = match need.setting {
            Some(key) => format!("Stop that program, or change `{key}` in config.toml and restart coold."),
            None => {
                format!("Stop that program, or have it listen on addresses other than {}.", need.address.ip())
            }
        };
        Some(Finding::broken(CHECK, format!("{who} has {need}, which is for {}", need.purpose), advice))
    };
    let all: Vec<_> = needs.iter().map(Need::to_string).collect();
    or_ok(needs.iter().filter_map(fault).collect(), CHECK, format!("no other program has {}", all.join(", ")))
}

impl Holder {
    fn is(self, owner: Option<&Owner>, has_tunnel: bool) -> bool {
        match (self, owner) {
            (Self::Tunnel, None) => has_tunnel,
            (_, None) => false,
            (Self::Coold | Self::Tunnel, Some(owner)) => owner.program == "coold",
            (Self::Ingress, Some(owner)) => {
                owner.program == "conmon" && owner.arguments.contains(&ContainerName::ingress().to_string())
            }
        }
    }
}

impl Need {
    fn collides_with(&self, listener: &Listener) -> bool {
        let (ours, theirs) = (self.address.ip(), listener.address.ip().to_canonical());
        let covers_theirs = ours.is_unspecified() && ours.is_ipv4() == theirs.is_ipv4();
        (self.protocol, self.address.port()) == (listener.protocol, listener.address.port())
            && (ours == theirs || theirs.is_unspecified() || covers_theirs)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address.port(), self.protocol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::report::Level;

    fn judged(need: &str, holder: Holder, theirs: &str, command: Option<&str>, has_tunnel: bool) -> Finding {
        let address = need.parse().unwrap();
        let need = Need { purpose: "x", protocol: "tcp", address, setting: Some("x_port"), holder };
        let owner = command.map(|command| {
            let arguments: Vec<_> = command.split(' ').map(String::from).collect();
            Owner { pid: 7, program: arguments[0].clone(), arguments }
        });
        let listeners = [
            Listener { protocol: "udp", address, owner: None },
            Listener { protocol: "tcp", address: theirs.parse().unwrap(), owner },
        ];
        judge(&[need], &listeners, has_tunnel).remove(0)
    }

    #[test]
    fn a_port_is_taken_only_when_its_holder_is_not_coolds_own() {
        for (holder, own, other) in [
            (Holder::Ingress, Some("conmon -n coolify-v5-caddy"), Some("conmon -n blog")),
            (Holder::Coold, Some("coold helper"), None),
            (Holder::Tunnel, None, Some("wireguard-go")),
        ] {
            let level = |command| judged("0.0.0.0:80", holder, "[::]:80", command, true).level;
            assert_eq!((level(own), level(other)), (Level::Ok, Level::Broken), "{own:?}");
        }
        assert_eq!(judged("0.0.0.0:80", Holder::Tunnel, "0.0.0.0:80", None, false).level, Level::Broken);
    }

    #[test]
    fn a_resolver_on_another_address_leaves_room_for_ours() {
        let level = |theirs| judged("10.210.0.1:53", Holder::Coold, theirs, Some("resolver"), true).level;
        assert_eq!(["127.0.0.53:53", "0.0.0.0:53"].map(level), [Level::Ok, Level::Broken]);
    }

    #[test]
    fn the_finding_names_the_program_and_the_setting() {
        let finding = judged("0.0.0.0:80", Holder::Ingress, "192.0.2.7:80", Some("nginx"), true);
        assert_eq!(finding.detail, "nginx (pid 7) has 80/tcp, which is for x");
        assert!(finding.advice.contains("`x_port`"));
    }
}
