//! Which server holds which of an application's volumes. Only a request to delete one ever does.

use coolmesh_schema::names::{HostId, VolumeName};
use serde::Deserialize;

use super::{Application, Deployment, Tx};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    ids::{AppId, ClusterId, TeamId, VolumeId},
    model::{MountName, volume_name},
};

#[derive(Deserialize)]
pub struct Volume {
    pub uuid: VolumeId,
    pub id: i64,
    /// Absent once the application has been deleted.
    pub application_uuid: Option<AppId>,
    pub application_name: Option<String>,
    pub server_uuid: HostId,
    pub server_name: String,
    pub cluster_uuid: ClusterId,
    pub name: MountName,
    pub name_on_host: VolumeName,
    pub is_doomed: bool,
    pub created_at: Timestamp,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT v.*, a.name AS application_name, COALESCE(s.name, s.uuid) AS server_name, s.cluster_uuid
             FROM volumes v JOIN servers s ON s.uuid = v.server_uuid
             LEFT JOIN applications a ON a.uuid = v.application_uuid ",
            $rest,
            " ORDER BY v.id"
        )
    };
}

impl Tx {
    pub async fn volumes(&mut self, team: TeamId) -> Result<Vec<Volume>> {
        self.all(select!("WHERE v.team_id = $1"), &[&team]).await
    }

    /// Oldest first, without those that are being deleted.
    pub async fn volumes_of(&mut self, app: &AppId) -> Result<Vec<Volume>> {
        self.all(select!("WHERE v.application_uuid = $1 AND v.is_doomed = 0"), &[app]).await
    }

    /// Gives each replica's server the volumes that it lacks, before any is made there.
    pub(super) async fn allot_volumes(&mut self, deployment: &Deployment) -> Result<()> {
        let Deployment { team_id, application_uuid: app, service, spec, plan, .. } = deployment;
        let known = self.volumes_of(app).await?;
        for replica in plan {
            for name in spec.volumes.iter().map(|mount| &mount.name) {
                if known.iter().any(|volume| (&volume.server_uuid, &volume.name) == (&replica.host, name)) {
                    continue;
                }
                let (uuid, id) = (VolumeId::generate(), self.next_id().await?);
                let on_host = volume_name(service, name, &uuid);
                self.run(
                    "INSERT INTO volumes
                         (uuid, id, team_id, application_uuid, server_uuid, name, name_on_host, is_doomed, created_at)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8)",
                    &[&uuid, &id, team_id, app, &replica.host, name, &on_host, &Timestamp::now()],
                )
                .await?;
            }
        }
        Ok(())
    }

    /// Has its server delete it, unless a replica uses it or is about to.
    pub async fn doom_volume(&mut self, volume: &Volume) -> Result<()> {
        let uses_it = |live: &Deployment| {
            volume.application_uuid.as_ref() == Some(&live.application_uuid)
                && live.runs_on(&volume.server_uuid)
                && live.spec.volumes.iter().any(|mount| mount.name == volume.name)
        };
        if !volume.is_doomed && self.intent(&volume.cluster_uuid).await?.deployments.iter().any(uses_it) {
            return Err(Error::Refused(format!(
                "The volume {} is in use on {}. Stop its application, or deploy it without the volume.",
                volume.name, volume.server_name
            )));
        }
        self.run("UPDATE volumes SET is_doomed = 1 WHERE uuid = $1", &[&volume.uuid]).await.map(drop)
    }

    /// For an application that is deleted in the same transaction.
    pub async fn doom_volumes_of(&mut self, app: &Application) -> Result<()> {
        self.run("UPDATE volumes SET is_doomed = 1 WHERE application_uuid = $1", &[&app.uuid]).await.map(drop)
    }

    /// Of every team.
    pub async fn doomed_volumes(&mut self) -> Result<Vec<Volume>> {
        self.all(select!("WHERE v.is_doomed = 1"), &[]).await
    }

    /// Once its server no longer has it.
    pub async fn forget_volume(&mut self, volume: &Volume) -> Result<()> {
        self.run("DELETE FROM volumes WHERE uuid = $1", &[&volume.uuid]).await.map(drop)
    }
}
