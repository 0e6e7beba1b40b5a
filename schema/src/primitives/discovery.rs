use std::{net::Ipv4Addr, num::NonZeroU16};

use serde::{Deserialize, Serialize};

use super::{FieldError, HealthCheck, Validate, require};
use crate::{
    eviction::Eviction,
    facts::{Change, EndpointFact, Member, Position},
    names::{ContainerName, EndpointId, HostId, Namespace, ServiceName},
};

/// The most endpoints in one `services.register` or `services.unregister`.
pub const MAX_ENDPOINTS_PER_REQUEST: usize = 5000;
/// The longest that `mesh.watch` and `mesh.wait` hold a request.
pub const MAX_WAIT_MS: u64 = 600_000;

/// Publishes endpoints of this host, all or none, replacing any with the same ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicesRegister {
    pub endpoints: Vec<Registration>,
    /// New ones start out draining, so that firewalls can open before DNS gives them out. Others stay as they are.
    #[serde(default)]
    pub stage: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub id: EndpointId,
    pub service: ServiceName,
    pub namespace: Namespace,
    pub port: NonZeroU16,
    /// A container on this host. The endpoint shares its health, and goes when it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerName>,
    /// Something outside containers, instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Ipv4Addr>,
    /// For an address. Without a probe, it always counts as healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<HealthCheck>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<u64>,
}

impl Validate for ServicesRegister {
    fn validate(&self) -> Result<(), FieldError> {
        require_batch(self.endpoints.len(), "endpoints")?;
        self.endpoints.iter().enumerate().try_for_each(|(index, endpoint)| {
            endpoint
                .validate()
                .map_err(|error| FieldError { field: format!("endpoints[{index}].{}", error.field), ..error })
        })
    }
}

impl Validate for Registration {
    fn validate(&self) -> Result<(), FieldError> {
        require(
            self.container.is_some() != self.address.is_some(),
            "container",
            "give a container or an address",
        )?;
        let Some(probe) = &self.probe else { return Ok(()) };
        require(self.address.is_some(), "probe", "a container's probe is given when it is created")?;
        require(probe.command.is_empty(), "probe", "only a container's probe can be a command")?;
        probe.validate_as("probe")
    }
}

fn require_batch(len: usize, field: &str) -> Result<(), FieldError> {
    require(
        len <= MAX_ENDPOINTS_PER_REQUEST,
        field,
        &format!("one request may hold {MAX_ENDPOINTS_PER_REQUEST}"),
    )
}

/// Withdraws endpoints of this host. Ids that it does not have are passed over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicesUnregister {
    pub ids: Vec<EndpointId>,
    /// Take them out of DNS only, and leave the firewall open for requests in flight.
    #[serde(default)]
    pub drain: bool,
}

impl Validate for ServicesUnregister {
    fn validate(&self) -> Result<(), FieldError> {
        require_batch(self.ids.len(), "ids")
    }
}

/// Lists the endpoints of every host, as this replica knows them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicesEndpoints {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedEndpoint {
    pub host_id: HostId,
    pub host_alive: bool,
    #[serde(flatten)]
    pub endpoint: EndpointFact,
}

/// Asks this host's DNS about a name in its own zones.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsLookup {
    pub name: String,
    /// A record type, such as `A` (the default), `SRV` or `PTR`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsAnswer {
    /// `NOERROR`, `NXDOMAIN` or `REFUSED`.
    pub status: String,
    /// Each record's data, as in a zone file, sorted.
    pub records: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsStats {}

/// Counts since coold started.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsCounters {
    pub queries: u64,
    pub nxdomain: u64,
    pub truncated: u64,
    pub malformed: u64,
    pub forwarded: u64,
    pub cache_hits: u64,
    pub forward_failures: u64,
}

/// Dumps the replica. `output` holds the JSON `{limit, tables: [{name, columns, rows}]}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CorrosionTables {
    /// Rows per table, held to 1 to 1,000.
    #[serde(default = "default_table_limit")]
    pub limit: u32,
}

fn default_table_limit() -> u32 {
    200
}

/// Lists every host that this replica knows, itself included.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshMembers {}

/// Follows this replica. It answers once there is something after `cursor` (a changed row, or a
/// member whose state changed), or after `wait_ms` with no changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshWatch {
    /// From the previous page. With none, the answer is a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    #[serde(default)]
    pub wait_ms: u64,
}

/// A place in one run of one replica. Opaque; any other replica treats it as a gap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cursor(pub String);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchPage {
    pub cursor: Cursor,
    /// `changes` holds every row: forget what came before.
    pub snapshot: bool,
    /// The snapshot was sent because the cursor could not be resumed.
    pub gap: bool,
    /// In order. The rows of hosts that are down are included.
    pub changes: Vec<OwnedChange>,
    /// Every member, on every page.
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnedChange {
    pub owner: HostId,
    pub change: Change,
}

/// Answers once this host has applied these writes to its DNS, firewall and WireGuard, or fails
/// with a timeout after `wait_ms`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshWait {
    pub positions: Vec<Position>,
    #[serde(default = "default_wait_ms")]
    pub wait_ms: u64,
}

fn default_wait_ms() -> u64 {
    10_000
}

fn require_wait(wait_ms: u64) -> Result<(), FieldError> {
    require(wait_ms <= MAX_WAIT_MS, "wait_ms", &format!("it may be at most {MAX_WAIT_MS}"))
}

impl Validate for MeshWatch {
    fn validate(&self) -> Result<(), FieldError> {
        require_wait(self.wait_ms)
    }
}

impl Validate for MeshWait {
    fn validate(&self) -> Result<(), FieldError> {
        require_wait(self.wait_ms)
    }
}

/// Bars a host from the cluster for good. Any one member may be told, and tells the rest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MeshEvict {
    pub eviction: Eviction,
}

impl Validate for MeshEvict {}
impl Validate for ServicesEndpoints {}
impl Validate for DnsLookup {}
impl Validate for DnsStats {}
impl Validate for CorrosionTables {}
impl Validate for MeshMembers {}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::primitives::tests::parse;

    #[test]
    fn an_endpoint_has_a_container_or_an_address() {
        let register = |mut endpoint: Value| {
            let common = json!({"id": "e", "service": "db", "namespace": "default", "port": 5432});
            endpoint.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
            parse(json!({"type": "services.register", "endpoints": [endpoint]}))
        };
        assert!(register(json!({"container": "db-1"})).is_ok());
        assert!(register(json!({"address": "192.0.2.7"})).is_ok());
        assert!(register(json!({})).unwrap_err().contains("endpoints[0]"));
        assert!(register(json!({"container": "db-1", "address": "192.0.2.7"})).is_err());
    }
}
