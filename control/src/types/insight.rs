//! What is going on, and why: the fleet, usage, names, the firewall, and a deployment's course.

use std::{collections::BTreeMap, net::Ipv4Addr, num::NonZeroU16};

use coolmesh_schema::{
    facts::{ContainerState, Health, Resources},
    names::{ContainerName, HostId, Region},
    primitives::{RuleProtocol, Sample},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{AppId, ConnectionId, EnvironmentId, State};

/// How a cluster's servers stand to each other.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Topology {
    /// The server whose replica this is read from.
    #[schema(value_type = Option<String>)]
    pub via: Option<HostId>,
    /// How long ago that replica last answered.
    pub age_ms: Option<u64>,
    /// How many writes it has heard of and not yet applied.
    pub lag: u64,
    /// The address of the control node that leads.
    pub leader: Option<String>,
    pub control_nodes: usize,
    pub servers: Vec<MappedServer>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MappedServer {
    #[schema(value_type = String)]
    pub uuid: HostId,
    /// Servers on one side hear each other, and 0 is `via`'s. Absent if no replica that is followed hears it.
    pub side: Option<usize>,
    /// It has a stream to Flux, and has not been found silent on it.
    pub answers: bool,
    /// From `via`.
    pub round_trip_us: Option<u64>,
    /// How many of its writes `via` has heard of and not yet applied.
    pub lag: u64,
    pub containers: usize,
    pub version: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub resources: Option<Resources>,
}

/// Two regions, as a server of the first sees the second.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RegionLink {
    #[schema(value_type = String)]
    pub from: Region,
    #[schema(value_type = String)]
    pub to: Region,
    /// The median, of the servers there that it hears and has measured.
    pub round_trip_us: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServerContainer {
    #[schema(value_type = String)]
    pub name: ContainerName,
    /// Absent unless it is a replica of one of the caller's.
    pub application_uuid: Option<AppId>,
    pub application_name: Option<String>,
    pub image: String,
    #[schema(value_type = String)]
    pub state: ContainerState,
    #[schema(value_type = String)]
    pub health: Health,
    #[schema(value_type = String)]
    pub address: Ipv4Addr,
    pub restarts: u32,
}

/// Up to an hour of what a server uses, or of what an application's containers on it use together.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub server_name: String,
    pub step_seconds: u64,
    #[schema(value_type = Vec<Object>)]
    pub samples: Vec<Sample>,
    /// Why they could not be read.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Lookup {
    /// In full.
    pub name: String,
    /// The commonest first.
    pub answers: Vec<LookupAnswer>,
}

/// What some servers answer, all alike.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct LookupAnswer {
    pub servers: Vec<String>,
    /// `NOERROR`, `NXDOMAIN`, `REFUSED`, or `UNKNOWN` if they could not be asked.
    pub status: String,
    pub addresses: Vec<String>,
    /// Of the first 100 things that have the name.
    pub candidates: Vec<Candidate>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Candidate {
    pub name: String,
    pub address: String,
    pub server_name: String,
    pub is_given: bool,
    pub reason: String,
}

/// Whether one replica may open connections to another, by the rules that their servers hold now.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Reach {
    pub is_allowed: bool,
    #[schema(value_type = String)]
    pub source: ContainerName,
    #[schema(value_type = String)]
    pub target: ContainerName,
    /// The one or two whose firewalls the traffic passes.
    pub servers: Vec<String>,
    pub rules: Vec<MatchedRule>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct MatchedRule {
    pub id: String,
    /// Where it comes from.
    pub reason: String,
    #[schema(value_type = String)]
    pub protocol: RuleProtocol,
    /// With none, every port.
    pub ports: Vec<u16>,
    /// The servers that lack it, so that it does not let the traffic through.
    pub missing_on: Vec<String>,
}

/// A deployment's course, and what it changes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// In order. A rollout goes through some states once for each batch.
    pub steps: Vec<Step>,
    /// The number of the release that it is compared with: the one that served when it began.
    pub previous_release: Option<i64>,
    /// By field: `{"from", "to"}`, or for a secret `added`, `changed` or `removed`.
    pub changes: BTreeMap<String, Value>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub state: State,
    /// After the deployment was queued.
    pub start_ms: u64,
    /// So far, if it is under way.
    pub duration_ms: u64,
}

named! {
    ResourceKind {
        Application "application",
        Service "service",
        Database "database",
    }
}

/// An application, a service or a database, in few enough words to list thousands.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub uuid: String,
    pub kind: ResourceKind,
    pub name: String,
    pub environment_uuid: EnvironmentId,
    pub status: String,
    /// An application's image or repository, or a database's engine.
    pub source: Option<String>,
    pub fqdn: Option<String>,
    /// It has been deployed, and not stopped since.
    pub is_wanted: bool,
    pub replicas: u32,
    pub serving: u32,
    /// What runs for it: itself, or each of its services.
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Part {
    pub uuid: AppId,
    pub name: String,
    /// Its name in DNS, if it has a port.
    pub address: Option<String>,
    pub connections: Vec<Edge>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    pub uuid: ConnectionId,
    pub target_uuid: AppId,
    pub target_name: String,
    #[schema(value_type = String)]
    pub protocol: RuleProtocol,
    #[schema(value_type = Option<u16>)]
    pub port: Option<NonZeroU16>,
    /// On a link to a database: the variable that holds its URL.
    pub variable: Option<String>,
}
