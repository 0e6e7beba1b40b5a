//! The fields that say how an application runs, whatever its source.

use std::{collections::BTreeMap, num::NonZeroU16};

use coolmesh_schema::names::Region;
use serde_json::{Value, json};

use crate::{
    api::fields::{Fields, set},
    model::{Pack, Route, Scale, Spec},
};

const MAX_REPLICAS: u32 = 1000;
const MAX_COMMAND_BYTES: usize = 32 << 10;
/// Where web servers' images listen.
const STATIC_PORT: NonZeroU16 = NonZeroU16::new(80).expect("it is not zero");

pub fn read(fields: &mut Fields, spec: &mut Spec) {
    set(&mut spec.scale, scale(fields));
    set(&mut spec.command, command(fields));
    set(&mut spec.ports, ports(fields));
    if spec.ports.is_empty() && spec.source.build().is_some_and(|build| build.pack() == Pack::Static) {
        spec.ports.push(STATIC_PORT);
    }
    set(&mut spec.published, fields.list("ports_mappings"));
    set(&mut spec.volumes, fields.list("volumes"));
    set(&mut spec.limits.memory, fields.parsed("limits_memory"));
    set(&mut spec.limits.cpus, fields.parsed("limits_cpus"));
    set(&mut spec.strategy, fields.parsed("strategy"));
    set(&mut spec.server_labels, fields.map("server_labels"));
    set(&mut spec.architecture, fields.clearable("architecture"));
    set(&mut spec.health_deadline_secs, fields.number("health_deadline", 1..=3600));
    set(&mut spec.stop_grace_secs, fields.number("stop_grace_period", 1..=1800));
    set(&mut spec.pre_deployment, fields.clearable("pre_deployment_command"));
    set(&mut spec.post_deployment, fields.clearable("post_deployment_command"));
    set(&mut spec.command_timeout_secs, fields.number("deployment_command_timeout", 1..=6 * 3600));
    read_routing(fields, spec);
    read_probe(fields, spec);
    if let Err((name, problem)) = spec.validate() {
        fields.refuse(name, problem);
    }
}

pub fn write(spec: &Spec) -> Value {
    let Spec { routing, probe, limits, .. } = spec;
    let redirects = routing.redirects.iter().map(|(from, to)| (from.to_string(), to.to_string()));
    json!({
        "replicas_by_region": spec.scale.regions(),
        "ports_mappings": Vec::from_iter(spec.published.iter().map(ToString::to_string)).join(","),
        "volumes": Vec::from_iter(spec.volumes.iter().map(ToString::to_string)),
        "limits_memory": limits.memory.to_string(),
        "limits_cpus": limits.cpus.to_string(),
        "strategy": spec.strategy,
        "server_labels": spec.server_labels,
        "architecture": spec.architecture,
        "health_deadline": spec.health_deadline_secs,
        "stop_grace_period": spec.stop_grace_secs,
        "pre_deployment_command": spec.pre_deployment,
        "post_deployment_command": spec.post_deployment,
        "deployment_command_timeout": spec.command_timeout_secs,
        "redirect": routing.www,
        "redirects": BTreeMap::from_iter(redirects),
        "is_force_https_enabled": routing.forces_https,
        "is_stripprefix_enabled": routing.strips_prefix,
        "health_check_enabled": probe.enabled,
        "health_check_type": if probe.command.is_some() { "cmd" } else { "http" },
        "health_check_command": probe.command,
        "health_check_path": probe.path,
        "health_check_port": probe.port.map(|port| port.to_string()),
        "health_check_interval": probe.interval_secs,
        "health_check_timeout": probe.timeout_secs,
        "health_check_retries": probe.retries,
    })
}

pub fn scale(fields: &mut Fields) -> Option<Scale> {
    let replicas = fields.number("replicas", 1..=MAX_REPLICAS);
    let mut regions: BTreeMap<Region, u16> = fields.map("replicas_by_region").unwrap_or_default();
    if regions.is_empty() {
        return replicas.map(Scale::Anywhere);
    }
    regions.retain(|_, count| *count > 0);
    let scale = Scale::ByRegion(regions.into_iter().map(|(region, count)| (region, count.into())).collect());
    if !(1..=MAX_REPLICAS).contains(&scale.replicas()) || replicas.is_some_and(|all| all != scale.replicas())
    {
        fields.refuse(
            "replicas_by_region",
            format!("they must come to 1 to {MAX_REPLICAS}, and to replicas if that is given"),
        );
    }
    Some(scale)
}

fn read_routing(fields: &mut Fields, spec: &mut Spec) {
    let (port, routing) = (spec.port(), &mut spec.routing);
    let domains = fields.text("domains");
    set(
        &mut routing.routes,
        domains.and_then(|text| fields.check("domains", Route::parse_list(&text, port))),
    );
    set(&mut routing.redirects, fields.map("redirects").map(Vec::from_iter));
    set(
        &mut routing.www,
        fields.take("redirect", "www, non-www or both", |value| serde_json::from_value(value).ok()),
    );
    set(&mut routing.forces_https, fields.flag("is_force_https_enabled"));
    set(&mut routing.strips_prefix, fields.flag("is_stripprefix_enabled"));
}

fn read_probe(fields: &mut Fields, spec: &mut Spec) {
    let (probe, path) = (&mut spec.probe, fields.clearable("health_check_path"));
    // Choosing a path is choosing HTTP, unless the request says otherwise below.
    if matches!(path, Some(Some(_))) {
        probe.command = None;
    }
    set(&mut probe.path, path);
    set(&mut probe.command, fields.clearable("health_check_command"));
    match fields.parsed::<String>("health_check_type").as_deref() {
        Some("http") => probe.command = None,
        Some("cmd") if probe.command.is_none() => fields.refuse("health_check_command", "it is required"),
        Some("cmd") | None => {}
        Some(_) => fields.refuse("health_check_type", "it must be http or cmd"),
    }
    set(&mut probe.enabled, fields.flag("health_check_enabled"));
    set(&mut probe.port, fields.clearable("health_check_port"));
    set(&mut probe.interval_secs, fields.number("health_check_interval", 1..=3600));
    set(&mut probe.timeout_secs, fields.number("health_check_timeout", 1..=3600));
    set(&mut probe.retries, fields.number("health_check_retries", 1..=1000));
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
    let ports = fields.list::<String>("ports_exposes")?;
    let ports = ports.iter().map(|port| port.parse().or(Err("give ports from 1 to 65535, between commas")));
    fields.check("ports_exposes", ports.collect::<Result<_, _>>())
}
