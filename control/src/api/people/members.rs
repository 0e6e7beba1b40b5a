//! A team's members, and their roles and grants.

use axum::Json;
use serde::Deserialize;

use super::{teams, users::about};
use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, Change, List, Rows},
        message,
        types::{Access, Grant, Message, Permission, Role, TeamMember, UserId},
    },
    error::{Error, Result},
    store::Member,
};

pub const ACCESS: &str = "role:Role permissions:Permission[] grants:Grant[]";
const MAX_GRANTS: usize = 100;

pub async fn list(call: Call, fields: Fields) -> Result<List<TeamMember>> {
    let (mut rows, mut all) = (call.read().await?, Vec::new());
    for member in fields.slice(rows.members(teams::named(&call)?).await?)?.0 {
        all.push(render(&mut rows, member).await?);
    }
    Ok(List(all))
}

/// A member whom a provider's groups had placed is from then on managed by hand.
pub async fn update(call: Call, fields: Fields) -> Result<Json<TeamMember>> {
    let mut change = call.write().await?;
    let before = find(&mut change, call.id("user", "Member")?).await?;
    change.call().rights().require_to_assign(&before.access)?;
    let access = read_access(&mut change, fields, Some(&before.access)).await?;
    let member = Member { access, provider: None, ..before.clone() };
    change.set_member(&member).await?;
    change.require_owner(&before).await?;
    let user = change.user(member.user_id).await?;
    let (about, member) =
        (about(&user).changed(&before.access, &member.access), render(&mut change, member).await?);
    change.commit(about).await.map(|()| Json(member))
}

pub async fn remove(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let member = find(&mut change, call.id("user", "Member")?).await?;
    change.call().rights().require_to_assign(&member.access)?;
    dismiss(change, &member).await.map(|()| message("Member removed."))
}

pub async fn leave(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let member = find(&mut change, call.user()?.id).await?;
    dismiss(change, &member).await.map(|()| message("You have left the team."))
}

/// A new role brings its own permissions, unless others are given. The caller must be able to assign it.
pub async fn read_access(rows: &mut Rows, mut fields: Fields, current: Option<&Access>) -> Result<Access> {
    const PERMISSIONS: &str = "commands, terminal, reveal_secrets or host_options";
    let role: Option<Role> = fields.json("role", "owner, admin, deployer, viewer or guest");
    let permissions = fields.json("permissions", &format!("a list of {PERMISSIONS}")).map(tidy);
    let expected =
        "a list of objects with project_uuid and role, and perhaps environment_uuid and permissions";
    let given: Option<Vec<GivenGrant>> = fields.json("grants", expected);
    if given.iter().flatten().any(|grant| matches!(grant.role, Role::Guest | Role::Owner)) {
        fields.refuse("grants", "a grant's role is viewer, deployer or admin");
    }
    if given.as_ref().is_some_and(|grants| grants.len() > MAX_GRANTS) {
        fields.refuse("grants", format!("give at most {MAX_GRANTS}"));
    }
    fields.finish()?;
    let role = required("role", role.or(current.map(|it| it.role)))?;
    let kept = current.filter(|it| it.role == role).map(|it| it.permissions.clone());
    let mut grants = current.filter(|_| given.is_none()).map(|it| it.grants.clone()).unwrap_or_default();
    for GivenGrant { project_uuid, environment_uuid, role, permissions } in given.into_iter().flatten() {
        let project = rows.known_project(&project_uuid).await?;
        let environment_uuid = match environment_uuid {
            Some(name) => Some(rows.environment_of(&project, &name).await?.uuid),
            None => None,
        };
        let permissions = permissions.map_or(role.permissions(), tidy);
        grants.push(Grant { project_uuid: project.uuid, environment_uuid, role, permissions });
    }
    let access = Access { role, permissions: permissions.or(kept).unwrap_or(role.permissions()), grants };
    rows.call().rights().require_to_assign(&access).map(|()| access)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenGrant {
    project_uuid: String,
    environment_uuid: Option<String>,
    role: Role,
    permissions: Option<Vec<Permission>>,
}

fn tidy(mut permissions: Vec<Permission>) -> Vec<Permission> {
    permissions.sort();
    permissions.dedup();
    permissions
}

async fn find(rows: &mut Rows, user: UserId) -> Result<Member> {
    let team = rows.call().team()?;
    rows.member(team, user).await?.ok_or(Error::NotFound("Member"))
}

async fn dismiss(mut change: Change, member: &Member) -> Result<()> {
    change.remove_member(member).await?;
    change.require_owner(member).await?;
    let user = change.user(member.user_id).await?;
    change.commit(about(&user).changed(&member.access, &())).await
}

async fn render(rows: &mut Rows, Member { user_id, access, provider, .. }: Member) -> Result<TeamMember> {
    Ok(TeamMember { user: (&rows.user(user_id).await?).into(), access, provider })
}
