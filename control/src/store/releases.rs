//! Releases: an image's digest with the configuration and variables that it runs with.

use anyhow::Context;
use coolmesh_schema::primitives::EnvVar;
use serde::Deserialize;

use super::{Application, Tx, sql::json};
use crate::{clock::Timestamp, error::Result, ids::ReleaseId, model::Spec};

#[derive(Deserialize)]
pub struct Release {
    pub uuid: ReleaseId,
    pub number: i64,
    pub spec: Spec,
    pub digest: Option<String>,
    pub created_at: Timestamp,
}

impl Tx {
    pub(super) async fn create_release(
        &mut self,
        app: &Application,
        env: &[EnvVar],
        digest: Option<&str>,
    ) -> Result<ReleaseId> {
        let last = self
            .number("SELECT MAX(number) AS n FROM releases WHERE application_uuid = $1", &[&app.uuid])
            .await?;
        let uuid = ReleaseId::generate();
        let sealed = self.vault().seal(uuid.as_str(), &env)?;
        self.run(
            "INSERT INTO releases (uuid, application_uuid, number, spec_json, env_sealed, digest, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
            &[&uuid, &app.uuid, &(last + 1), &json(&app.spec), &sealed, &digest, &Timestamp::now()],
        )
        .await?;
        Ok(uuid)
    }

    /// Newest first.
    pub async fn releases(&mut self, app: &Application, skip: i64, take: i64) -> Result<Vec<Release>> {
        let sql = "SELECT uuid, number, spec_json, digest, created_at FROM releases
                   WHERE application_uuid = $1 ORDER BY number DESC LIMIT $2 OFFSET $3";
        self.all(sql, &[&app.uuid, &take, &skip]).await
    }

    pub async fn release_env(&mut self, release: &ReleaseId) -> Result<Vec<EnvVar>> {
        let sql = "SELECT env_sealed AS n FROM releases WHERE uuid = $1";
        let sealed: String = self.column(sql, &[release]).await?.pop().context("the release is gone")?;
        Ok(self.vault().open(release.as_str(), &sealed)?)
    }

    /// Stores the digest unless the release has one, and returns the one that it has then.
    pub async fn pin_release(&mut self, release: &ReleaseId, digest: &str) -> Result<String> {
        let sql = "UPDATE releases SET digest = COALESCE(digest, $1) WHERE uuid = $2 RETURNING digest AS n";
        Ok(self.column(sql, &[&digest, release]).await?.pop().context("the release is gone")?)
    }
}
