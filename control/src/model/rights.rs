//! Every decision on who may do what, and where. No I/O.
//!
//! A request has the rights of its user at that moment, less whatever its token's abilities leave out.

use super::{Abilities, Ability};
use crate::{
    error::{Error, Result},
    ids::{EnvironmentId, ProjectId, TeamId},
    types::{Access, Permission, Role},
};

/// What a route, or one part of a request, takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Any valid credential.
    Identity,
    /// To be a person, acting on their own account.
    Account,
    Administrator,
    /// To be in the team, if only as a guest.
    Membership,
    /// To make and delete one's own tokens, or to leave.
    OwnMembership,
    View,
    /// Applications, their variables and their connections.
    Configure,
    Deploy,
    /// Projects, environments, servers, and whatever else the whole team shares.
    Manage,
    Members,
    Audit,
    /// To make or unmake owners.
    Ownership,
    Special(Permission),
}

impl Need {
    pub const COMMANDS: Self = Self::Special(Permission::Commands);
    pub const TERMINAL: Self = Self::Special(Permission::Terminal);
    pub const REVEAL: Self = Self::Special(Permission::RevealSecrets);
    pub const HOST_OPTIONS: Self = Self::Special(Permission::HostOptions);

    /// What a token must have for it.
    pub fn ability(self) -> Option<Ability> {
        Some(match self {
            Self::Identity => return None,
            Self::Membership | Self::View => Ability::Read,
            Self::Audit | Self::REVEAL => Ability::ReadSensitive,
            Self::Configure | Self::Manage | Self::HOST_OPTIONS => Ability::Write,
            Self::Deploy | Self::COMMANDS | Self::TERMINAL => Ability::Deploy,
            Self::Account | Self::Administrator | Self::OwnMembership | Self::Members | Self::Ownership => {
                Ability::Root
            }
        })
    }

    pub fn is_of_a_team(self) -> bool {
        !matches!(self, Self::Identity | Self::Account | Self::Administrator)
    }

    fn least_role(self) -> Role {
        match self {
            Self::Membership | Self::OwnMembership => Role::Guest,
            Self::View | Self::REVEAL => Role::Viewer,
            Self::Configure | Self::Deploy | Self::Special(_) => Role::Deployer,
            Self::Manage | Self::Members | Self::Audit => Role::Admin,
            Self::Ownership | Self::Identity | Self::Account | Self::Administrator => Role::Owner,
        }
    }

    /// Completes "This takes ...".
    pub fn describe(self) -> String {
        match self {
            Self::Identity => "a credential".into(),
            Self::Account => "a user's own session or token".into(),
            Self::Administrator => "an administrator of the installation".into(),
            Self::Membership | Self::OwnMembership => "a member of the team".into(),
            Self::Special(it) => {
                format!("the permission {} and the role {}", it.name(), self.least_role().name())
            }
            _ => format!("the role {}", self.least_role().name()),
        }
    }
}

/// Where in a team a row is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub project: Option<&'a ProjectId>,
    pub environment: Option<&'a EnvironmentId>,
    pub is_protected: bool,
}

impl<'a> Place<'a> {
    pub const TEAM: Self = Self { project: None, environment: None, is_protected: false };

    pub fn project(project: &'a ProjectId) -> Self {
        Self { project: Some(project), ..Self::TEAM }
    }
}

/// The place of a row that may outlive its environment, and is then the whole team's.
#[derive(Clone, serde::Deserialize)]
pub struct Home {
    pub project_uuid: Option<ProjectId>,
    pub home_uuid: Option<EnvironmentId>,
    pub is_protected: bool,
}

impl Home {
    /// With none, it may hold what was a protected environment's.
    pub fn place(&self) -> Place<'_> {
        let is_protected = self.is_protected || self.home_uuid.is_none();
        Place { project: self.project_uuid.as_ref(), environment: self.home_uuid.as_ref(), is_protected }
    }
}

#[derive(Clone)]
pub struct Rights {
    pub membership: Option<(TeamId, Access)>,
    /// A session has none, and is not limited by them.
    pub abilities: Option<Abilities>,
    pub is_person: bool,
    pub is_administrator: bool,
}

impl Rights {
    /// The first check of every request. The place is checked when a row is found.
    pub fn require_somewhere(&self, need: Need) -> Result<()> {
        let grants = self.membership.iter().flat_map(|(_, access)| &access.grants);
        let mut places = grants.map(|grant| Place {
            environment: grant.environment_uuid.as_ref(),
            ..Place::project(&grant.project_uuid)
        });
        if places.any(|place| self.allows(need, place)) { Ok(()) } else { self.require(need, Place::TEAM) }
    }

    /// A row that the caller may not even view is one that does not exist.
    pub fn admit(&self, need: Need, place: Place, what: &'static str) -> Result<()> {
        if self.sees(place) { self.require(need, place) } else { Err(Error::NotFound(what)) }
    }

    pub fn require(&self, need: Need, place: Place) -> Result<()> {
        let why = match self.lacking(need) {
            Some(ability) => format!("Missing required permissions: {}", ability.name()),
            None if self.holds(need, place) => return Ok(()),
            None if self.holds(need, Place { is_protected: false, ..place }) => {
                "This affects a protected environment, which takes an admin or a grant on that environment."
                    .into()
            }
            None => format!("This takes {}.", need.describe()),
        };
        Err(Error::Forbidden(why))
    }

    pub fn allows(&self, need: Need, place: Place) -> bool {
        self.lacking(need).is_none() && self.holds(need, place)
    }

    /// Whether it exists, for the caller. A token that cannot read may still act on it.
    pub fn sees(&self, place: Place) -> bool {
        self.holds(Need::View, place)
    }

    /// Whether the caller may view it or any part of it.
    pub fn knows(&self, project: &ProjectId) -> bool {
        let mut grants = self.membership.iter().flat_map(|(_, access)| &access.grants);
        self.sees(Place::TEAM) || grants.any(|grant| grant.project_uuid == *project)
    }

    /// What it takes to give somebody this access, or to take it from them.
    pub fn require_to_assign(&self, access: &Access) -> Result<()> {
        self.require(if access.role == Role::Owner { Need::Ownership } else { Need::Members }, Place::TEAM)
    }

    fn lacking(&self, need: Need) -> Option<Ability> {
        need.ability().filter(|needed| self.abilities.as_ref().is_some_and(|held| !held.allow(*needed)))
    }

    /// By who the caller is, whatever their token.
    fn holds(&self, need: Need, place: Place) -> bool {
        let access = match (need, &self.membership) {
            (Need::Identity, _) => return true,
            (Need::Account, _) => return self.is_person,
            (Need::Administrator, _) => return self.is_administrator,
            (_, None) => return false,
            (_, Some((_, access))) => access,
        };
        let gives = |role: Role, permissions: &[Permission], names_the_environment: bool| {
            let is_admin = role >= Role::Admin;
            let is_let_in = !place.is_protected || need == Need::View || is_admin || names_the_environment;
            let is_permitted =
                if let Need::Special(it) = need { is_admin || permissions.contains(&it) } else { true };
            role >= need.least_role() && is_let_in && is_permitted
        };
        gives(access.role, &access.permissions, false)
            || access.grants.iter().any(|grant| {
                let environment = grant.environment_uuid.as_ref();
                place.project == Some(&grant.project_uuid)
                    && environment.is_none_or(|it| place.environment == Some(it))
                    && gives(grant.role, &grant.permissions, environment.is_some())
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Grant;

    fn member(access: Access) -> Rights {
        Rights {
            membership: Some((TeamId(1), access)),
            abilities: None,
            is_person: true,
            is_administrator: false,
        }
    }

    #[test]
    fn no_permission_lets_a_viewer_run_anything() {
        let all = vec![
            Permission::Commands,
            Permission::Terminal,
            Permission::HostOptions,
            Permission::RevealSecrets,
        ];
        let viewer = member(Access { permissions: all, ..Access::of(Role::Viewer) });
        let needs = [Need::COMMANDS, Need::TERMINAL, Need::HOST_OPTIONS, Need::REVEAL];
        assert_eq!(needs.map(|need| viewer.allows(need, Place::TEAM)), [false, false, false, true]);
    }

    #[test]
    fn protection_yields_to_an_admin_or_a_grant_that_names_the_environment() {
        let (project, environment) = (ProjectId::generate(), EnvironmentId::generate());
        let place = Place { project: Some(&project), environment: Some(&environment), is_protected: true };
        let granted = |role, environment_uuid| {
            let grant =
                Grant { project_uuid: project.clone(), environment_uuid, role, permissions: Vec::new() };
            Access { grants: vec![grant], ..Access::of(Role::Guest) }
        };
        for (access, deploys) in [
            (Access::of(Role::Deployer), false),
            (Access::of(Role::Admin), true),
            (granted(Role::Deployer, None), false),
            (granted(Role::Admin, None), true),
            (granted(Role::Deployer, Some(environment.clone())), true),
            (granted(Role::Viewer, Some(environment.clone())), false),
        ] {
            let rights = member(access.clone());
            assert_eq!(rights.allows(Need::Deploy, place), deploys, "{access:?}");
            assert!(rights.allows(Need::View, place), "{access:?}");
        }
        assert!(!member(granted(Role::Admin, None)).allows(Need::Members, Place::TEAM));
    }
}
