//! What a stack was at each deployment, which is what a rollback goes back to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Stack, Tx, sql::json};
use crate::{
    clock::Timestamp,
    compose::Service,
    error::Result,
    ids::{AppId, ReleaseId, random_text},
    model::StackSource,
};

const KEPT: i64 = 50;

#[derive(Deserialize)]
pub struct Revision {
    uuid: String,
    pub number: i64,
    pub previous: Option<i64>,
    content_sealed: String,
    /// A service that never ran under it has since been removed.
    is_spoilt: bool,
    /// By service.
    pub releases: BTreeMap<String, ReleaseId>,
    pub created_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Content {
    pub source: StackSource,
    pub services: Vec<Service>,
}

impl Tx {
    /// Newest first.
    pub async fn revisions(&mut self, stack: &Stack) -> Result<Vec<Revision>> {
        self.all("SELECT * FROM revisions WHERE stack_uuid = $1 ORDER BY number DESC", &[&stack.uuid]).await
    }

    pub async fn stack_revision(&mut self, stack: &Stack, number: Option<i64>) -> Result<Option<Revision>> {
        self.first("SELECT * FROM revisions WHERE stack_uuid = $1 AND number = $2", &[&stack.uuid, &number])
            .await
    }

    pub fn content(&self, revision: &Revision) -> Result<Content> {
        Ok(self.vault().open(&revision.uuid, &revision.content_sealed)?)
    }

    /// Whether each of its releases has served.
    pub async fn has_served(&mut self, revision: &Revision) -> Result<bool> {
        for release in revision.releases.values() {
            if self.release(Some(release)).await?.is_some_and(|release| release.served_at.is_none()) {
                return Ok(false);
            }
        }
        Ok(!revision.is_spoilt)
    }

    /// For before a service goes, and its releases with it.
    pub(super) async fn judge_revisions(&mut self, stack: &Stack, leaving: &AppId) -> Result<()> {
        let sql = "SELECT uuid AS n FROM releases WHERE application_uuid = $1 AND served_at IS NULL";
        let unserved: Vec<ReleaseId> = self.column(sql, &[leaving]).await?;
        for revision in self.revisions(stack).await? {
            if revision.releases.values().any(|release| unserved.contains(release)) {
                self.run("UPDATE revisions SET is_spoilt = 1 WHERE uuid = $1", &[&revision.uuid]).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn add_revision(
        &mut self,
        stack: &Stack,
        previous: Option<i64>,
        content: &Content,
        releases: &BTreeMap<String, ReleaseId>,
    ) -> Result<()> {
        let number = 1 + self
            .number("SELECT MAX(number) AS n FROM revisions WHERE stack_uuid = $1", &[&stack.uuid])
            .await?;
        let uuid = random_text(24);
        let sealed = self.vault().seal(&uuid, content)?;
        self.run(
            "INSERT INTO revisions (uuid, stack_uuid, number, previous, content_sealed, releases_json, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
            &[&uuid, &stack.uuid, &number, &previous, &sealed, &json(releases), &Timestamp::now()],
        )
        .await?;
        let sql = "DELETE FROM revisions WHERE stack_uuid = $1 AND number <= $2 AND number <> $3";
        self.run(sql, &[&stack.uuid, &(number - KEPT), &previous.unwrap_or(0)]).await?;
        self.set_revision(stack, number).await
    }

    pub(super) async fn set_revision(&mut self, stack: &Stack, number: i64) -> Result<()> {
        self.run("UPDATE stacks SET revision = $1 WHERE uuid = $2", &[&number, &stack.uuid]).await.map(drop)
    }
}
