//! Making, changing and reading databases.

use std::num::NonZeroU16;

use axum::Json;

use super::{Prepared, about, commit, links, read_common};
use crate::{
    api::{
        fields::{Fields, set},
        gate::{Call, Change, Created, List, Rows},
        saving::Location,
        types::{self, StackChanged},
    },
    compose::Values,
    error::{Error, Result},
    ids::random_text,
    model::{Database, Engine, Need},
    store::{Renewal, Stack, VariableChange},
};

pub const FIELDS: &str = "project_uuid environment_uuid environment_name server_uuid name description image
    is_public:boolean public_port:integer limits_memory limits_cpus instant_deploy:boolean
    postgres_user postgres_password postgres_db postgres_conf redis_password redis_conf
    mysql_user mysql_password mysql_database mysql_root_password mysql_conf
    mariadb_user mariadb_password mariadb_database mariadb_root_password mariadb_conf
    mongo_initdb_root_username mongo_initdb_root_password mongo_initdb_database mongo_conf";
const MAX_CONFIGURATION_BYTES: usize = 64 << 10;

pub async fn list(call: Call, fields: Fields) -> Result<List<types::Database>> {
    let (mut rows, mut all) = (call.read().await?, Vec::new());
    for stack in fields.slice(rows.stacks(true).await?)?.0 {
        all.push(render(&mut rows, stack, false).await?);
    }
    Ok(List(all))
}

pub async fn show(call: Call, mut fields: Fields) -> Result<Json<types::Database>> {
    let mut rows = call.read().await?;
    let stack = rows.stack().await?;
    let is_revealed = fields.reveals() && call.rights().allows(Need::REVEAL, stack.place());
    let about = about(&stack);
    fields.finish()?;
    let database = render(&mut rows, stack, is_revealed).await?;
    drop(rows);
    if is_revealed {
        call.note_reveal(about.noting("internal_db_url", "shown")).await?;
    }
    Ok(Json(database))
}

pub fn settings(rows: &Rows, stack: &Stack) -> Result<Database> {
    rows.source(stack)?.database.ok_or(Error::NotFound("Database"))
}

async fn render(rows: &mut Rows, stack: Stack, is_revealed: bool) -> Result<types::Database> {
    let database = settings(rows, &stack)?;
    let url =
        if is_revealed { Some(database.url(&stack.namespace, &rows.values(&stack).await?)) } else { None };
    Ok(types::Database {
        database_type: database.engine.name().into(),
        image: database.image.to_string(),
        is_public: database.public_port.is_some(),
        public_port: database.public_port.map(NonZeroU16::get),
        limits_memory: database.limits.memory.to_string(),
        limits_cpus: database.limits.cpus.to_string(),
        links: links::names(rows, &stack).await?,
        internal_db_url: url.map(Into::into),
        stack: super::render(rows, stack).await?,
    })
}

/// Each engine has a route, by its place in [`Engine::ALL`].
pub async fn create<const ENGINE: usize>(call: Call, mut fields: Fields) -> Result<Created<StackChanged>> {
    let (mut change, engine) = (call.write().await?, Engine::ALL[ENGINE]);
    let home = Location::read(&mut fields).environment(&mut change).await?;
    let name = fields.name().unwrap_or_else(|| format!("{}-{}", engine.name(), random_text(8)));
    let stack = change.create_stack(&home, &name, Some(engine)).await?;
    save(change, stack, Database::new(engine), fields).await.map(Created)
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<StackChanged>> {
    let mut change = call.write().await?;
    let mut stack = change.stack().await?;
    Location::read(&mut fields).require_same(&mut change, &stack.environment_uuid, &mut fields).await?;
    set(&mut stack.name, fields.name());
    let database = settings(&change, &stack)?;
    save(change, stack, database, fields).await.map(Json)
}

async fn save(
    mut change: Change,
    mut stack: Stack,
    before: Database,
    mut fields: Fields,
) -> Result<StackChanged> {
    read_common(&mut change, &mut fields, &mut stack).await?;
    let database = read(&mut fields, before.clone());
    let credentials = credentials(&mut fields, &database, &change.values(&stack).await?)?;
    let deploys = fields.flag("instant_deploy").unwrap_or(false);
    fields.finish()?;
    // Each engine has settings that run programs.
    let is_reconfigured = database.configuration != before.configuration;
    if is_reconfigured {
        change.call().rights().require(Need::COMMANDS, stack.place())?;
    }
    let audited = |it: &Database| serde_json::json!({"image": it.image, "public_port": it.public_port, "limits": it.limits});
    let about = about(&stack).changed(&audited(&before), &audited(&database)).noting_if(
        is_reconfigured,
        "configuration",
        "changed",
    );
    let mut source = change.source(&stack)?;
    source.set_text(&database.compose_file());
    source.database = Some(database);
    change.update_stack(&mut stack, &source).await?;
    change.set_variables(&stack.scope(), "name", &credentials).await?;
    let prepared = Prepared::new(&mut change, &stack, source).await?;
    prepared.provide(&mut change, &stack).await?;
    let answer = if deploys {
        prepared.deploy(&mut change, &stack, Renewal::Changed).await?
    } else {
        prepared.answer(&stack, "is saved")
    };
    commit(change, about, answer).await
}

fn read(fields: &mut Fields, mut database: Database) -> Database {
    set(&mut database.image, fields.parsed("image"));
    set(&mut database.limits.memory, fields.parsed("limits_memory"));
    set(&mut database.limits.cpus, fields.parsed("limits_cpus"));
    let port = fields.number("public_port", 1024..=65535).and_then(|port| NonZeroU16::new(port as u16));
    database.public_port =
        match fields.flag("is_public").unwrap_or(database.public_port.is_some() || port.is_some()) {
            true => fields
                .check("public_port", port.or(database.public_port).ok_or("it is required, with is_public")),
            false => None,
        };
    let field = ["postgres_conf", "mysql_conf", "mariadb_conf", "redis_conf", "redis_conf", "mongo_conf"]
        [database.engine as usize];
    if let Some(text) = fields.clearable::<String>(field) {
        database.configuration =
            text.map(|text| crate::api::fields::unless_base64(text).replace("\r\n", "\n"));
        if database.configuration.as_ref().is_some_and(|text| text.len() > MAX_CONFIGURATION_BYTES) {
            fields.refuse(field, format!("it may take {MAX_CONFIGURATION_BYTES} bytes"));
        }
    }
    database
}

/// Those that it has yet to be given. Each field is its variable's name in lower case.
fn credentials(fields: &mut Fields, database: &Database, known: &Values) -> Result<Vec<VariableChange>> {
    let mut new = Vec::new();
    let defaults = [Some("app"), None, Some("app"), None];
    for (variable, default) in
        database.variables().into_iter().zip(defaults).filter_map(|(name, it)| Some((name?, it)))
    {
        let field = variable.to_ascii_lowercase();
        // The images' own scripts put these into SQL and into settings as they are.
        let is_safe = |text: &String| match default {
            Some(_) => text.len() <= 32 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'),
            None => {
                text.len() <= 128 && text.bytes().all(|b| b.is_ascii_graphic() && !b"\"'\\`".contains(&b))
            }
        };
        let rule = default.map_or(
            "use at most 128 visible ASCII characters, with no quote or backslash",
            |_| "use at most 32 letters, digits or '_'",
        );
        match (fields.parsed::<String>(&field), known.get(variable)) {
            (Some(given), Some(known)) if given != known.expose() => {
                fields.refuse(&field, "the engine reads it only when the database is first made")
            }
            (_, Some(_)) => {}
            (Some(given), None) if !is_safe(&given) => fields.refuse(&field, rule),
            (given, None) => new.push(VariableChange::literal(
                variable,
                &given.or(default.map(Into::into)).unwrap_or_else(|| random_text(32)),
            )?),
        }
    }
    Ok(new)
}
