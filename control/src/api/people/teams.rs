//! The version, and teams.

use axum::Json;

use super::invitations;
use crate::{
    api::{
        fields::{Fields, required, set},
        gate::{Call, Created, List},
        types::{Access, Role, Team, TeamCreated, TeamId},
    },
    error::{Error, Result},
    model::{About, Email},
    store::{self, Member},
};

/// The caller's, which the path may name too.
pub fn named(call: &Call) -> Result<TeamId> {
    let team = call.team()?;
    call.param("team")
        .is_none_or(|given| given.parse() == Ok(team))
        .then_some(team)
        .ok_or(Error::NotFound("Team"))
}

pub async fn version(_: Call, _: Fields) -> Result<&'static str> {
    Ok(coolmesh_schema::VERSION)
}

pub async fn show(call: Call, _: Fields) -> Result<Json<Team>> {
    Ok(Json(call.read().await?.team(named(&call)?).await?.into()))
}

/// A token is of one team. A session's others are in its account.
pub async fn list(call: Call, fields: Fields) -> Result<List<Team>> {
    fields.slice([show(call, Fields::default()).await?.0])
}

pub async fn all(call: Call, fields: Fields) -> Result<List<Team>> {
    fields.slice(call.read().await?.all_teams().await?.into_iter().map(Into::into))
}

/// Its owner is invited, or else is the caller.
pub async fn create(call: Call, mut fields: Fields) -> Result<Created<TeamCreated>> {
    let (name, description, owner) =
        (fields.name(), fields.description().flatten(), fields.parsed::<Email>("owner"));
    fields.finish()?;
    let (name, access, mut change) = (required("name", name)?, Access::of(Role::Owner), call.write().await?);
    let team_id = change.create_team(&name).await?;
    let mut team = store::Team { description, ..change.team(team_id).await? };
    change.update_team(&mut team).await?;
    let mut invitation = None;
    match (&owner, &call.principal().user) {
        (None, Some(user)) => {
            change.set_member(&Member { team_id, user_id: user.id, access, provider: None }).await?
        }
        _ => {
            invitation = Some(
                invitations::invite(&mut change, team_id, required("owner", owner.clone())?, access).await?,
            )
        }
    }
    change.commit(About::new("team", team_id, name).noting("owner", owner)).await?;
    Ok(Created(TeamCreated { team: team.into(), invitation }))
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<Team>> {
    let mut change = call.write().await?;
    let mut team = change.team(call.team()?).await?;
    let before = Team::from(team.clone());
    set(&mut team.name, fields.name());
    set(&mut team.description, fields.description());
    fields.finish()?;
    change.update_team(&mut team).await?;
    let team = Team::from(team);
    change.commit(About::new("team", team.id, &team.name).changed(&before, &team)).await?;
    Ok(Json(team))
}

impl From<store::Team> for Team {
    fn from(store::Team { id, name, description, created_at, updated_at }: store::Team) -> Self {
        Self {
            id,
            name,
            description,
            personal_team: false,
            created_at: created_at.rfc3339(),
            updated_at: updated_at.rfc3339(),
        }
    }
}
