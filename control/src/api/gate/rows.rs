//! A handler's transaction. The store finds rows by a team or by a row that is in hand already; a handler
//! gets the first from [`Call::team`] and the second from here, and both ask [`Rights`](crate::model::Rights).

use std::ops::{Deref, DerefMut};

use super::Call;
use crate::{
    error::{Error, Result},
    ids::{DeploymentId, TeamId, UploadId},
    model::{About, Domain, Need, Place},
    store::{Application, Cluster, Deployment, Environment, PrivateKey, Project, Server, Tx, Volume},
};

/// How many applications are read at once.
const BATCH: i64 = 500;

pub struct Rows {
    tx: Tx,
    call: Call,
}

/// Its only way to commit writes an audit row first.
pub struct Change(Rows);

impl Rows {
    pub(super) fn new(tx: Tx, call: Call) -> Self {
        Self { tx, call }
    }

    /// With the caller's rights as this transaction found them.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// The one that the path names.
    pub async fn app(&mut self) -> Result<Application> {
        let uuid = self.call.param("app").unwrap_or_default().to_owned();
        self.application(&uuid).await
    }

    pub async fn application(&mut self, uuid: &str) -> Result<Application> {
        let app = self.tx.application(self.call.own_team()?, &id(uuid, "Application")?).await?;
        self.admit(app.place(), "Application")?;
        // A command in it has what it has of its server.
        let has_host_access = app.spec.stacked.as_ref().is_some_and(|it| it.has_host_access);
        if has_host_access && [Need::TERMINAL, Need::COMMANDS].contains(&self.call.need()) {
            self.call.rights().require(Need::HOST_OPTIONS, app.place())?;
        }
        Ok(app)
    }

    /// The first `most` that the caller may view, of those whose id is above `after`.
    pub async fn applications(
        &mut self,
        name: Option<&str>,
        mut after: i64,
        most: i64,
    ) -> Result<Vec<Application>> {
        let (team, mut found, mut size) = (self.call.own_team()?, Vec::new(), most.min(BATCH));
        loop {
            let batch = self.tx.applications_after(team, name, after, size).await?;
            let last = batch.last().filter(|_| batch.len() as i64 == size).map(|app| app.id);
            found.extend(batch.into_iter().filter(|app| self.allows(app.place())));
            match last {
                Some(id) if (found.len() as i64) < most => (after, size) = (id, BATCH),
                _ => break,
            }
        }
        found.truncate(usize::try_from(most).unwrap_or(usize::MAX));
        Ok(found)
    }

    /// Those of the applications that serve or have not ended, oldest first.
    pub async fn current_deployments(&mut self, apps: &[Application]) -> Result<Vec<Deployment>> {
        let ids: std::collections::BTreeSet<_> = apps.iter().map(|app| app.id).collect();
        let (Some(first), Some(last)) = (ids.first(), ids.last()) else { return Ok(Vec::new()) };
        let mut current = self.tx.current_deployments(self.call.own_team()?, *first..=*last).await?;
        current.retain(|deployment| ids.contains(&deployment.application_id));
        Ok(current)
    }

    /// Oldest first.
    pub async fn unfinished_deployments(&mut self) -> Result<Vec<Deployment>> {
        let (team, mut found) = (self.call.own_team()?, Vec::new());
        for deployment in self.tx.unfinished_deployments(team).await? {
            let app = self.tx.application(team, &deployment.application_uuid).await?;
            found.extend(self.allows(app.place()).then_some(deployment));
        }
        Ok(found)
    }

    pub async fn deployment(&mut self, uuid: &DeploymentId) -> Result<Deployment> {
        let team = self.call.own_team()?;
        let deployment = self.tx.deployment(team, uuid).await?;
        let app = self.tx.application(team, &deployment.application_uuid).await?;
        self.admit(app.place(), "Deployment").map(|()| deployment)
    }

    /// A path of a domain takes traffic from whatever else is on it, so it takes the same rights there.
    pub async fn require_neighbours(&mut self, domain: &Domain) -> Result<()> {
        let neighbours = self.tx.applications_at(self.call.own_team()?, domain).await?;
        if neighbours.iter().all(|app| self.allows(app.place())) {
            return Ok(());
        }
        Err(Error::Forbidden(format!("{domain} is also that of an application which you may not change.")))
    }

    /// Those that the caller may view some part of.
    pub async fn projects(&mut self) -> Result<Vec<Project>> {
        let mut projects = self.tx.projects(self.call.own_team()?).await?;
        projects.retain(|project| self.call.rights().knows(&project.uuid));
        Ok(projects)
    }

    /// For its name, and for finding its environments.
    pub async fn known_project(&mut self, uuid: &str) -> Result<Project> {
        let project = self.tx.project(self.call.own_team()?, &id(uuid, "Project")?).await?;
        self.call.rights().knows(&project.uuid).then_some(project).ok_or(Error::NotFound("Project"))
    }

    /// The one that the path names. What is done to it is done to its protected environments too.
    pub async fn project(&mut self) -> Result<Project> {
        let uuid = self.call.param("project").unwrap_or_default().to_owned();
        let project = self.known_project(&uuid).await?;
        let is_protected = self.tx.is_protected(&project).await?;
        self.call
            .rights()
            .require(self.call.need(), Place { is_protected, ..Place::project(&project.uuid) })?;
        Ok(project)
    }

    /// Those that the caller may view. [`Self::admit`] one before acting on it.
    pub async fn environments(&mut self) -> Result<Vec<Environment>> {
        let mut environments = self.tx.environments(self.call.own_team()?).await?;
        environments.retain(|it| self.call.rights().sees(it.place()));
        Ok(environments)
    }

    /// The one that the path names.
    pub async fn environment(&mut self) -> Result<Environment> {
        let [project, name] =
            ["project", "environment"].map(|it| self.call.param(it).unwrap_or_default().to_owned());
        let project = self.known_project(&project).await?;
        let environment = self.tx.environment_of(&project, &name).await?;
        self.admit(environment.place(), "Environment").map(|()| environment)
    }

    /// For putting something in. With no `uuid`, the first that has a server, or else the first.
    pub async fn usable_cluster(&mut self, uuid: Option<&str>) -> Result<Cluster> {
        let team = self.call.own_team()?;
        if let Some(uuid) = uuid {
            return self.tx.cluster(team, Some(&id(uuid, "Cluster")?)).await;
        }
        let (mut clusters, servers) = (self.tx.clusters(team).await?, self.tx.servers(team).await?);
        clusters.sort_by_key(|it| {
            it.team_id == team && !servers.iter().any(|server| server.cluster_uuid == it.uuid)
        });
        clusters.into_iter().next().ok_or(Error::NotFound("Cluster"))
    }

    /// Whether the caller's team owns it, and so its servers.
    pub fn owns(&self, cluster: &Cluster) -> bool {
        self.call.own_team().is_ok_and(|team| team == cluster.team_id)
    }

    /// For pinning an application to it, which tells nothing that its replicas would not.
    pub async fn named_server(&mut self, uuid: &str) -> Result<Server> {
        self.tx.server(self.call.own_team()?, &id(uuid, "Server")?).await
    }

    /// For an application to use. It opens a repository, so it is not for guests.
    pub async fn usable_key(&mut self, uuid: &str) -> Result<PrivateKey> {
        let key = self.tx.private_key(self.call.own_team()?, &id(uuid, "Private key")?).await?;
        self.admit(Place::TEAM, "Private key").map(|()| key)
    }

    /// Those that the caller may view.
    pub async fn volumes(&mut self) -> Result<Vec<Volume>> {
        let mut volumes = self.tx.volumes(self.call.own_team()?).await?;
        volumes.retain(|volume| self.call.rights().sees(volume.home.place()));
        Ok(volumes)
    }

    pub fn admit(&self, place: Place, what: &'static str) -> Result<()> {
        self.call.rights().admit(self.call.need(), place, what)
    }

    fn allows(&self, place: Place) -> bool {
        self.call.rights().allows(self.call.need(), place)
    }
}

impl Change {
    pub(super) fn new(rows: Rows) -> Self {
        Self(rows)
    }

    /// An upload is nobody's until an application takes it.
    pub async fn begin_upload(&mut self) -> Result<UploadId> {
        self.0.call.rights().require_somewhere(Need::Configure)?;
        self.0.tx.begin_upload(self.0.call.own_team()?).await
    }

    /// For a request that changes several things.
    pub async fn note(&mut self, about: About) -> Result<()> {
        let Rows { tx, call } = &mut self.0;
        let (actor, action) = (call.actor(), call.action());
        // An application's events are written where they happen, and say more.
        if matches!(about.kind, "project" | "environment" | "server" | "cluster" | "service" | "database") {
            tx.add_event(&about.id, None, action, &format!("By {}", actor.name)).await?;
        }
        tx.audit(&actor, call.audit_team(), action, about).await
    }

    pub async fn commit(mut self, about: About) -> Result<()> {
        self.note(about).await?;
        self.0.tx.commit().await
    }

    /// For what a user does to a team that they were not yet in.
    pub async fn commit_to(mut self, team: TeamId, about: About) -> Result<()> {
        self.0.tx.audit(&self.0.call.actor(), Some(team), self.0.call.action(), about).await?;
        self.0.tx.commit().await
    }

    /// For the pieces of an upload, whose beginning is in the audit log.
    pub async fn commit_piece(self, _: &UploadId) -> Result<()> {
        self.0.tx.commit().await
    }
}

fn id<T: std::str::FromStr>(text: &str, what: &'static str) -> Result<T> {
    text.parse().map_err(|_| Error::NotFound(what))
}

impl Deref for Rows {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx
    }
}

impl DerefMut for Rows {
    fn deref_mut(&mut self) -> &mut Tx {
        &mut self.tx
    }
}

impl Deref for Change {
    type Target = Rows;

    fn deref(&self) -> &Rows {
        &self.0
    }
}

impl DerefMut for Change {
    fn deref_mut(&mut self) -> &mut Rows {
        &mut self.0
    }
}
