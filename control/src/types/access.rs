//! Users, their credentials, and what they may do in a team.

use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{EnvironmentId, InvitationId, ProjectId, SessionId, Team, TeamId, TokenId, UserId};
pub use crate::model::Ability;

/// `__Host-` has a browser keep it to HTTPS, and take it from no other subdomain.
pub const SESSION_COOKIE: &str = "__Host-coolmesh";
pub const CSRF_HEADER: &str = "x-csrf-token";
/// Which of a session's teams a request is for. By default, the oldest.
pub const TEAM_HEADER: &str = "x-team";

named! {
    /// Each may do all that those before it may. A guest has nothing but their grants.
    Role {
        Guest "guest",
        Viewer "viewer",
        Deployer "deployer",
        Admin "admin",
        Owner "owner",
    }
}

named! {
    /// Admins and owners have them all. All but `reveal_secrets` also take the role of deployer.
    Permission {
        Commands "commands",
        Terminal "terminal",
        RevealSecrets "reveal_secrets",
        HostOptions "host_options",
    }
}

impl Role {
    /// What it comes with, unless others are given.
    pub fn permissions(self) -> Vec<Permission> {
        if self == Self::Deployer { vec![Permission::Commands] } else { Vec::new() }
    }
}

/// A member's rights in one team.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Access {
    pub role: Role,
    pub permissions: Vec<Permission>,
    pub grants: Vec<Grant>,
}

impl Access {
    pub fn of(role: Role) -> Self {
        Self { role, permissions: role.permissions(), grants: Vec::new() }
    }
}

/// A role in one project, or in one of its environments. It adds to the member's role in the team.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    pub project_uuid: ProjectId,
    pub environment_uuid: Option<EnvironmentId>,
    pub role: Role,
    #[schema(required = false)]
    pub permissions: Vec<Permission>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub id: UserId,
    pub name: String,
    pub email: String,
    pub email_verified_at: Option<String>,
    pub two_factor_confirmed_at: Option<String>,
    pub is_administrator: bool,
    pub is_disabled: bool,
    pub created_at: String,
    pub updated_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TeamMember {
    #[serde(flatten)]
    pub user: User,
    #[serde(flatten)]
    pub access: Access,
    /// The provider whose groups decide the role.
    pub provider: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Membership {
    pub team_id: TeamId,
    pub team_name: String,
    #[serde(flatten)]
    pub access: Access,
}

/// Who is asking.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Account {
    /// Absent for the console's tokens.
    pub user: Option<User>,
    /// A token has only its own.
    pub teams: Vec<Membership>,
    /// With a session: what each request that changes something must have as `X-CSRF-Token`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub csrf_token: Option<Secret>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub uuid: SessionId,
    pub address: String,
    pub user_agent: String,
    pub is_current: bool,
    pub created_at: String,
    pub last_used_at: String,
    pub expires_at: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: TokenId,
    pub name: String,
    /// Its owner's address. Absent for the console's.
    pub owner: Option<String>,
    pub abilities: Vec<Ability>,
    pub created_at: String,
    /// To the minute.
    pub last_used_at: Option<String>,
    pub expires_at: Option<String>,
    /// Only when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub token: Option<Secret>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Invitation {
    pub uuid: InvitationId,
    pub email: String,
    #[serde(flatten)]
    pub access: Access,
    pub expires_at: String,
    /// Only when it is made, and only if there is no mail server to send it through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub secret: Option<Secret>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TeamCreated {
    #[serde(flatten)]
    pub team: Team,
    /// For its owner, unless that is the caller.
    pub invitation: Option<Invitation>,
}

/// What lets a user choose a new password, once and within an hour.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Reset {
    #[schema(value_type = String)]
    pub secret: Secret,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TotpSetup {
    /// In base32.
    #[schema(value_type = String)]
    pub secret: Secret,
    /// An `otpauth://` URL, for a QR code.
    #[schema(value_type = String)]
    pub url: Secret,
}

/// Each stands in for one code of the second factor.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RecoveryCodes {
    #[schema(value_type = Vec<String>)]
    pub recovery_codes: Vec<Secret>,
}

named! {
    ProviderKind {
        Oidc "oidc",
        Github "github",
    }
}

/// An identity provider. No answer holds its client secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Provider {
    pub name: String,
    pub kind: ProviderKind,
    /// OpenID Connect's issuer, or the address of GitHub's site.
    pub issuer: String,
    pub client_id: String,
    /// Asked for beside those that signing in takes.
    pub scopes: Vec<String>,
    pub groups_claim: String,
    pub groups: Vec<GroupRole>,
}

/// Whoever is in the provider's group has this role in the team.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupRole {
    /// On GitHub, `organisation` or `organisation/team`.
    pub group: String,
    pub team_id: TeamId,
    pub role: Role,
}

/// A provider, as somebody who has yet to sign in sees it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SignInOption {
    pub name: String,
    /// Where to send the browser.
    pub url: String,
}
