//! Variables, encrypted at rest: an application's own, and those that it may refer to.

use std::collections::{BTreeMap, HashMap};

use coolmesh_schema::primitives::EnvVar;
use serde::Deserialize;

use super::{Application, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, EnvironmentId, ProjectId, TeamId, VariableId},
    model::{Level, ReleaseEnv, Unresolved, expand},
};

/// Even when JSON escapes every byte, this much fits in one dispatch.
const MAX_BYTES: usize = 256 << 10;
const MAX_COUNT: usize = 1000;

/// Whose variables. It is made only from a row that was found through the caller's team.
#[derive(Clone, PartialEq)]
pub enum Scope {
    Team(TeamId),
    Project(ProjectId),
    Environment(EnvironmentId),
    Application(AppId),
    /// What an application's previews have in place of its own.
    Previews(AppId),
    Stack(crate::ids::StackId),
}

impl Scope {
    fn key(&self) -> String {
        match self {
            Self::Team(team) => format!("team {}", team.0),
            Self::Project(project) => format!("project {project}"),
            Self::Environment(environment) => format!("environment {environment}"),
            Self::Application(app) => format!("application {app}"),
            Self::Previews(app) => format!("previews {app}"),
            Self::Stack(stack) => format!("stack {stack}"),
        }
    }
}

pub struct Variable {
    pub uuid: VariableId,
    pub id: i64,
    pub pair: EnvVar,
    /// What looks like a reference in it is text.
    pub is_literal: bool,
    pub is_runtime: bool,
    pub is_buildtime: bool,
    pub is_shown_once: bool,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// A flag that is absent stays as it is.
pub struct VariableChange {
    pub pair: EnvVar,
    pub is_literal: Option<bool>,
    pub is_runtime: Option<bool>,
    pub is_buildtime: Option<bool>,
    pub is_shown_once: Option<bool>,
}

impl VariableChange {
    /// For a value that was made here, in which nothing is a reference.
    pub fn literal(key: &str, value: &str) -> Result<Self> {
        let pair = EnvVar::new(key, value).map_err(|error| Error::invalid("key", error))?;
        Ok(Self {
            pair,
            is_literal: Some(true),
            is_runtime: Some(true),
            is_buildtime: None,
            is_shown_once: None,
        })
    }
}

/// All that one application's variables may refer to.
pub struct SharedVariables(HashMap<Level, BTreeMap<String, Variable>>);

impl SharedVariables {
    /// The value as a container gets it, and the shared variables that went into it.
    pub fn resolve(&self, variable: &Variable) -> Result<(String, Vec<&Variable>), Unresolved> {
        self.resolve_without(None, variable)
    }

    pub fn resolve_without(
        &self,
        hidden: Option<Level>,
        variable: &Variable,
    ) -> Result<(String, Vec<&Variable>), Unresolved> {
        let (value, mut used) = (variable.pair.value(), Vec::new());
        if variable.is_literal {
            return Ok((value.to_owned(), used));
        }
        let value = expand(value, |level, key| {
            let shared = self.0.get(&level).filter(|_| Some(level) != hidden)?.get(key)?;
            used.push(shared);
            Some(shared.pair.value())
        })?;
        Ok((value, used))
    }
}

#[derive(Deserialize)]
struct Row {
    uuid: VariableId,
    id: i64,
    value_sealed: String,
    is_literal: bool,
    is_runtime: bool,
    is_buildtime: bool,
    is_shown_once: bool,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl Tx {
    /// In the order of their keys.
    pub async fn variables(&mut self, scope: &Scope) -> Result<Vec<Variable>> {
        let (scope, mut variables) = (scope.key(), Vec::new());
        let rows: Vec<Row> = self.all("SELECT * FROM variables WHERE scope = $1", &[&scope]).await?;
        for Row {
            uuid,
            id,
            value_sealed,
            is_literal,
            is_runtime,
            is_buildtime,
            is_shown_once,
            created_at,
            updated_at,
        } in rows
        {
            let pair = self.vault().open(&scope, &value_sealed)?;
            variables.push(Variable {
                uuid,
                id,
                pair,
                is_literal,
                is_runtime,
                is_buildtime,
                is_shown_once,
                created_at,
                updated_at,
            });
        }
        variables.sort_by(|a, b| a.pair.key().cmp(b.pair.key()));
        Ok(variables)
    }

    pub async fn shared_variables(&mut self, app: &Application) -> Result<SharedVariables> {
        self.shared_in(app.team_id, &app.project_uuid, &app.environment_uuid).await
    }

    pub(super) async fn shared_in(
        &mut self,
        team: TeamId,
        project: &ProjectId,
        environment: &EnvironmentId,
    ) -> Result<SharedVariables> {
        let mut shared = HashMap::new();
        for (level, scope) in [
            (Level::Team, Scope::Team(team)),
            (Level::Project, Scope::Project(project.clone())),
            (Level::Environment, Scope::Environment(environment.clone())),
        ] {
            let variables = self.variables(&scope).await?.into_iter();
            shared.insert(
                level,
                variables.map(|variable| (variable.pair.key().to_owned(), variable)).collect(),
            );
        }
        Ok(SharedVariables(shared))
    }

    /// What a release made now would run with.
    pub(super) async fn resolve_variables(&mut self, app: &Application) -> Result<ReleaseEnv> {
        if let Some(env) = self.secrets(app)?.of_stack {
            return Ok(env);
        }
        let mut own = BTreeMap::new();
        for scope in app
            .parent_uuid
            .clone()
            .map(Scope::Previews)
            .into_iter()
            .chain([Scope::Application(app.uuid.clone())])
        {
            own.extend(self.variables(&scope).await?.into_iter().map(|it| (it.pair.key().to_owned(), it)));
        }
        let shared = self.shared_variables(app).await?;
        let (mut env, mut parts, mut bytes) = (ReleaseEnv::default(), BTreeMap::new(), 0);
        for variable in own.values() {
            let key = variable.pair.key();
            let refuse = |problem: Unresolved| {
                Error::Refused(format!("The variable {key} of {} {problem}.", app.name))
            };
            let (value, used) = shared.resolve(variable).map_err(refuse)?;
            let pair = EnvVar::new(key, &value).map_err(|_| refuse(Unresolved::TooLong))?;
            env.for_build.extend(variable.is_buildtime.then(|| pair.clone()));
            env.variables.extend(variable.is_runtime.then_some(pair));
            parts.extend(used.into_iter().map(|part| (part.id, part.pair.value())));
            bytes += key.len() + value.len();
            if bytes > MAX_BYTES {
                let why = format!(
                    "With their references, the variables of {} take over {MAX_BYTES} bytes.",
                    app.name
                );
                return Err(Error::Refused(why));
            }
        }
        Ok(ReleaseEnv { shared: parts.into_values().map(|part| part.to_owned().into()).collect(), ..env })
    }

    /// Adds or replaces each, and returns all that the scope then has.
    pub async fn set_variables(
        &mut self,
        scope: &Scope,
        field: &str,
        changes: &[VariableChange],
    ) -> Result<Vec<Variable>> {
        let too_much = || {
            Error::invalid(field, format!("there may be {MAX_COUNT} variables, of {MAX_BYTES} bytes in all"))
        };
        if changes.len() > MAX_COUNT {
            return Err(too_much());
        }
        for change in changes {
            self.set_variable(scope, change).await?;
        }
        if let (Scope::Application(app), [_, ..]) = (scope, changes) {
            let keys: Vec<_> = changes.iter().map(|change| change.pair.key()).collect();
            self.record(app, None, "variables.set", &format!("Set {}", keys.join(", "))).await?;
        }
        let all = self.variables(scope).await?;
        let bytes: usize =
            all.iter().map(|variable| variable.pair.key().len() + variable.pair.value().len()).sum();
        if all.len() > MAX_COUNT || bytes > MAX_BYTES { Err(too_much()) } else { Ok(all) }
    }

    async fn set_variable(&mut self, scope: &Scope, change: &VariableChange) -> Result<()> {
        let VariableChange { pair, is_literal, is_runtime, is_buildtime, is_shown_once } = change;
        let (mut team, mut project, mut environment, mut app, mut stack) = (None, None, None, None, None);
        match scope {
            Scope::Team(id) => team = Some(*id),
            Scope::Project(id) => project = Some(id.as_str()),
            Scope::Environment(id) => environment = Some(id.as_str()),
            Scope::Application(id) | Scope::Previews(id) => app = Some(id.as_str()),
            Scope::Stack(id) => stack = Some(id.as_str()),
        }
        let (uuid, id, scope) = (VariableId::generate(), self.next_id().await?, scope.key());
        let sealed = self.vault().seal(&scope, pair)?;
        let [is_literal, is_shown_once, is_runtime, is_buildtime] =
            [is_literal, is_shown_once, is_runtime, is_buildtime].map(|flag| flag.map(i64::from));
        self.run(
            "INSERT INTO variables (uuid, id, scope, team_id, project_uuid, environment_uuid, application_uuid, name,
                                    value_sealed, is_literal, is_shown_once, created_at, updated_at, is_runtime, is_buildtime, stack_uuid)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, COALESCE($10, 0), COALESCE($11, 0), $12, $12,
                     COALESCE($13, 1), COALESCE($14, 0), $15)
             ON CONFLICT (scope, name) DO UPDATE SET value_sealed = $9, updated_at = $12,
                 is_literal = COALESCE($10, variables.is_literal), is_shown_once = COALESCE($11, variables.is_shown_once),
                 is_runtime = COALESCE($13, variables.is_runtime), is_buildtime = COALESCE($14, variables.is_buildtime)",
            &[
                &uuid,
                &id,
                &scope,
                &team,
                &project,
                &environment,
                &app,
                &pair.key(),
                &sealed,
                &is_literal,
                &is_shown_once,
                &Timestamp::now(),
                &is_runtime,
                &is_buildtime,
                &stack,
            ],
        )
        .await
        .map(drop)
    }

    /// By its uuid or, as Coolify names shared ones, its number.
    pub async fn variable(&mut self, scope: &Scope, id: &str) -> Result<Option<Variable>> {
        let is_it = |variable: &Variable| variable.uuid.as_str() == id || id.parse() == Ok(variable.id);
        Ok(self.variables(scope).await?.into_iter().find(is_it))
    }

    pub async fn delete_variable(&mut self, scope: &Scope, variable: &Variable) -> Result<()> {
        if let Scope::Application(app) = scope {
            self.record(app, None, "variables.deleted", &format!("Deleted {}", variable.pair.key())).await?;
        }
        self.run("DELETE FROM variables WHERE uuid = $1", &[&variable.uuid]).await.map(drop)
    }
}
