//! Other people's packet filters, and what they would do to a packet. No I/O.
//!
//! A drop in any table is final, whatever coold's own accepts. A chain's policy alone does not tell,
//! since its rules may let the packet through, so the packet is walked through them.

mod condition;
pub mod iptables;
pub mod nftables;

use std::{collections::BTreeMap, net::Ipv4Addr};

use self::condition::{Condition, Field, Pattern};

/// The kernel's own limit on jumps.
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Input,
    Forward,
}

/// An IPv4 packet.
#[derive(Debug, Clone, Copy)]
pub struct Packet<'a> {
    pub input: &'a str,
    /// None if it is for the host itself.
    pub output: Option<&'a str>,
    /// None if the doctor cannot know it.
    pub source: Option<Ipv4Addr>,
    pub destination: Option<Ipv4Addr>,
    pub protocol: &'a str,
    pub port: u16,
    /// The words of connection tracking, in lower case: `new`, `established`, `dnat`.
    pub states: &'a [&'a str],
}

/// The program that lists and changes a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Tool {
    Iptables(&'static str),
    Nft { family: String, table: String },
}

#[derive(Debug)]
pub struct Table {
    pub tool: Tool,
    /// Where packets enter.
    pub entries: Vec<Entry>,
    chains: BTreeMap<String, Vec<Rule>>,
}

#[derive(Debug)]
pub struct Entry {
    pub chain: String,
    pub hook: Hook,
    drops_by_default: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Dropped {
    /// False if a rule that the doctor cannot judge may have let it through first.
    pub is_certain: bool,
}

#[derive(Debug)]
struct Rule {
    conditions: Vec<Condition>,
    action: Action,
}

#[derive(Debug, Clone)]
enum Action {
    Accept,
    Drop,
    Return,
    Jump(String),
    Goto(String),
}

impl Table {
    fn new(tool: Tool) -> Self {
        Self { tool, entries: Vec::new(), chains: BTreeMap::new() }
    }

    pub fn has_chain(&self, chain: &str) -> bool {
        self.chains.contains_key(chain)
    }

    pub fn has_rules_in(&self, chain: &str) -> bool {
        self.chains.get(chain).is_some_and(|rules| !rules.is_empty())
    }

    pub fn drops(&self, entry: &Entry, packet: &Packet) -> Option<Dropped> {
        if (entry.hook == Hook::Forward) != packet.output.is_some() {
            return None;
        }
        let mut is_certain = true;
        match self.walk(&entry.chain, packet, MAX_DEPTH, &mut is_certain) {
            Fate::Dropped => Some(Dropped { is_certain }),
            Fate::Undecided => entry.drops_by_default.then_some(Dropped { is_certain }),
            Fate::Accepted => None,
        }
    }

    fn walk(&self, chain: &str, packet: &Packet, depth: usize, is_certain: &mut bool) -> Fate {
        for rule in self.chains.get(chain).filter(|_| depth > 0).into_iter().flatten() {
            let verdicts: Vec<_> = rule.conditions.iter().map(|condition| condition.holds(packet)).collect();
            if verdicts.contains(&Some(false)) {
                continue;
            }
            let fate = match &rule.action {
                Action::Accept => Fate::Accepted,
                Action::Drop => Fate::Dropped,
                Action::Return => Fate::Undecided,
                Action::Jump(to) | Action::Goto(to) => self.walk(to, packet, depth - 1, is_certain),
            };
            let goes_on = matches!((&rule.action, fate), (Action::Jump(_), Fate::Undecided));
            if verdicts.contains(&None) {
                // A drop on unknown grounds is taken for a block list, which our traffic is not on.
                *is_certain &= goes_on || matches!(fate, Fate::Dropped);
            } else if !goes_on {
                return fate;
            }
        }
        Fate::Undecided
    }
}

#[derive(Clone, Copy)]
enum Fate {
    Accepted,
    Dropped,
    Undecided,
}

#[cfg(test)]
mod fixtures {
    use super::*;

    pub const TO_HOST: Packet = Packet {
        input: "eth0",
        output: None,
        source: None,
        destination: Some(Ipv4Addr::new(192, 0, 2, 7)),
        protocol: "udp",
        port: 8787,
        states: &["new"],
    };
    pub const THROUGH: Packet =
        Packet { output: Some("coolmesh0"), source: Some(Ipv4Addr::new(10, 210, 1, 3)), ..TO_HOST };

    pub const DROPPED: Option<Dropped> = Some(Dropped { is_certain: true });
    pub const MAYBE_DROPPED: Option<Dropped> = Some(Dropped { is_certain: false });

    pub fn fate(table: &Table, packet: Packet) -> Option<Dropped> {
        table.entries.iter().find_map(|entry| table.drops(entry, &packet))
    }
}
