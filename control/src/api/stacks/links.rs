//! A link is a connection to a database, and a variable with its URL.

use axum::Json;

use super::{about, databases};
use crate::{
    api::{
        fields::{Fields, required},
        gate::{Call, Created, Rows},
        message,
        types::{Linked, Message},
    },
    error::{Error, Result},
    store::{Application, Connection, Scope, Stack, VariableChange},
};

/// A stack's services share its variables.
fn scope(app: &Application) -> Scope {
    app.stack_uuid.clone().map_or_else(|| Scope::Application(app.uuid.clone()), Scope::Stack)
}

/// Each with the application that has it.
async fn links(rows: &mut Rows, stack: &Stack) -> Result<Vec<(Connection, Application)>> {
    let mut all = Vec::new();
    for database in rows.services_of(stack).await?.iter().filter(|_| stack.engine.is_some()) {
        for link in rows.links_to(database).await? {
            let app = rows.source_of(&link).await?;
            all.push((link, app));
        }
    }
    Ok(all)
}

pub async fn names(rows: &mut Rows, stack: &Stack) -> Result<Vec<String>> {
    let (links, rights) = (links(rows, stack).await?, rows.call().rights());
    let name = |(_, app): (_, Application)| {
        if rights.sees(app.place()) { app.name } else { "another application".into() }
    };
    Ok(links.into_iter().map(name).collect())
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Linked>> {
    let mut change = call.write().await?;
    let (stack, target) = (change.stack().await?, change.holder().await?);
    let (uuid, variable) = (fields.parsed::<String>("target_uuid"), fields.parsed::<String>("variable"));
    fields.finish()?;
    let app = change.application(&required("target_uuid", uuid)?).await?;
    if app.cluster_uuid != stack.cluster_uuid || app.uuid == target.uuid {
        return Err(Error::invalid("target_uuid", "give another application in the database's cluster"));
    }
    let database = databases::settings(&change, &stack)?;
    let variable = variable.unwrap_or(database.usual_variable().into());
    let new =
        VariableChange::literal(&variable, &database.url(&stack.namespace, &change.values(&stack).await?))?;
    if change.variables(&scope(&app)).await?.iter().any(|it| it.pair.key() == variable && it.pair != new.pair)
    {
        return Err(Error::Conflict(format!(
            "{} already has a variable {variable}; delete it, or name another.",
            app.name
        )));
    }
    let connection = change.connect(&app, &target, false, None).await?;
    if let Some(other) = connection.variable.as_ref().filter(|other| **other != variable) {
        return Err(Error::Conflict(format!("{} is already linked, as {other}.", app.name)));
    }
    change.make_link(&connection, &variable).await?;
    change.set_variables(&scope(&app), "variable", &[new]).await?;
    change.commit(about(&stack).noting("application", &app.uuid).noting("variable", &variable)).await?;
    Ok(Created(Linked {
        message: format!("{} has {variable} from its next deployment.", app.name),
        variable,
    }))
}

/// The variable goes too, unless it has been given another value or another service is linked by it.
pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let (stack, app) = (change.stack().await?, change.app().await?);
    let (own, others): (Vec<_>, Vec<_>) =
        links(&mut change, &stack).await?.into_iter().partition(|it| it.1.uuid == app.uuid);
    let (link, _) = own.into_iter().next().ok_or(Error::NotFound("Link"))?;
    change.disconnect(&app, &link.uuid).await?;
    let url = databases::settings(&change, &stack)?.url(&stack.namespace, &change.values(&stack).await?);
    if !others.iter().any(|(other, its)| other.variable == link.variable && scope(its) == scope(&app)) {
        for variable in change.variables(&scope(&app)).await? {
            if (Some(variable.pair.key()), variable.pair.value()) == (link.variable.as_deref(), &url) {
                change.delete_variable(&scope(&app), &variable).await?;
            }
        }
    }
    change.commit(about(&stack).noting("application", &app.uuid)).await?;
    Ok(message("Link deleted."))
}
