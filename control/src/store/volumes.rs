//! Which server holds which volume of an application or a stack. Only a request to delete one ever does.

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
    pub team_id: TeamId,
    /// It has one of these two, until that is deleted.
    pub application_uuid: Option<AppId>,
    pub stack_uuid: Option<crate::ids::StackId>,
    #[serde(flatten)]
    pub home: crate::model::Home,
    pub application_name: Option<String>,
    pub server_uuid: HostId,
    pub server_name: String,
    pub cluster_uuid: ClusterId,
    pub name: MountName,
    pub name_on_host: VolumeName,
    pub is_doomed: bool,
    pub created_at: Timestamp,
}

impl Volume {
    /// The uuid of its stack or its application.
    pub fn owner(&self) -> Option<&str> {
        self.stack_uuid.as_ref().map(|it| it.as_str()).or(self.application_uuid.as_ref().map(AppId::as_str))
    }
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT v.*, COALESCE(a.name, k.name) AS application_name, COALESCE(s.name, s.uuid) AS server_name,
                    s.cluster_uuid, h.project_uuid, h.uuid AS home_uuid, COALESCE(h.is_protected, 0) AS is_protected
             FROM volumes v JOIN servers s ON s.uuid = v.server_uuid
             LEFT JOIN applications a ON a.uuid = v.application_uuid
             LEFT JOIN applications parent ON parent.uuid = a.parent_uuid
             LEFT JOIN stacks k ON k.uuid = v.stack_uuid
             LEFT JOIN environments h
                    ON h.uuid = COALESCE(k.environment_uuid, parent.environment_uuid, a.environment_uuid) ",
            $rest,
            " ORDER BY v.id"
        )
    };
}

impl Tx {
    pub async fn volumes(&mut self, team: TeamId) -> Result<Vec<Volume>> {
        self.all(select!("WHERE v.team_id = $1"), &[&team]).await
    }

    /// Its own or its stack's. Oldest first, without those that are being deleted.
    pub async fn volumes_of(&mut self, app: &AppId) -> Result<Vec<Volume>> {
        let sql = select!(
            "WHERE v.is_doomed = 0
               AND (v.application_uuid = $1 OR v.stack_uuid = (SELECT stack_uuid FROM applications WHERE uuid = $1))"
        );
        self.all(sql, &[app]).await
    }

    /// Gives each replica's server the volumes that it lacks, before any is made there.
    pub async fn allot_volumes(&mut self, deployment: &Deployment) -> Result<()> {
        let Deployment { team_id, application_uuid, stack_uuid, service, spec, plan, .. } = deployment;
        let known = self.volumes_of(application_uuid).await?.into_iter().map(|it| (it.server_uuid, it.name));
        let mut known = std::collections::BTreeSet::from_iter(known);
        let app = Some(application_uuid.clone()).filter(|_| stack_uuid.is_none());
        for replica in plan {
            for name in spec.data() {
                if !known.insert((replica.host.clone(), name.clone())) {
                    continue;
                }
                let (uuid, id) = (VolumeId::generate(), self.next_id().await?);
                let on_host = volume_name(service, name, &uuid);
                self.run(
                    "INSERT INTO volumes (uuid, id, team_id, application_uuid, stack_uuid, server_uuid, name,
                                          name_on_host, is_doomed, created_at)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0, $9)",
                    &[
                        &uuid,
                        &id,
                        team_id,
                        &app,
                        stack_uuid,
                        &replica.host,
                        name,
                        &on_host,
                        &Timestamp::now(),
                    ],
                )
                .await?;
            }
        }
        Ok(())
    }

    /// The volumes on it that still have an owner, in words. A cloud server's disk goes with it, so there all count.
    pub async fn data_on(&mut self, server: &super::Server) -> Result<Vec<String>> {
        let volumes: Vec<Volume> =
            self.all(select!("WHERE v.server_uuid = $1 AND v.is_doomed = 0"), &[&server.uuid]).await?;
        let nobody = self.any_machine(&server.uuid).await?.map(|_| "a deleted application".to_owned());
        let describe = |volume: Volume| match volume.application_name.or(nobody.clone())? {
            owner if volume.team_id == server.team_id => {
                Some(format!("{} of {owner} ({})", volume.name, volume.uuid))
            }
            _ => Some("a volume of another team".into()),
        };
        Ok(volumes.into_iter().filter_map(describe).collect())
    }

    pub async fn load_volume(&mut self, uuid: &VolumeId) -> Result<Option<Volume>> {
        self.first(select!("WHERE v.uuid = $1 AND v.is_doomed = 0"), &[uuid]).await
    }

    /// Fails if a replica uses it, or is about to.
    pub async fn require_idle(&mut self, volume: &Volume) -> Result<()> {
        let uses_it = |live: &&Deployment| {
            let owner = live.stack_uuid.as_ref().map_or(live.application_uuid.as_str(), |it| it.as_str());
            let is_unplaced = live.plan.is_empty() && !live.state.is_final();
            volume.owner() == Some(owner)
                && (live.runs_on(&volume.server_uuid) || is_unplaced)
                && live.spec.data().any(|name| *name == volume.name)
        };
        match self.intent(&volume.cluster_uuid).await?.deployments.iter().find(uses_it) {
            Some(user) => Err(Error::Refused(format!(
                "The volume {} is in use on {}. Stop {}, or deploy it without the volume.",
                volume.name, volume.server_name, user.application_name
            ))),
            None => Ok(()),
        }
    }

    /// Has a server delete a copy that is nobody's.
    pub(super) async fn discard_copy(
        &mut self,
        of: &Volume,
        server: &HostId,
        name_on_host: &VolumeName,
    ) -> Result<()> {
        let (uuid, id) = (VolumeId::generate(), self.next_id().await?);
        self.run(
            "INSERT INTO volumes (uuid, id, team_id, server_uuid, name, name_on_host, is_doomed, created_at)
             SELECT $1, $2, $3, uuid, $5, $6, 1, $7 FROM servers WHERE uuid = $4 AND removed_at IS NULL",
            &[&uuid, &id, &of.team_id, server, &of.name, &name_on_host.as_str(), &Timestamp::now()],
        )
        .await
        .map(drop)
    }

    /// Has its server delete it, unless a replica uses it or is about to.
    pub async fn doom_volume(&mut self, volume: &Volume) -> Result<()> {
        if !volume.is_doomed {
            self.require_idle(volume).await?;
            self.require_no_transfer(volume.owner().unwrap_or_default()).await?;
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
