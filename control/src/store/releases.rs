//! Releases: an image's digest with the configuration and variables that it runs with.

use anyhow::Context;
use coolmesh_schema::{git::Commit, image::ImageRef, names::HostId};
use serde::Deserialize;

use super::{Application, Deployment, Tx, sql::json};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::ReleaseId,
    model::{Architecture, ReleaseEnv, Spec},
};

#[derive(Deserialize)]
pub struct Release {
    pub uuid: ReleaseId,
    pub number: i64,
    pub spec: Spec,
    #[serde(flatten)]
    pub artifact: Artifact,
    /// When it first took all of the traffic.
    pub served_at: Option<Timestamp>,
    /// The release that a rollback from it leads to.
    pub previous_uuid: Option<ReleaseId>,
    pub created_at: Timestamp,
}

/// A release's image.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Artifact {
    pub image: ImageRef,
    /// Absent until it has been pulled or built.
    pub digest: Option<String>,
    pub commit_id: Option<Commit>,
    pub architecture: Option<Architecture>,
    pub builder_uuid: Option<HostId>,
}

impl Artifact {
    /// The image at its digest.
    pub fn pinned(&self) -> Option<ImageRef> {
        self.image.at_digest(self.digest.as_ref()?).ok()
    }

    /// What Coolify calls its tag: the commit, or else the image's tag or digest.
    pub fn version(&self) -> &str {
        self.commit_id
            .as_ref()
            .map(Commit::as_str)
            .or(self.image.tag())
            .or(self.image.digest())
            .unwrap_or_default()
    }
}

impl Tx {
    pub(super) async fn create_release(
        &mut self,
        app: &Application,
        spec: &Spec,
        env: &ReleaseEnv,
        artifact: Option<&Artifact>,
    ) -> Result<ReleaseId> {
        let last = self
            .number("SELECT MAX(number) AS n FROM releases WHERE application_uuid = $1", &[&app.uuid])
            .await?;
        let uuid = ReleaseId::generate();
        let sealed = self.vault().seal(uuid.as_str(), env)?;
        let image = artifact.map_or_else(|| spec.source.image(&app.uuid, &uuid), |it| it.image.clone());
        self.run(
            "INSERT INTO releases (uuid, application_uuid, number, spec_json, env_sealed, image, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
            &[&uuid, &app.uuid, &(last + 1), &json(spec), &sealed, &image, &Timestamp::now()],
        )
        .await?;
        if let Some(artifact) = artifact {
            self.pin_release(&uuid, artifact).await?;
        }
        Ok(uuid)
    }

    /// Newest first.
    pub async fn releases(&mut self, app: &Application, skip: i64, take: i64) -> Result<Vec<Release>> {
        let sql =
            "SELECT * FROM releases WHERE application_uuid = $1 ORDER BY number DESC LIMIT $2 OFFSET $3";
        self.all(sql, &[&app.uuid, &take, &skip]).await
    }

    pub(super) async fn release(&mut self, uuid: Option<&ReleaseId>) -> Result<Option<Release>> {
        self.first("SELECT * FROM releases WHERE uuid = $1", &[&uuid.cloned()]).await
    }

    /// By its number, with or without a `v`, or its uuid.
    pub(super) async fn release_named(&mut self, app: &Application, name: &str) -> Result<Option<Release>> {
        let number: Option<i64> = name.strip_prefix('v').unwrap_or(name).parse().ok();
        let sql = "SELECT * FROM releases WHERE application_uuid = $1 AND (number = $2 OR uuid = $3)";
        self.first(sql, &[&app.uuid, &number, &name]).await
    }

    /// Makes the deployment's release the application's. The first time, the release notes which it
    /// followed. So rollbacks walk back through what served, and never into what was rolled back.
    pub(super) async fn promote(&mut self, deployment: &Deployment) -> Result<()> {
        let Deployment { application_uuid: app, release_uuid: own, spec, artifact, .. } = deployment;
        let sql =
            "SELECT r.* FROM releases r JOIN applications a ON a.release_uuid = r.uuid WHERE a.uuid = $1";
        let previous = match self.first::<Release>(sql, &[app]).await? {
            // Going back to the same thing would undo nothing.
            Some(last)
                if (&last.artifact.digest, &last.spec.with_scale(&spec.scale))
                    == (&artifact.digest, spec)
                    && self.release_env(&last.uuid).await? == self.release_env(own).await? =>
            {
                last.previous_uuid
            }
            last => last.map(|last| last.uuid),
        };
        let sql =
            "UPDATE releases SET served_at = $1, previous_uuid = $2 WHERE uuid = $3 AND served_at IS NULL";
        self.run(sql, &[&Timestamp::now(), &previous, own]).await?;
        self.run("UPDATE applications SET release_uuid = $1 WHERE uuid = $2", &[own, app]).await.map(drop)
    }

    pub async fn release_env(&mut self, release: &ReleaseId) -> Result<ReleaseEnv> {
        let sql = "SELECT env_sealed AS n FROM releases WHERE uuid = $1";
        let sealed: String = self.column(sql, &[release]).await?.pop().context("the release is gone")?;
        Ok(self.vault().open(release.as_str(), &sealed)?)
    }

    /// Stores the artifact unless the release has a digest, and returns the one that it has then.
    pub async fn pin_release(&mut self, release: &ReleaseId, artifact: &Artifact) -> Result<Artifact> {
        let Artifact { digest, commit_id, architecture, builder_uuid, .. } = artifact;
        let sql = "UPDATE releases SET digest = $1, commit_id = $2, architecture = $3, builder_uuid = $4
                   WHERE uuid = $5 AND digest IS NULL";
        self.run(sql, &[digest, commit_id, architecture, builder_uuid, release]).await?;
        Ok(self.release(Some(release)).await?.context("the release is gone")?.artifact)
    }
}
