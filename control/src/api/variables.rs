//! Variables: an application's or a stack's own, and those that a team, project or environment shares.
//! A change takes effect at the next deployment.

use axum::Json;
use coolmesh_schema::primitives::{EnvVar, InvalidEnvVar};
use serde_json::{Map, Value};

use super::{
    applications,
    fields::{Fields, required},
    gate::{Call, Created, List, Rows},
    message,
    types::{EnvironmentVariable, Message},
};
use crate::{
    error::{Error, Result},
    model::{About, Level, Need, Place},
    store::{Scope, SharedVariables, Variable, VariableChange},
};

const MISSING: Error = Error::NotFound("Environment variable");

pub const FIELDS: &str =
    "key value is_literal:boolean is_shown_once:boolean is_runtime:boolean is_buildtime:boolean
    is_preview:boolean reveal:boolean";
pub const FILTERS: &str = "key reveal:boolean";
pub const BULK: &str = "data!:object[] reveal:boolean";

/// Whose variables a route is about.
struct Owner {
    scope: Scope,
    /// These two are an application's.
    previews: Option<Scope>,
    shared: Option<SharedVariables>,
    about: About,
    sees_secrets: bool,
}

pub async fn list(call: Call, mut fields: Fields) -> Result<List<EnvironmentVariable>> {
    let mut rows = call.read().await?;
    let (owner, mut all) = (Owner::find(&mut rows).await?.showing(&mut fields), Vec::new());
    for scope in owner.scopes() {
        all.extend(rows.variables(scope).await?.iter().map(|variable| owner.render(scope, variable)));
    }
    drop(rows);
    if let Some(key) = fields.parsed::<String>("key") {
        all.retain(|variable| variable.key == key);
    }
    let page = fields.slice(all)?;
    owner.note_shown(&call, &page.0).await.map(|()| page)
}

pub async fn create(call: Call, fields: Fields) -> Result<Created<EnvironmentVariable>> {
    set_one(&call, fields, false).await
}

/// Coolify names a shared one by the id in the path, and answers with another status.
pub async fn update_shared(call: Call, fields: Fields) -> Result<Json<EnvironmentVariable>> {
    Ok(Json(update(call, fields).await?.0))
}

/// By its key.
pub async fn update(call: Call, fields: Fields) -> Result<Created<EnvironmentVariable>> {
    set_one(&call, fields, true).await
}

pub async fn bulk(call: Call, mut fields: Fields) -> Result<Created<List<EnvironmentVariable>>> {
    let mut change = call.write().await?;
    let owner = Owner::find(&mut change).await?.showing(&mut fields);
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
    let (mut saved, about) = (Vec::new(), noting(owner.about.clone(), changes.iter().map(|(_, new)| new)));
    for scope in owner.scopes() {
        let own: Vec<_> = changes.extract_if(.., |(its, _)| *its == scope).map(|(_, new)| new).collect();
        let mut all = change.set_variables(scope, "data", &own).await?;
        all.retain(|variable| own.iter().any(|new| new.pair.key() == variable.pair.key()));
        saved.extend(all.iter().map(|variable| owner.render(scope, variable)));
    }
    change.commit(about).await?;
    owner.note_shown(&call, &saved).await.map(|()| Created(List(saved)))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let owner = Owner::find(&mut change).await?;
    let (scope, variable) = owner.named(&mut change).await?.ok_or(MISSING)?;
    change.delete_variable(scope, &variable).await?;
    change.commit(owner.about.clone().noting(format!("env.{}", variable.pair.key()), "deleted")).await?;
    Ok(message("Environment variable deleted."))
}

pub fn noting<'a>(about: About, changes: impl IntoIterator<Item = &'a VariableChange>) -> About {
    changes
        .into_iter()
        .fold(about, |about, change| about.noting(format_args!("env.{}", change.pair.key()), "set"))
}

/// The objects `env` and `build_env` of a request that saves an application. A key may be in both.
pub fn of_application(fields: &mut Fields) -> Vec<VariableChange> {
    let (running, building) = (pairs(fields, "env"), pairs(fields, "build_env"));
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

/// The object `name` of a request that saves a stack.
pub fn of_object(fields: &mut Fields, name: &str) -> Vec<VariableChange> {
    let change = |pair| VariableChange {
        pair,
        is_literal: None,
        is_runtime: None,
        is_buildtime: None,
        is_shown_once: None,
    };
    pairs(fields, name).into_iter().map(change).collect()
}

fn pairs(fields: &mut Fields, name: &str) -> Vec<EnvVar> {
    let object: Map<_, _> =
        fields.take(name, "an object", |value| value.as_object().cloned()).unwrap_or_default();
    let pair = |(key, value): (&String, &Value)| {
        let text = (value.is_string() || value.is_number()).then(|| super::fields::plain(value));
        let text = text.ok_or("a value must be a string or a number".to_owned());
        fields.check(name, text.and_then(|text| EnvVar::new(key, &text).map_err(|error| error.to_string())))
    };
    object.iter().filter_map(pair).collect()
}

async fn set_one(
    call: &Call,
    mut fields: Fields,
    should_exist: bool,
) -> Result<Created<EnvironmentVariable>> {
    let mut change = call.write().await?;
    let owner = Owner::find(&mut change).await?.showing(&mut fields);
    let named = owner.named(&mut change).await?;
    let (scope, mut new) = owner.change(fields, named.as_ref().map(|(_, variable)| variable))?;
    let key = new.pair.key().to_owned();
    let is_it = |variable: &Variable| variable.pair.key() == key;
    match (change.variables(scope).await?.iter().any(is_it), should_exist) {
        (true, false) => {
            return Err(Error::Conflict(
                "Environment variable already exists. Use PATCH request to update it.".into(),
            ));
        }
        (false, true) => return Err(MISSING),
        // As in Coolify.
        (false, false) => new.is_buildtime = new.is_buildtime.or(Some(true)),
        (true, true) => {}
    }
    let about = noting(owner.about.clone(), [&new]);
    let saved = change.set_variables(scope, "value", &[new]).await?.into_iter().find(is_it);
    change.commit(about).await?;
    let saved = owner.render(scope, &saved.ok_or(MISSING)?);
    owner.note_shown(call, std::slice::from_ref(&saved)).await.map(|()| Created(saved))
}

impl Owner {
    async fn find(rows: &mut Rows) -> Result<Self> {
        let call = rows.call().clone();
        let sharing = |scope, about, place: Place| Self {
            scope,
            previews: None,
            shared: None,
            about,
            sees_secrets: call.rights().allows(Need::REVEAL, place),
        };
        Ok(if call.param("app").is_some() {
            let app = rows.app().await?;
            app.require_own_settings()?;
            let (previews, shared) =
                (Some(Scope::Previews(app.uuid.clone())), Some(rows.shared_variables(&app).await?));
            Self {
                previews,
                shared,
                ..sharing(Scope::Application(app.uuid.clone()), applications::about(&app), app.place())
            }
        } else if call.param("service").is_some() {
            let stack = rows.stack().await?;
            let shared = Some(rows.shared_with_stack(&stack).await?);
            Self { shared, ..sharing(stack.scope(), super::stacks::about(&stack), stack.place()) }
        } else if call.param("environment").is_some() {
            let it = rows.environment().await?;
            sharing(
                Scope::Environment(it.uuid.clone()),
                About::new("environment", &it.uuid, &it.name),
                it.place(),
            )
        } else if call.param("project").is_some() {
            let it = rows.project().await?;
            let is_protected = rows.is_protected(&it).await?;
            let place = Place { is_protected, ..Place::project(&it.uuid) };
            sharing(Scope::Project(it.uuid.clone()), About::new("project", &it.uuid, &it.name), place)
        } else {
            let team = call.team()?;
            sharing(Scope::Team(team), About::new("team", team, ""), Place::TEAM)
        })
    }

    fn showing(self, fields: &mut Fields) -> Self {
        Self { sees_secrets: fields.reveals() && self.sees_secrets, ..self }
    }

    async fn note_shown(&self, call: &Call, variables: &[EnvironmentVariable]) -> Result<()> {
        let shown: Vec<_> = variables.iter().filter(|it| it.value.is_some()).map(|it| &it.key).collect();
        if shown.is_empty() {
            return Ok(());
        }
        call.note_reveal(
            shown
                .iter()
                .fold(self.about.clone(), |about, key| about.noting(format_args!("env.{key}"), "shown")),
        )
        .await
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        [&self.scope].into_iter().chain(&self.previews)
    }

    /// The variable that the path names, if it names one.
    async fn named(&self, rows: &mut Rows) -> Result<Option<(&Scope, Variable)>> {
        let Some(id) = rows.call().param("variable").map(String::from) else { return Ok(None) };
        for scope in self.scopes() {
            if let Some(variable) = rows.variable(scope, &id).await? {
                return Ok(Some((scope, variable)));
            }
        }
        Err(MISSING)
    }

    fn change(&self, mut fields: Fields, saved: Option<&Variable>) -> Result<(&Scope, VariableChange)> {
        let current = saved.map(|it| &it.pair);
        let key = fields.parsed("key").or(current.map(|pair| pair.key().to_owned()));
        if current.is_some_and(|pair| key.as_deref() != Some(pair.key())) {
            fields.refuse("key", "it cannot change, since other variables refer to it");
        }
        let given = fields.exact("value");
        let [is_literal, is_shown_once, is_runtime, is_buildtime] =
            ["is_literal", "is_shown_once", "is_runtime", "is_buildtime"].map(|name| fields.flag(name));
        if saved.is_some_and(|it| it.is_shown_once) && is_shown_once == Some(false) && given.is_none() {
            fields
                .refuse("is_shown_once", "the saved value is never shown again; give a new value with this");
        }
        let value = given.or(current.map(|pair| pair.value().to_owned()));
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
        let is_preview = matches!(scope, Scope::Previews(_));
        // A preview has an environment of its own, which is empty.
        let hidden = is_preview.then_some(Level::Environment);
        let resolved = self.shared.as_ref().map(|shared| shared.resolve_without(hidden, variable));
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
            is_preview,
            is_runtime: variable.is_runtime,
            is_buildtime: variable.is_buildtime,
            is_shared,
            is_shown_once: variable.is_shown_once,
            created_at: variable.created_at.rfc3339(),
            updated_at: variable.updated_at.rfc3339(),
        }
    }
}
