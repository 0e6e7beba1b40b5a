use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Validate;
use crate::names::{ContainerName, InvalidName, Namespace};

/// `coolify-<namespace>-mesh`: the host's one bridge, in that namespace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NetworkName(pub Namespace);

impl TryFrom<String> for NetworkName {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        let rule = "write coolify-<namespace>-mesh, where the namespace is a lower-case DNS label";
        let namespace = Namespace::from_network_name(&text);
        namespace.map(Self).ok_or_else(|| InvalidName::new("network name", &text, rule))
    }
}

impl From<NetworkName> for String {
    fn from(name: NetworkName) -> Self {
        name.0.network_name()
    }
}

/// Has the host list a network until it is deleted. Containers may use one that was never created.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworksCreate {
    pub name: NetworkName,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworksList {}

/// Forgets a network that none of this host's containers is in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworksDelete {
    pub name: NetworkName,
}

impl Validate for NetworksCreate {}
impl Validate for NetworksList {}
impl Validate for NetworksDelete {}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkSummary {
    pub name: NetworkName,
    pub namespace: Namespace,
    /// The host's, which all its networks share.
    pub subnet: Ipv4Net,
    /// Those on this host, running or not.
    pub containers: Vec<ContainerName>,
}
