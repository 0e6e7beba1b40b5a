//! Applications' environment variables, encrypted at rest.

use coolmesh_schema::primitives::EnvVar;
use serde::Deserialize;

use super::{Application, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::VariableId,
};

/// Even when JSON escapes every byte, this much fits in one dispatch.
const MAX_BYTES: usize = 256 << 10;
const MAX_COUNT: usize = 1000;

pub struct Variable {
    pub uuid: VariableId,
    pub id: i64,
    pub pair: EnvVar,
    pub is_shown_once: bool,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Deserialize)]
struct Row {
    uuid: VariableId,
    id: i64,
    value_sealed: String,
    is_shown_once: bool,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl Tx {
    /// In the order of their keys.
    pub async fn variables(&mut self, app: &Application) -> Result<Vec<Variable>> {
        let rows: Vec<Row> =
            self.all("SELECT * FROM variables WHERE application_uuid = $1", &[&app.uuid]).await?;
        let mut variables = Vec::new();
        for Row { uuid, id, value_sealed, is_shown_once, created_at, updated_at } in rows {
            let pair = self.vault().open(app.uuid.as_str(), &value_sealed)?;
            variables.push(Variable { uuid, id, pair, is_shown_once, created_at, updated_at });
        }
        variables.sort_by(|a, b| a.pair.key().cmp(b.pair.key()));
        Ok(variables)
    }

    /// Adds or replaces each, and returns all that the application then has. The flag is
    /// `is_shown_once`, which stays as it is where absent.
    pub async fn set_variables(
        &mut self,
        app: &Application,
        field: &str,
        changes: &[(EnvVar, Option<bool>)],
    ) -> Result<Vec<Variable>> {
        let too_much = || {
            Error::invalid(
                field,
                format!("an application may have {MAX_COUNT} variables, of {MAX_BYTES} bytes in all"),
            )
        };
        if changes.len() > MAX_COUNT {
            return Err(too_much());
        }
        for (pair, shown_once) in changes {
            let (id, sealed) = (self.next_id().await?, self.vault().seal(app.uuid.as_str(), pair)?);
            let (uuid, flag, now) = (VariableId::generate(), shown_once.unwrap_or(false), Timestamp::now());
            self.run(
                "INSERT INTO variables
                     (uuid, id, application_uuid, name, value_sealed, is_shown_once, created_at, updated_at)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $7)
                 ON CONFLICT (application_uuid, name) DO UPDATE SET value_sealed = $5, updated_at = $7,
                     is_shown_once = CASE WHEN $8 = 1 THEN $6 ELSE variables.is_shown_once END",
                &[&uuid, &id, &app.uuid, &pair.key(), &sealed, &flag, &now, &shown_once.is_some()],
            )
            .await?;
        }
        let all = self.variables(app).await?;
        let bytes: usize =
            all.iter().map(|variable| variable.pair.key().len() + variable.pair.value().len()).sum();
        if all.len() > MAX_COUNT || bytes > MAX_BYTES { Err(too_much()) } else { Ok(all) }
    }

    pub async fn delete_variable(&mut self, app: &Application, uuid: &VariableId) -> Result<()> {
        let sql = "DELETE FROM variables WHERE application_uuid = $1 AND uuid = $2";
        match self.run(sql, &[&app.uuid, uuid]).await? {
            0 => Err(Error::NotFound("Environment variable")),
            _ => Ok(()),
        }
    }
}
