//! Which images a cluster's hosts may lose, and which they must keep.

use std::collections::{HashMap, HashSet};

use coolmesh_schema::image::ImageRef;
use serde::Deserialize;

use super::{Artifact, Tx};
use crate::{
    clock::Timestamp,
    error::Result,
    ids::{AppId, ClusterId, ReleaseId},
    model::Settings,
};

#[derive(Deserialize)]
struct Row {
    uuid: ReleaseId,
    application_uuid: AppId,
    #[serde(flatten)]
    artifact: Artifact,
    served_at: Option<Timestamp>,
    previous_uuid: Option<ReleaseId>,
    settings: Settings,
    present_uuid: Option<ReleaseId>,
}

impl Tx {
    pub async fn note_pulled(&mut self, cluster: &ClusterId, image: &ImageRef) -> Result<()> {
        let sql = "INSERT INTO pulled_images (cluster_uuid, image) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.run(sql, &[cluster, image]).await.map(drop)
    }

    /// Each at its digest.
    pub async fn pulled_images(&mut self, cluster: &ClusterId) -> Result<Vec<String>> {
        self.column("SELECT image AS n FROM pulled_images WHERE cluster_uuid = $1", &[cluster]).await
    }

    /// Those that run or are being deployed, and each application's rollback targets: the release before
    /// its present one, and its newest few that have served.
    pub async fn needed_images(&mut self, cluster: &ClusterId) -> Result<Vec<Artifact>> {
        let live = self.intent(cluster).await?.deployments.into_iter();
        let mut needed: HashSet<_> = live.map(|deployment| deployment.release_uuid).collect();
        let sql = "SELECT r.uuid, r.application_uuid, r.image, r.digest, r.served_at, r.previous_uuid, a.settings_json,
                          a.release_uuid AS present_uuid
                   FROM releases r JOIN applications a ON a.uuid = r.application_uuid
                   JOIN environments e ON e.uuid = a.environment_uuid WHERE e.cluster_uuid = $1 ORDER BY r.number DESC";
        let (rows, mut counts) = (self.all::<Row>(sql, &[cluster]).await?, HashMap::new());
        for row in rows.iter().filter(|row| row.served_at.is_some()) {
            let newer = counts.entry(&row.application_uuid).or_insert(0);
            if row.present_uuid.as_ref() == Some(&row.uuid) {
                needed.extend([&row.present_uuid, &row.previous_uuid].into_iter().flatten().cloned());
            }
            needed.extend((*newer < row.settings.images_to_keep).then(|| row.uuid.clone()));
            *newer += 1;
        }
        Ok(rows.into_iter().filter(|row| needed.contains(&row.uuid)).map(|row| row.artifact).collect())
    }
}
