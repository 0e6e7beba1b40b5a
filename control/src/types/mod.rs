//! The JSON of the REST API, and the words that the store and the controllers share with it.
//!
//! Names follow Coolify's wherever it has the same thing; times are RFC 3339.

/// An enum whose variants have the same names in JSON, in the database and for people.
macro_rules! named {
    // As a `literal`, the text would be hidden from utoipa, which would list the variants' own names.
    ($(#[$doc:meta])* $name:ident { $($variant:ident $text:tt,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

mod access;
mod applications;
mod backups;
mod billing;
mod cloud;
mod credentials;
mod deployments;
mod fleet;
mod insight;
mod oversight;
mod stacks;
mod triggers;

use std::collections::BTreeMap;

use coolmesh_schema::names::Namespace;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    access::*, applications::*, backups::*, billing::*, cloud::*, credentials::*, deployments::*, fleet::*,
    insight::*, oversight::*, stacks::*, triggers::*,
};
pub use crate::ids::{
    AppId, BackupId, BackupScheduleId, CertificateId, ChannelId, CloudAccountId, ClusterId, ConnectionId,
    DeploymentId, EnvironmentId, InvitationId, KeyId, ProjectId, RegistryId, ReleaseId, RunId, ScheduleId,
    SessionId, StackId, StorageId, TeamId, TemplateId, TokenId, TransferId, UploadId, UserId, VariableId,
    VolumeId,
};

/// Every error, and the answer to a request that has nothing else to say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Message {
    pub message: String,
    /// With 422: what is wrong with each field.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub errors: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Team {
    pub id: TeamId,
    pub name: String,
    pub description: Option<String>,
    pub personal_team: bool,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Project {
    pub id: i64,
    pub uuid: ProjectId,
    pub name: String,
    pub description: Option<String>,
    pub environments: Vec<Environment>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Environment {
    pub id: i64,
    pub uuid: EnvironmentId,
    pub name: String,
    pub description: Option<String>,
    pub project_id: i64,
    pub project_uuid: ProjectId,
    pub cluster_uuid: ClusterId,
    #[schema(value_type = String)]
    pub namespace: Namespace,
    /// Only admins, and members with a grant on it, may do more than view it.
    pub is_protected: bool,
    pub created_at: String,
    pub updated_at: String,
}
