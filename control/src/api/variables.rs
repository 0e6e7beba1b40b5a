//! An application's environment variables. A change takes effect at the next deployment.

use axum::{
    Json,
    extract::{Path, State},
};
use coolmesh_schema::primitives::{EnvVar, InvalidEnvVar};
use serde_json::Value;

use super::{
    Created, applications,
    caller::{Reader, Writer},
    created,
    fields::{Fields, required},
    id, message,
    types::{EnvironmentVariable, Message},
};
use crate::{
    error::{Error, Result},
    serve::Context,
    store::Variable,
};

type Change = (EnvVar, Option<bool>);

pub async fn list(
    State(context): State<Context>,
    caller: Reader,
    Path(app): Path<String>,
) -> Result<Json<Vec<EnvironmentVariable>>> {
    let mut tx = context.store.read().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    Ok(Json(
        tx.variables(&app)
            .await?
            .into_iter()
            .map(|variable| render(variable, caller.sees_secrets()))
            .collect(),
    ))
}

pub async fn create(
    State(context): State<Context>,
    caller: Writer,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Created<EnvironmentVariable>> {
    set_one(&context, &caller, &app, fields, false).await
}

pub async fn update(
    State(context): State<Context>,
    caller: Writer,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Created<EnvironmentVariable>> {
    set_one(&context, &caller, &app, fields, true).await
}

pub async fn bulk(
    State(context): State<Context>,
    caller: Writer,
    Path(app): Path<String>,
    mut fields: Fields,
) -> Result<Created<Vec<EnvironmentVariable>>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    let items: Option<Vec<_>> =
        fields.take("data", "a list of objects", |value| serde_json::from_value(value).ok());
    fields.finish()?;
    let read = |(index, item)| match change(Fields::new(item)) {
        Err(Error::Invalid(problems)) => Err(Error::Invalid(
            problems.into_iter().map(|(name, why)| (format!("data.{index}.{name}"), why)).collect(),
        )),
        other => other,
    };
    let changes = required("data", items)?.into_iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
    let mut saved = tx.set_variables(&app, "data", &changes).await?;
    tx.commit().await?;
    saved.retain(|variable| changes.iter().any(|(pair, _)| pair.key() == variable.pair.key()));
    created(saved.into_iter().map(|variable| render(variable, caller.sees_secrets())).collect())
}

pub async fn delete(
    State(context): State<Context>,
    caller: Writer,
    Path((app, uuid)): Path<(String, String)>,
) -> Result<Json<Message>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, &app).await?;
    tx.delete_variable(&app, &id(&uuid, "Environment variable")?).await?;
    tx.commit().await?;
    Ok(message("Environment variable deleted."))
}

async fn set_one(
    context: &Context,
    caller: &Writer,
    app: &str,
    fields: Fields,
    should_exist: bool,
) -> Result<Created<EnvironmentVariable>> {
    let mut tx = context.store.write().await?;
    let app = applications::find(&mut tx, caller.team, app).await?;
    let change = change(fields)?;
    let is_it = |variable: &Variable| variable.pair.key() == change.0.key();
    match (tx.variables(&app).await?.iter().any(is_it), should_exist) {
        (true, false) => {
            return Err(Error::Conflict(
                "Environment variable already exists. Use PATCH request to update it.".into(),
            ));
        }
        (false, true) => return Err(Error::NotFound("Environment variable")),
        _ => {}
    }
    let saved = tx.set_variables(&app, "value", std::slice::from_ref(&change)).await?.into_iter().find(is_it);
    tx.commit().await?;
    created(render(saved.ok_or(Error::NotFound("Environment variable"))?, caller.sees_secrets()))
}

fn change(mut fields: Fields) -> Result<Change> {
    let key: Option<String> = fields.parsed("key");
    let value = fields
        .take("value", "a string", |value| if let Value::String(text) = value { Some(text) } else { None });
    let (is_literal, is_shown_once) = (fields.flag("is_literal"), fields.flag("is_shown_once"));
    let is_reference = |value: &String| {
        ["{{team.", "{{project.", "{{environment."].iter().any(|start| value.starts_with(start))
    };
    if is_literal != Some(true) && value.as_ref().is_some_and(is_reference) {
        fields.refuse(
            "value",
            "shared variables are not supported; set is_literal to store this text as it is",
        );
    }
    if fields.flag("is_runtime") == Some(false) {
        fields.refuse("is_runtime", "every variable is given to the running container");
    }
    fields.ignore(&["is_multiline", "is_buildtime"]);
    fields.finish()?;
    let pair = EnvVar::new(&required("key", key)?, &required("value", value)?);
    let pair = pair
        .map_err(|error| Error::invalid(if error == InvalidEnvVar::Key { "key" } else { "value" }, error))?;
    Ok((pair, is_shown_once))
}

fn render(variable: Variable, sees_secrets: bool) -> EnvironmentVariable {
    let value = (sees_secrets && !variable.is_shown_once).then(|| variable.pair.value().to_owned().into());
    EnvironmentVariable {
        id: variable.id,
        uuid: variable.uuid,
        key: variable.pair.key().into(),
        real_value: value.clone(),
        value,
        is_literal: true,
        is_multiline: variable.pair.value().contains('\n'),
        is_preview: false,
        is_runtime: true,
        is_buildtime: false,
        is_shared: false,
        is_shown_once: variable.is_shown_once,
        created_at: variable.created_at.rfc3339(),
        updated_at: variable.updated_at.rfc3339(),
    }
}
