//! Servers that are rented from a provider.

use coolmesh_schema::names::HostId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CloudAccountId;

named! {
    CloudProvider {
        Hetzner "hetzner",
        DigitalOcean "digitalocean",
    }
}

named! {
    /// In `ordering`, the provider has been asked and its answer is not known.
    CloudPhase {
        Queued "queued",
        Ordering "ordering",
        Starting "starting",
        Joining "joining",
        Ready "ready",
        Failed "failed",
        Destroying "destroying",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CloudAccount {
    pub uuid: CloudAccountId,
    pub name: String,
    pub provider: CloudProvider,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CloudLocation {
    pub name: String,
    pub description: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CloudSize {
    pub name: String,
    pub cpus: u64,
    pub memory_mib: u64,
    pub disk_gb: u64,
    /// The lowest of its locations', before tax, in the account's currency.
    pub monthly_price: Option<f64>,
    pub locations: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CloudServer {
    /// The same as its server's.
    #[schema(value_type = String)]
    pub uuid: HostId,
    pub name: String,
    pub account_uuid: CloudAccountId,
    pub location: String,
    pub size: String,
    pub phase: CloudPhase,
    /// It will be destroyed once it is drained.
    pub is_doomed: bool,
    pub provider_id: Option<i64>,
    pub address: Option<String>,
    /// Why it failed, or what it is waiting for.
    pub problem: Option<String>,
}
