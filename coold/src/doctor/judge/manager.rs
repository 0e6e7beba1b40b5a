//! What keeps a chain, and the commands that make it let traffic through.

use std::fmt;

use super::flows::Opening;
use crate::{
    doctor::{
        filter::{Entry, Hook, Table, Tool},
        report::quoted,
    },
    network::{BRIDGE, TUNNEL},
};

pub enum Manager<'a> {
    Ufw,
    Firewalld,
    Iptables {
        program: &'a str,
        chain: &'a str,
        is_dockers: bool,
    },
    /// The family, the table and the chain.
    Nft([&'a str; 3]),
}

impl<'a> Manager<'a> {
    pub fn of(table: &'a Table, entry: &'a Entry) -> Self {
        match &table.tool {
            // A ufw that is disabled leaves its chains behind, empty.
            _ if table.has_rules_in("ufw-before-input") => Self::Ufw,
            Tool::Nft { table, .. } if table == "firewalld" => Self::Firewalld,
            Tool::Nft { family, table } => Self::Nft([family, table, &entry.chain]),
            Tool::Iptables(program) => {
                let is_dockers = entry.hook == Hook::Forward && table.has_chain("DOCKER-USER");
                Self::Iptables { program, chain: &entry.chain, is_dockers }
            }
        }
    }

    pub fn advice(&self) -> String {
        let how = match self {
            Self::Ufw => "Let it through".into(),
            Self::Firewalld => {
                format!("Put {BRIDGE} and {TUNNEL} in the zone `trusted`, and open any port named")
            }
            Self::Iptables { .. } | Self::Nft(_) => "Let it through, and again at each boot".into(),
        };
        format!("{how}; coold's own table still guards the containers.")
    }

    /// Each rule goes first in its chain, ahead of whatever drops.
    pub fn commands(&self, opening: Opening) -> Vec<String> {
        match self {
            Self::Ufw => ufw(opening),
            Self::Firewalld => Vec::new(),
            Self::Iptables { program, chain, .. } => iptables(opening)
                .iter()
                .map(|rule| format!("{program} -I {chain} {rule} -j ACCEPT"))
                .collect(),
            Self::Nft(path) => {
                let chain = path.map(quoted).join(" ");
                nft(opening).iter().map(|rule| format!("nft insert rule {chain} {rule} accept")).collect()
            }
        }
    }
}

fn ufw(opening: Opening) -> Vec<String> {
    match opening {
        Opening::Bridge => {
            ["in", "out"].map(|way| format!("ufw route prepend allow {way} on {BRIDGE}")).into()
        }
        Opening::Relay => vec![format!("ufw route prepend allow in on {TUNNEL} out on {TUNNEL}")],
        Opening::Udp(port) => vec![format!("ufw prepend allow {port}/udp")],
        Opening::Dns => vec![format!("ufw prepend allow in on {BRIDGE} to any port 53")],
    }
}

fn iptables(opening: Opening) -> Vec<String> {
    match opening {
        Opening::Bridge => ["-i", "-o"].map(|way| format!("{way} {BRIDGE}")).into(),
        Opening::Relay => vec![format!("-i {TUNNEL} -o {TUNNEL}")],
        Opening::Udp(port) => vec![format!("-p udp --dport {port}")],
        Opening::Dns => ["udp", "tcp"].map(|protocol| format!("-i {BRIDGE} -p {protocol} --dport 53")).into(),
    }
}

fn nft(opening: Opening) -> Vec<String> {
    match opening {
        Opening::Bridge => ["iifname", "oifname"].map(|way| format!("{way} {BRIDGE}")).into(),
        Opening::Relay => vec![format!("iifname {TUNNEL} oifname {TUNNEL}")],
        Opening::Udp(port) => vec![format!("udp dport {port}")],
        Opening::Dns => ["udp", "tcp"].map(|protocol| format!("iifname {BRIDGE} {protocol} dport 53")).into(),
    }
}

impl fmt::Display for Manager<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ufw => f.write_str("ufw"),
            Self::Firewalld => f.write_str("firewalld"),
            Self::Iptables { program, chain, is_dockers: true } => {
                write!(f, "Docker's {chain} chain in {program}")
            }
            Self::Iptables { program, chain, .. } => write!(f, "the {chain} chain in {program}"),
            Self::Nft(path) => write!(f, "the nftables chain {}", path.join(" ")),
        }
    }
}
