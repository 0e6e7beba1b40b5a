//! Reads the fields of [`ApplicationInput`](super::types::ApplicationInput) into a [`Spec`].

use std::num::NonZeroU16;

use coolmesh_schema::{image::ImageRef, primitives::EnvVar};
use serde_json::Value;

use super::fields::Fields;
use crate::model::{Domain, Spec};

pub const IMAGE: &str = "docker_registry_image_name";
const TAG: &str = "docker_registry_image_tag";
const MAX_REPLICAS: u32 = 1000;
const MAX_PORTS: usize = 100;
const MAX_COMMAND_BYTES: usize = 32 << 10;

/// Coolify's fields that mean nothing for an image, or for how we run one.
const HARMLESS: &[&str] = &[
    "disable_build_cache",
    "docker_images_to_keep",
    "health_check_start_period",
    "include_source_commit_in_build",
    "inject_build_args_to_dockerfile",
    "is_container_label_escape_enabled",
    "is_env_sorting_enabled",
    "is_git_lfs_enabled",
    "is_git_shallow_clone_enabled",
    "is_git_submodules_enabled",
    "is_stripprefix_enabled",
    "use_build_secrets",
    "use_build_server",
];
const DEFAULTS: &[(&str, &str)] = &[
    ("build_pack", "dockerimage"),
    ("health_check_host", "localhost"),
    ("health_check_method", "GET"),
    ("health_check_return_code", "200"),
    ("health_check_scheme", "http"),
    ("limits_cpu_shares", "1024"),
    ("limits_memory_swappiness", "60"),
    ("redirect", "both"),
];

/// Returns `current` with the fields applied, or `None` if there is no image to begin one from.
pub fn spec(fields: &mut Fields, current: Option<Spec>) -> Option<Spec> {
    fields.ignore(HARMLESS);
    fields.ignore_defaults(DEFAULTS);
    let image = image(fields, current.as_ref().map(|spec| &spec.image))?;
    let mut spec = current.unwrap_or_else(|| Spec::new(image.clone()));
    spec.image = image;

    set(&mut spec.replicas, fields.number("replicas", 1..=MAX_REPLICAS));
    set(&mut spec.command, command(fields));
    set(&mut spec.health_deadline_secs, fields.number("health_deadline", 1..=3600));
    set(&mut spec.stop_grace_secs, fields.number("stop_grace_period", 1..=1800));
    set(&mut spec.ports, ports(fields));
    let domains = fields
        .text("domains")
        .and_then(|text| fields.check("domains", Domain::parse_list(&text, spec.port())));
    set(&mut spec.domains, domains);

    let probe = &mut spec.probe;
    set(&mut probe.enabled, fields.flag("health_check_enabled"));
    set(&mut probe.path, fields.clearable("health_check_path"));
    set(&mut probe.port, fields.clearable("health_check_port"));
    set(&mut probe.interval_secs, fields.number("health_check_interval", 1..=3600));
    set(&mut probe.timeout_secs, fields.number("health_check_timeout", 1..=3600));
    set(&mut probe.retries, fields.number("health_check_retries", 1..=1000));

    if spec.ports.is_empty() && !spec.domains.is_empty() {
        fields.refuse("ports_exposes", "an application with a domain needs a port");
    }
    if spec.probe.enabled && spec.probe.path.is_some() && spec.health_check().is_none() {
        fields.refuse("health_check_path", "a probe needs a port, in ports_exposes or health_check_port");
    }
    Some(spec)
}

pub fn env(fields: &mut Fields) -> Vec<(EnvVar, Option<bool>)> {
    let object = fields.take("env", "an object", |value| value.as_object().cloned()).unwrap_or_default();
    let read = |(key, value): (String, Value)| {
        let pair = value.as_str().ok_or("a value must be a string".to_owned());
        let pair = pair.and_then(|value| EnvVar::new(&key, value).map_err(|error| error.to_string()));
        Some((fields.check("env", pair)?, None))
    };
    object.into_iter().filter_map(read).collect()
}

fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}

/// The name is a whole reference, so with no version in it or beside it, it means `latest`.
fn image(fields: &mut Fields, current: Option<&ImageRef>) -> Option<ImageRef> {
    let (name, tag): (Option<String>, Option<String>) = (fields.parsed(IMAGE), fields.parsed(TAG));
    let image = match name {
        Some(name) => fields.check(IMAGE, name.parse::<ImageRef>())?,
        None => current?.clone(),
    };
    let Some(tag) = tag else { return Some(image) };
    // Coolify writes a digest as the tag `sha256-<hex>`.
    let digest = tag.strip_prefix("sha256:").or(tag.strip_prefix("sha256-")).filter(|hex| hex.len() == 64);
    let tagged = match digest {
        Some(hex) => image.at_digest(&format!("sha256:{hex}")),
        None => format!("{}:{tag}", image.repository()).parse(),
    };
    match fields.check(TAG, tagged) {
        Some(tagged) if tagged.repository() != image.repository() => {
            fields.refuse(TAG, "give only a tag or a digest");
            Some(image)
        }
        tagged => tagged.or(Some(image)),
    }
}

fn command(fields: &mut Fields) -> Option<Vec<String>> {
    let expected = format!("a list of strings with no NUL, of at most {MAX_COMMAND_BYTES} bytes in all");
    fields.take("command", &expected, |value| {
        let words: Vec<String> = serde_json::from_value(value).ok()?;
        let bytes: usize = words.iter().map(|word| word.len() + 1).sum();
        (bytes <= MAX_COMMAND_BYTES && !words.iter().any(|word| word.contains('\0'))).then_some(words)
    })
}

fn ports(fields: &mut Fields) -> Option<Vec<NonZeroU16>> {
    let text = fields.text("ports_exposes")?;
    let ports = text.split(',').map(str::trim).filter(|port| !port.is_empty()).map(|port| port.parse().ok());
    let ports = ports.collect::<Option<Vec<_>>>().filter(|ports| ports.len() <= MAX_PORTS);
    fields.check(
        "ports_exposes",
        ports.ok_or(format!("give at most {MAX_PORTS} ports from 1 to 65535, between commas")),
    )
}
