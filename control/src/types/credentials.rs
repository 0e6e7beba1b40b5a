//! A team's logins, keys and certificates. No answer holds a password, or a certificate's key.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CertificateId, KeyId, RegistryId, TeamId};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Registry {
    pub uuid: RegistryId,
    pub host: String,
    pub username: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PrivateKey {
    pub id: i64,
    pub uuid: KeyId,
    pub team_id: TeamId,
    pub name: String,
    pub description: Option<String>,
    pub public_key: Option<String>,
    /// As `ssh-keygen -l` shows it.
    pub fingerprint: Option<String>,
    /// Absent without `read:sensitive` and the permission `reveal_secrets`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub private_key: Option<Secret>,
    pub is_git_related: bool,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Certificates {
    pub certificates: Vec<Certificate>,
    pub orders: Vec<Order>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Certificate {
    pub uuid: CertificateId,
    pub names: Vec<String>,
    pub is_uploaded: bool,
    pub expires_at: String,
    /// When one is ordered in its place.
    pub renews_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Order {
    pub domain: String,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub next_attempt_at: String,
}
