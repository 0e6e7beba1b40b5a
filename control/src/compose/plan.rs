//! A stack, as `compose check` shows it. It holds no variable's value.

use serde::Serialize;

use super::{Remark, Service};
use crate::model::Life;

#[derive(Debug, Serialize)]
pub struct Plan {
    /// The file's own `name`.
    pub name: Option<String>,
    /// In the order that they start.
    pub services: Vec<Planned>,
    /// Those that have no value yet.
    pub variables: Vec<Variable>,
    pub privileges: Vec<Privilege>,
    /// Each key that has no effect, or another than in Docker.
    pub notes: Vec<Remark>,
}

#[derive(Debug, Serialize)]
pub struct Planned {
    pub name: String,
    /// An image, a repository or a folder.
    pub source: String,
    /// The folder to upload, and the Dockerfile in it.
    pub context: Option<(String, Option<String>)>,
    pub replicas: u32,
    pub life: Life,
    pub after: Vec<String>,
    /// Each as `URL → PORT`.
    pub domains: Vec<String>,
    pub mounts: Vec<String>,
    /// The names of its variables.
    pub environment: Vec<String>,
    pub has_health_check: bool,
}

#[derive(Debug, Serialize)]
pub struct Variable {
    pub name: String,
    pub want: Want,
    /// Its default, or what the file says of it.
    pub text: String,
}

/// What comes of a variable that is not given. The most pressing is first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Want {
    Required,
    Empty,
    Default,
    Generated,
}

#[derive(Debug, Serialize)]
pub struct Privilege {
    pub service: String,
    pub what: String,
    /// The setting of coold that must allow it, if one must.
    pub setting: Option<&'static str>,
}

impl Service {
    pub(super) fn planned(&self) -> Planned {
        let Self { name, spec, env, context, .. } = self;
        let aliases = || spec.stacked.iter().flat_map(|it| &it.aliases);
        let domains = spec.routing.routes.iter().map(|route| {
            let port = aliases()
                .find(|it| Some(&it.name) == route.service.as_ref())
                .and_then(|it| it.port)
                .or(spec.port());
            format!("{route} → {}", port.map_or(0, |port| port.get()))
        });
        let container = env.container.as_deref().cloned().unwrap_or_default();
        let mounts = spec
            .volumes
            .iter()
            .map(ToString::to_string)
            .chain(container.binds.iter().map(ToString::to_string));
        let files = container.files.iter().map(|file| format!("a file at {}", file.path));
        let dockerfile =
            spec.source.build().and_then(|it| it.dockerfile_location.as_ref()).map(ToString::to_string);
        Planned {
            name: name.clone(),
            source: context
                .as_ref()
                .map_or(spec.source.to_string(), |folder| format!("built from ./{folder}")),
            context: context.clone().map(|folder| (folder, dockerfile)),
            replicas: spec.scale.replicas(),
            life: spec.life(),
            after: self.after.iter().map(|it| it.service.clone()).collect(),
            domains: domains.collect(),
            mounts: mounts
                .chain(files)
                .chain(container.tuning.tmpfs.iter().map(|it| format!("a tmpfs at {}", it.path)))
                .collect(),
            environment: env.variables.iter().map(|it| it.key().into()).collect(),
            has_health_check: spec.check().is_some(),
        }
    }

    pub(super) fn privileges(&self) -> impl Iterator<Item = Privilege> {
        let access = self
            .env
            .container
            .iter()
            .flat_map(|it| it.host_access())
            .map(|(what, setting)| (what, Some(setting)));
        let ports = self.spec.published.iter().map(|port| (format!("the port {port}"), None));
        access.chain(ports).map(|(what, setting)| Privilege { service: self.name.clone(), what, setting })
    }
}
