//! An application's pages. A database and each service of a stack run as one, and have them too.

pub mod console;
pub mod database;
pub mod domains;
pub mod git;
pub mod history;
pub mod overview;
pub mod schedules;
pub mod settings;
pub mod storage;

use axum::http::StatusCode;
use coolmesh_control::{
    api::Need,
    types::{Application, Database, Service},
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{
    environment::Home,
    variables::{self, Owner},
};
use crate::{
    api::{Result, Stop},
    context::Cx,
    form::Form,
    ui::{self, Page},
};

/// What decides its settings.
pub enum Keeper {
    Itself,
    /// The application that it is a preview of.
    Parent(Box<Application>),
    Database(Box<Database>),
    Service(Box<Service>),
}

pub struct App {
    pub it: Application,
    pub keeper: Keeper,
    pub home: Home,
}

impl App {
    pub async fn of(cx: &Cx) -> Result<Self> {
        Self::find(cx, &cx.param("app")).await
    }

    pub async fn find(cx: &Cx, uuid: &str) -> Result<Self> {
        let it: Application = cx.get(format!("/applications/{uuid}")).await?;
        let keeper = match (&it.parent_uuid, &it.service_uuid) {
            (Some(parent), _) => Keeper::Parent(cx.get(format!("/applications/{parent}")).await?),
            (_, Some(stack)) => match cx.get(format!("/databases/{stack}?reveal=false")).await {
                Err(Stop::Refused(refusal)) if refusal.status == StatusCode::NOT_FOUND => {
                    Keeper::Service(cx.get(format!("/services/{stack}?reveal=false")).await?)
                }
                database => Keeper::Database(database?),
            },
            _ => Keeper::Itself,
        };
        let own = if let Keeper::Parent(parent) = &keeper { parent } else { &it };
        Ok(Self { home: Home::find(cx, own.environment_uuid.as_str()).await?, it, keeper })
    }

    pub fn url(&self) -> String {
        format!("/apps/{}", self.it.uuid)
    }

    pub fn api(&self) -> String {
        format!("/applications/{}", self.it.uuid)
    }

    /// The same, or the database's if it is one.
    pub fn holder_api(&self) -> String {
        match &self.keeper {
            Keeper::Database(database) => format!("/databases/{}", database.stack.uuid),
            _ => self.api(),
        }
    }

    pub fn may(&self, cx: &Cx, need: Need) -> bool {
        cx.may_in(need, &self.home.environment)
    }

    pub fn is_own(&self) -> bool {
        matches!(self.keeper, Keeper::Itself)
    }

    pub fn is_running(&self) -> bool {
        !self.it.replica_status.is_empty()
    }

    pub fn is_from_git(&self) -> bool {
        self.it.configuration.contains_key("git_repository")
    }

    /// Under the names that save them.
    pub fn values(&self) -> Value {
        let mut values = json!(self.it);
        (values["domains"], values["docker_registry_image_name"]) =
            (json!(self.it.fqdn), json!(self.it.image));
        values
    }

    /// With the way to it, down to its keeper.
    pub fn page(&self, title: &str) -> Page {
        let page = self.home.page(title);
        match &self.keeper {
            Keeper::Parent(parent) => page.crumb(format!("/apps/{}/git", parent.uuid), &parent.name),
            Keeper::Service(service) => {
                page.crumb(format!("/services/{}", service.stack.uuid), &service.stack.name)
            }
            _ => page,
        }
    }

    pub fn frame(&self, cx: &Cx) -> Page {
        let (is_own, is_database) = (self.is_own(), matches!(self.keeper, Keeper::Database(_)));
        let tabs = [
            (true, "", "Overview"),
            (true, "/deployments", "Deployments"),
            (true, "/logs", "Logs"),
            (self.may(cx, Need::TERMINAL), "/terminal", "Terminal"),
            (!is_database, "/domains", "Domains"),
            (is_own, "/variables", "Variables"),
            (true, "/storage", "Storage"),
            (true, "/schedules", "Schedules"),
            (is_own && self.is_from_git(), "/git", "Git"),
            (is_own || is_database, "/settings", "Settings"),
        ];
        self.page(&self.it.name)
            .status(cx.live("health", ui::health_badge(&self.it.status, self.is_running())))
            .actions(cx.live("controls", self.controls(cx)))
            .tabs(&self.url(), tabs)
    }

    fn controls(&self, cx: &Cx) -> Markup {
        let (api, may, is_running) = (self.holder_api(), self.may(cx, Need::Deploy), self.is_running());
        let loss = format!(
            "Its {} will stop, and it will answer no request until it is started again. Its settings and volumes stay.",
            ui::text::count(self.it.replica_status.len(), "replica")
        );
        let stop = Form::post("stop", "Stop", format!("{api}/stop"))
            .title(format!("Stop {}", self.it.name))
            .danger(loss);
        let restart = Form::post("restart", "Restart", format!("{api}/restart"));
        let deploy = match self.keeper {
            Keeper::Itself | Keeper::Parent(_) => {
                Form::post("deploy", "Deploy", format!("/deploy?uuid={}", self.it.uuid))
            }
            _ => Form::post("deploy", if is_running { "Deploy" } else { "Start" }, format!("{api}/start")),
        };
        let is_deployed_by_its_stack = is_running && matches!(self.keeper, Keeper::Service(_));
        html! {
            (cx.dialog(stop.offered(may && is_running)))
            (cx.button(restart.offered(may && is_running)))
            (cx.button(deploy.primary().offered(may && !is_deployed_by_its_stack)))
        }
    }
}

pub async fn variables(cx: Cx) -> Result<Page> {
    let app = App::of(&cx).await?;
    let owner = Owner {
        path: app.api(),
        scope: None,
        is_built: app.it.configuration.contains_key("build_timeout"),
        has_previews: app.is_from_git(),
        may_change: app.may(&cx, Need::Configure),
        may_reveal: app.may(&cx, Need::REVEAL),
    };
    Ok(app.frame(&cx).body(variables::section(&cx, owner).await?))
}
