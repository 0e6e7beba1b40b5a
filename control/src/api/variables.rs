//! Variables: an application's own, and those that a team, project or environment shares.
//! A change takes effect at the next deployment.

use std::collections::HashMap;

use axum::{
    Json,
    extract::{Path, State},
};
use coolmesh_schema::primitives::{EnvVar, InvalidEnvVar};
use serde_json::{Map, Value};

use super::{
    Created, applications,
    caller::{Reader, Writer},
    created,
    fields::{Fields, required},
    message, projects,
    types::{EnvironmentVariable, Message, TeamId},
};
use crate::{
    error::{Error, Result},
    serve::Context,
    store::{Scope, SharedVariables, Tx, Variable, VariableChange},
};

const MISSING: Error = Error::NotFound("Environment variable");

type Params = HashMap<String, String>;

/// Whose variables a route is about.
struct Owner {
    scope: Scope,
    /// These two are an application's.
    previews: Option<Scope>,
    shared: Option<SharedVariables>,
    sees_secrets: bool,
}

pub async fn list(
    State(context): State<Context>,
    caller: Reader,
    Path(path): Path<Params>,
) -> Result<Json<Vec<EnvironmentVariable>>> {
    let mut tx = context.store.read().await?;
    let (owner, mut all) =
        (Owner::find(&mut tx, caller.team, caller.sees_secrets(), &path).await?, Vec::new());
    for scope in owner.scopes() {
        all.extend(tx.variables(scope).await?.iter().map(|variable| owner.render(scope, variable)));
    }
    Ok(Json(all))
}

pub async fn create(
    State(context): State<Context>,
    caller: Writer,
    Path(path): Path<Params>,
    fields: Fields,
) -> Result<Created<EnvironmentVariable>> {
    set_one(&context, &caller, &path, fields, false).await
}

/// By its key or, as Coolify has it for shared ones, by the id in the path.
pub async fn update(
    State(context): State<Context>,
    caller: Writer,
    Path(path): Path<Params>,
    fields: Fields,
) -> Result<Created<EnvironmentVariable>> {
    set_one(&context, &caller, &path, fields, true).await
}

pub async fn bulk(
    State(context): State<Context>,
    caller: Writer,
    Path(path): Path<Params>,
    mut fields: Fields,
) -> Result<Created<Vec<EnvironmentVariable>>> {
    let mut tx = context.store.write().await?;
    let owner = Owner::find(&mut tx, caller.team, caller.sees_secrets(), &path).await?;
    let items: Option<Vec<_>> =
        fields.take("data", "a list of objects", |value| serde_json::from_value(value).ok());
    fields.finish()?;
    let read = |(index, item)| match owner.change(Fields::new(item), None) {
        Err(Error::Invalid(problems)) => Err(Error::Invalid(
            problems.into_iter().map(|(name, why)| (format!("data.{index}.{name}"), why)).collect(),
        )),
        other => other,
    };
    let mut changes =
        required("data", items)?.into_iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
    let mut saved = Vec::new();
    for scope in owner.scopes() {
        let own: Vec<_> =
            changes.extract_if(.., |(its, _)| *its == scope).map(|(_, change)| change).collect();
        let mut all = tx.set_variables(scope, "data", &own).await?;
        all.retain(|variable| own.iter().any(|change| change.pair.key() == variable.pair.key()));
        saved.extend(all.iter().map(|variable| owner.render(scope, variable)));
    }
    tx.commit().await?;
    created(saved)
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path(path): Path<Params>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let owner = Owner::find(&mut tx, caller.team, false, &path).await?;
    let (scope, variable) = owner.named(&mut tx, &path).await?.ok_or(MISSING)?;
    tx.delete_variable(scope, &variable).await?;
    tx.commit().await?;
    Ok(message("Environment variable deleted."))
}

/// The objects `env` and `build_env` of a request that saves an application. A key may be in both.
pub fn of_application(fields: &mut Fields) -> Vec<VariableChange> {
    let mut read = |name| {
        let object: Map<_, _> =
            fields.take(name, "an object", |value| value.as_object().cloned()).unwrap_or_default();
        let pair = |(key, value): (&String, &Value)| {
            let pair = value.as_str().ok_or("a value must be a string".to_owned());
            fields.check(
                name,
                pair.and_then(|value| EnvVar::new(key, value).map_err(|error| error.to_string())),
            )
        };
        Vec::from_iter(object.iter().filter_map(pair))
    };
    let (running, building) = (read("env"), read("build_env"));
    let change = |pair, is_runtime, is_buildtime| VariableChange {
        pair,
        is_literal: None,
        is_runtime,
        is_buildtime,
        is_shown_once: None,
    };
    let mut changes = Vec::new();
    for pair in building {
        if running.iter().any(|twin| twin.key() == pair.key() && *twin != pair) {
            fields.refuse("build_env", "a variable has one value, for the build and the replicas alike");
        }
        changes.push(change(pair, Some(false), Some(true)));
    }
    changes.extend(running.into_iter().map(|pair| change(pair, Some(true), None)));
    changes
}

async fn set_one(
    context: &Context,
    caller: &Writer,
    path: &Params,
    fields: Fields,
    should_exist: bool,
) -> Result<Created<EnvironmentVariable>> {
    let mut tx = context.store.write().await?;
    let owner = Owner::find(&mut tx, caller.team, caller.sees_secrets(), path).await?;
    let named = owner.named(&mut tx, path).await?;
    let (scope, mut change) = owner.change(fields, named.as_ref().map(|(_, variable)| &variable.pair))?;
    let key = change.pair.key().to_owned();
    let is_it = |variable: &Variable| variable.pair.key() == key;
    match (tx.variables(scope).await?.iter().any(is_it), should_exist) {
        (true, false) => {
            return Err(Error::Conflict(
                "Environment variable already exists. Use PATCH request to update it.".into(),
            ));
        }
        (false, true) => return Err(MISSING),
        // As in Coolify.
        (false, false) => change.is_buildtime = change.is_buildtime.or(Some(true)),
        (true, true) => {}
    }
    let saved = tx.set_variables(scope, "value", &[change]).await?.into_iter().find(is_it);
    tx.commit().await?;
    created(owner.render(scope, &saved.ok_or(MISSING)?))
}

impl Owner {
    async fn find(tx: &mut Tx, team: TeamId, sees_secrets: bool, path: &Params) -> Result<Self> {
        let sharing = |scope| Ok(Self { scope, previews: None, shared: None, sees_secrets });
        if let Some(app) = path.get("app") {
            let app = applications::find(tx, team, app).await?;
            let (previews, shared) =
                (Some(Scope::Previews(app.uuid.clone())), Some(tx.shared_variables(&app).await?));
            return Ok(Self { scope: Scope::Application(app.uuid), previews, shared, sees_secrets });
        }
        let Some(project) = path.get("project") else { return sharing(Scope::Team(team)) };
        let project = projects::find(tx, team, project).await?;
        match path.get("environment") {
            Some(name) => sharing(Scope::Environment(tx.environment(&project, name).await?.uuid)),
            None => sharing(Scope::Project(project.uuid)),
        }
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        [&self.scope].into_iter().chain(&self.previews)
    }

    /// The variable that the path names, if it names one.
    async fn named(&self, tx: &mut Tx, path: &Params) -> Result<Option<(&Scope, Variable)>> {
        let Some(id) = path.get("variable") else { return Ok(None) };
        for scope in self.scopes() {
            if let Some(variable) = tx.variable(scope, id).await? {
                return Ok(Some((scope, variable)));
            }
        }
        Err(MISSING)
    }

    fn change(&self, mut fields: Fields, current: Option<&EnvVar>) -> Result<(&Scope, VariableChange)> {
        let key = fields.parsed("key").or(current.map(|pair| pair.key().to_owned()));
        if current.is_some_and(|pair| key.as_deref() != Some(pair.key())) {
            fields.refuse("key", "it cannot change, since other variables refer to it");
        }
        let value = fields.exact("value").or(current.map(|pair| pair.value().to_owned()));
        let [is_literal, is_shown_once, is_runtime, is_buildtime] =
            ["is_literal", "is_shown_once", "is_runtime", "is_buildtime"].map(|name| fields.flag(name));
        let scope =
            self.previews.as_ref().filter(|_| fields.flag("is_preview") == Some(true)).unwrap_or(&self.scope);
        fields.ignore(&["is_multiline"]);
        fields.finish()?;
        let pair = EnvVar::new(&required("key", key)?, &required("value", value)?);
        let pair = pair.map_err(|error| {
            Error::invalid(if error == InvalidEnvVar::Key { "key" } else { "value" }, error)
        })?;
        Ok((scope, VariableChange { pair, is_literal, is_runtime, is_buildtime, is_shown_once }))
    }

    fn render(&self, scope: &Scope, variable: &Variable) -> EnvironmentVariable {
        let value = (self.sees_secrets && !variable.is_shown_once).then(|| variable.pair.value().to_owned());
        let resolved = self.shared.as_ref().map(|shared| shared.resolve(variable));
        let is_shared = resolved.as_ref().is_some_and(|it| !matches!(it, Ok((_, used)) if used.is_empty()));
        let real_value = match resolved {
            Some(Ok((real, used))) if used.iter().all(|part| !part.is_shown_once) => {
                value.as_ref().map(|_| real)
            }
            Some(_) => None,
            None => value.clone(),
        };
        EnvironmentVariable {
            id: variable.id,
            uuid: variable.uuid.clone(),
            key: variable.pair.key().into(),
            real_value: real_value.map(Into::into),
            value: value.map(Into::into),
            is_literal: variable.is_literal,
            is_multiline: variable.pair.value().contains('\n'),
            is_preview: matches!(scope, Scope::Previews(_)),
            is_runtime: variable.is_runtime,
            is_buildtime: variable.is_buildtime,
            is_shared,
            is_shown_once: variable.is_shown_once,
            created_at: variable.created_at.rfc3339(),
            updated_at: variable.updated_at.rfc3339(),
        }
    }
}
