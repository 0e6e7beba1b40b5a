//! An application's configuration, from a request's fields and back to them.

mod login;
mod runtime;
mod source;

use coolmesh_schema::secret::Secret;
use serde_json::{Map, Value, json};

pub use self::{runtime::scale, source::IMAGE};
use super::fields::{Fields, set};
use crate::model::{AppSecrets, Settings, Spec, WatchPaths};

/// Coolify's fields that mean nothing for how we build or run an application.
const HARMLESS: &[&str] = &[
    "health_check_start_period",
    "include_source_commit_in_build",
    "inject_build_args_to_dockerfile",
    "is_container_label_escape_enabled",
    "is_env_sorting_enabled",
    "is_git_shallow_clone_enabled",
    "is_git_submodules_enabled",
    "use_build_secrets",
    "use_build_server",
];
const DEFAULTS: &[(&str, &str)] = &[
    ("health_check_host", "localhost"),
    ("health_check_method", "GET"),
    ("health_check_return_code", "200"),
    ("health_check_scheme", "http"),
    ("limits_cpu_shares", "1024"),
    ("limits_memory_swappiness", "60"),
];
const FORGES: [&str; 4] = ["github", "gitlab", "gitea", "bitbucket"];

#[derive(Clone)]
pub struct Configuration {
    pub spec: Spec,
    pub settings: Settings,
    pub secrets: AppSecrets,
}

impl Configuration {
    /// Returns `current` with the fields applied, or `None` if there is no source to begin one from.
    pub fn read(fields: &mut Fields, current: Option<Self>) -> Option<Self> {
        fields.ignore(HARMLESS);
        fields.ignore_defaults(DEFAULTS);
        let mut secrets = current.as_ref().map_or_else(AppSecrets::generate, |it| it.secrets.clone());
        let source = source::read(fields, current.as_ref().map(|it| &it.spec.source), &mut secrets)?;
        let (mut spec, mut settings) = match current {
            Some(Self { spec, settings, .. }) => (Spec { source, ..spec }, settings),
            None => (Spec::new(source), Settings::default()),
        };
        runtime::read(fields, &mut spec);
        read_settings(fields, &mut settings, &spec);
        set(&mut secrets.webhook, webhook_secret(fields));
        Some(Self { spec, settings, secrets })
    }
}

/// It holds no secret.
pub fn write(spec: &Spec, settings: &Settings) -> Map<String, Value> {
    let own = json!({
        "is_auto_deploy_enabled": settings.deploys_on_push,
        "watch_paths": settings.watch_paths.text(),
        "is_preview_deployments_enabled": settings.has_previews,
        "is_pr_deployments_public_enabled": settings.has_fork_previews,
        "preview_url_template": settings.preview_url_template,
        "docker_images_to_keep": settings.images_to_keep,
        "private_key_uuid": settings.private_key,
    });
    let parts = [own, runtime::write(spec)].into_iter().chain(source::write(&spec.source));
    parts.filter_map(|part| part.as_object().cloned()).flatten().collect()
}

/// All that [`write`] gives, and the fields that an application shows under other names, for comparing.
pub fn comparable(spec: &Spec, settings: &Settings) -> Map<String, Value> {
    let mut fields = write(spec, settings);
    let rest = json!({
        "domains": spec.routing.urls(), "ports_exposes": spec.ports_text(), "replicas": spec.scale.replicas(),
        "command": spec.command, "server_uuid": spec.server,
    });
    fields.extend(rest.as_object().cloned().unwrap_or_default());
    fields
}

/// The part of what [`write`] gives that Coolify has under `settings`.
pub fn nested(all: &Map<String, Value>) -> Map<String, Value> {
    let is_nested =
        |name: &str| name.starts_with("is_") || matches!(name, "docker_images_to_keep" | "stop_grace_period");
    let own =
        all.iter().filter(|(name, _)| is_nested(name)).map(|(name, value)| (name.clone(), value.clone()));
    own.chain([("is_static".into(), (all["build_pack"] == "static").into())]).collect()
}

fn read_settings(fields: &mut Fields, settings: &mut Settings, spec: &Spec) {
    set(&mut settings.deploys_on_push, fields.flag("is_auto_deploy_enabled"));
    set(&mut settings.has_previews, fields.flag("is_preview_deployments_enabled"));
    set(&mut settings.has_fork_previews, fields.flag("is_pr_deployments_public_enabled"));
    set(&mut settings.images_to_keep, fields.number("docker_images_to_keep", 0..=100));
    let paths = fields.text("watch_paths");
    set(
        &mut settings.watch_paths,
        paths.and_then(|text| fields.check("watch_paths", WatchPaths::parse(&text))),
    );
    if let Some(template) = fields.parsed::<String>("preview_url_template") {
        if template.len() > 250 || !template.contains("{{pr_id}}") {
            fields.refuse("preview_url_template", "give a domain with {{pr_id}} in it");
        }
        settings.preview_url_template = template;
    }
    if settings.has_previews {
        fields.check("preview_url_template", settings.preview_routing(&spec.routing, 1));
    }
}

/// Coolify has a secret for each forge. An application has one repository, so here they are one.
fn webhook_secret(fields: &mut Fields) -> Option<Secret> {
    let mut chosen: Option<String> = None;
    for name in FORGES.map(|forge| format!("manual_webhook_secret_{forge}")) {
        let Some(secret) = fields.parsed::<String>(&name) else { continue };
        if !(16..=255).contains(&secret.len()) {
            fields.refuse(&name, "give 16 to 255 bytes, or leave it out to keep the one that was generated");
        } else if chosen.replace(secret.clone()).is_some_and(|other| other != secret) {
            fields.refuse(&name, "an application has one secret, for whichever forge it uses");
        }
    }
    chosen.map(Secret::from)
}
