//! A pull request's preview is an application of its own, in an environment of its own. So it has its own
//! namespace, volumes and variables, and the firewall keeps it from everything else.

use super::{Application, NewEnvironment, Tx, applications::select};
use crate::{
    error::{Error, Result},
    ids::random_text,
    model::{Build, Git, Origin, Scale, Settings, Source, Spec},
};

/// Of one application.
const MAX_PREVIEWS: usize = 25;

impl Tx {
    pub async fn previews(&mut self, app: &Application) -> Result<Vec<Application>> {
        self.all(select!("WHERE a.parent_uuid = $1 ORDER BY a.pull_request"), &[&app.uuid]).await
    }

    pub async fn preview(&mut self, app: &Application, pull_request: i64) -> Result<Option<Application>> {
        self.first(select!("WHERE a.parent_uuid = $1 AND a.pull_request = $2"), &[&app.uuid, &pull_request])
            .await
    }

    /// Makes it, or brings it up to date with the application's settings.
    pub async fn open_preview(
        &mut self,
        app: &Application,
        pull_request: i64,
        git: Git,
        is_from_fork: bool,
    ) -> Result<Application> {
        let routing = app.settings.preview_routing(&app.spec.routing, pull_request);
        let routing =
            routing.map_err(|problem| Error::Refused(format!("The preview has no domain: {problem}.")))?;
        let build = app.spec.source.build().cloned().ok_or(Error::NotFound("Repository"))?;
        let source = Source::Build(Build { origin: Origin::Git(git), ..build }.into());
        let spec =
            Spec { source, routing, published: Vec::new(), scale: Scale::Anywhere(1), ..app.spec.clone() };
        let preview = match self.preview(app, pull_request).await? {
            Some(preview) => preview,
            None => self.create_preview(app, pull_request, &spec).await?,
        };
        let preview = Application {
            spec,
            settings: Settings { is_from_fork, images_to_keep: 1, ..Settings::default() },
            ..preview
        };
        self.update_application(&preview).await?;
        Ok(preview)
    }

    pub(super) async fn close_preview(&mut self, preview: &Application) -> Result<()> {
        self.doom_volumes_of(preview).await?;
        self.run("DELETE FROM applications WHERE uuid = $1", &[&preview.uuid]).await?;
        self.run("DELETE FROM environments WHERE uuid = $1", &[&preview.environment_uuid]).await?;
        self.revise(&preview.cluster_uuid).await
    }

    async fn create_preview(
        &mut self,
        app: &Application,
        pull_request: i64,
        spec: &Spec,
    ) -> Result<Application> {
        if self.previews(app).await?.len() >= MAX_PREVIEWS {
            return Err(Error::Refused(format!("An application may have {MAX_PREVIEWS} previews at once.")));
        }
        let project = self.project(app.team_id, &app.project_uuid).await?;
        let cluster = self.cluster(app.team_id, Some(&app.cluster_uuid)).await?;
        // A name that no earlier preview has had, whose containers may still be there.
        let name = format!("pr-{pull_request}-{}", random_text(8));
        let new = NewEnvironment { namespace: name.parse().ok(), name, description: None, is_hidden: true };
        let environment = self.create_environment(&project, &cluster, new).await?;
        let preview = self.create_application(app.team_id, &environment, app.service.as_str(), spec).await?;
        let sql = "UPDATE applications SET parent_uuid = $1, pull_request = $2, name = $3 WHERE uuid = $4";
        self.run(sql, &[&app.uuid, &pull_request, &format!("{}-pr-{pull_request}", app.name), &preview.uuid])
            .await?;
        self.application(app.team_id, &preview.uuid).await
    }
}
