use std::{fmt, net::Ipv4Addr, num::NonZeroU16, str::FromStr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{FieldError, Validate, require};
use crate::names::{ContainerName, InvalidName, Namespace, RuleId, ServiceName};

/// Lets `src` open connections to `dst`, replacing any rule with this id. Traffic between hosts
/// needs the rule on both. Names are resolved again whenever the facts change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallAllow {
    pub id: RuleId,
    /// Where `dst`, and a `service:` at either end, are looked up.
    pub namespace: Namespace,
    pub src: Selector,
    pub dst: Selector,
    #[serde(default)]
    pub proto: RuleProtocol,
    /// Needed for TCP and UDP, unless `dst` is a service: then each endpoint's own port is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<NonZeroU16>,
}

impl Validate for FirewallAllow {
    fn validate(&self) -> Result<(), FieldError> {
        match (self.proto, &self.dst) {
            (RuleProtocol::Any, _) => {
                require(self.port.is_none(), "port", "a rule for any protocol has no port")
            }
            (_, Selector::Service(_)) => Ok(()),
            _ => require(self.port.is_some(), "port", "a TCP or UDP rule needs a port"),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleProtocol {
    #[default]
    Tcp,
    Udp,
    Any,
}

/// One end of a rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Selector {
    /// `10.210.1.7` or `10.210.0.0/16`.
    Addresses(Ipv4Net),
    /// `<name>`: the containers of that name, on any host.
    Container(ContainerName),
    /// `service:<name>`: its endpoints, healthy or not, draining ones included.
    Service(ServiceName),
    /// `namespace:<name>`: every container in it.
    Namespace(Namespace),
}

impl FromStr for Selector {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if let Some(service) = text.strip_prefix("service:") {
            service.parse().map(Self::Service)
        } else if let Some(namespace) = text.strip_prefix("namespace:") {
            namespace.parse().map(Self::Namespace)
        } else if let Ok(net) =
            text.parse::<Ipv4Net>().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from))
        {
            Ok(Self::Addresses(net.trunc()))
        } else {
            let rule = "give an IPv4 address, a CIDR, a container name, service:<name> or namespace:<name>";
            // A mistyped address would pass for the name of a container that never comes.
            let is_address = text.contains('.') && text.bytes().all(|b| b == b'.' || b.is_ascii_digit());
            let name = text.parse().ok().filter(|_| !is_address);
            name.map(Self::Container).ok_or_else(|| InvalidName::new("rule end", text, rule))
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Addresses(net) if net.prefix_len() == 32 => write!(f, "{}", net.addr()),
            Self::Addresses(net) => write!(f, "{net}"),
            Self::Container(name) => write!(f, "{name}"),
            Self::Service(name) => write!(f, "service:{name}"),
            Self::Namespace(name) => write!(f, "namespace:{name}"),
        }
    }
}

impl TryFrom<String> for Selector {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.to_string()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub id: RuleId,
    pub output: String,
}

/// Removes a rule, and cuts the connections that only it allowed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallRevoke {
    pub id: RuleId,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallList {
    /// Empty for every namespace.
    #[serde(default)]
    pub namespace: String,
}

impl Validate for FirewallRevoke {}

impl Validate for FirewallList {
    fn validate(&self) -> Result<(), FieldError> {
        let is_usable = self.namespace.is_empty() || self.namespace.parse::<Namespace>().is_ok();
        require(is_usable, "namespace", "give a lower-case DNS label, or nothing for all")
    }
}

/// Loads the saved rules into the kernel, in place of whatever is there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallReconcile {}

impl Validate for FirewallReconcile {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_end_reads_back_as_it_was_written() {
        for text in ["10.210.1.7", "0.0.0.0/0", "web-1", "service:web", "namespace:default"] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), text);
        }
        for bad in ["a; flush ruleset", "10.210.1.256", "10.210.1", "10.0.0.0/33", "::1", ""] {
            assert!(bad.parse::<Selector>().is_err(), "{bad:?}");
        }
    }
}
