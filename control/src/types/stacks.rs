//! Stacks, which the API calls services as Coolify does, and databases.

use coolmesh_schema::{
    names::{HostId, Namespace},
    secret::Secret,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AppId, Application, DeploymentId, EnvironmentId, StackId, TemplateId};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Stack {
    pub id: i64,
    pub uuid: StackId,
    pub name: String,
    pub description: Option<String>,
    pub environment_id: i64,
    pub environment_uuid: EnvironmentId,
    #[schema(value_type = Option<String>)]
    pub server_uuid: Option<HostId>,
    #[schema(value_type = String)]
    pub namespace: Namespace,
    /// As an application's, over those of its services that count.
    pub status: String,
    pub revision: Option<i64>,
    /// One for each service that has been deployed.
    pub applications: Vec<Application>,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Service {
    #[serde(flatten)]
    pub stack: Stack,
    /// The template that it was made from.
    pub service_type: Option<String>,
    /// Only when it is asked for alone, by somebody who may reveal secrets.
    #[schema(value_type = Option<String>)]
    pub docker_compose_raw: Option<Secret>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Database {
    #[serde(flatten)]
    pub stack: Stack,
    pub database_type: String,
    pub image: String,
    pub is_public: bool,
    pub public_port: Option<u16>,
    pub limits_memory: String,
    pub limits_cpus: String,
    /// The names of the applications that are linked to it.
    pub links: Vec<String>,
    /// With its password. Only when it is asked for alone, by somebody who may reveal secrets.
    #[schema(value_type = Option<String>)]
    pub internal_db_url: Option<Secret>,
}

/// The answer to saving, deploying, stopping or rolling back a stack.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct StackChanged {
    pub message: String,
    pub uuid: StackId,
    pub domains: Vec<String>,
    /// The variables that must be set before it can be deployed.
    pub missing: Vec<String>,
    /// What in its files has no effect, or another than in Docker.
    pub notes: Vec<String>,
    /// In the order that they run.
    pub deployments: Vec<ServiceDeployment>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServiceDeployment {
    pub name: String,
    pub resource_uuid: AppId,
    /// Absent if the service stays as it is.
    pub deployment_uuid: Option<DeploymentId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub number: i64,
    pub is_current: bool,
    /// Whether it has run whole, and so can be gone back to.
    pub has_served: bool,
    pub services: Vec<String>,
    pub created_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Template {
    /// Absent on those that come with coolmesh.
    pub uuid: Option<TemplateId>,
    pub name: String,
    pub description: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Linked {
    pub message: String,
    pub variable: String,
}
