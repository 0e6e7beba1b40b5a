//! What Podman is told for a build: its arguments and its files.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_schema::{
    image::ImageRef,
    primitives::{BuildsRun, Limits},
};
use serde_json::{Value, json};

use super::{
    recipe::Prepared,
    sandbox::{CACHE, SCRATCH},
    site::inside,
};
use crate::podman::{HostQuirks, runtime_flag};

/// In the work folder.
pub const ARCHIVE: &str = "image.tar";
pub const IMAGE_ID: &str = "image.id";
pub const HOST_POLICY: &str = "/etc/containers/policy.json";
const CPU_PERIOD_US: u64 = 100_000;
/// A quarter of a container's, so that where both want the processor, serving comes first.
const CPU_SHARES: u32 = 256;

/// What this host gives to builds.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub concurrency: usize,
    /// For each build.
    pub memory_bytes: u64,
    pub cpu_millis: u64,
}

impl Capacity {
    /// Bytes, and thousandths of a core.
    pub(super) fn limits(&self, asked: Limits) -> (u64, u64) {
        let least = |own: u64, asked: Option<u64>| asked.unwrap_or(own).min(own);
        (least(self.memory_bytes, asked.memory_bytes), least(self.cpu_millis, asked.cpu_millis))
    }
}

pub fn files(
    request: &BuildsRun,
    recipe: &Prepared,
    host_policy: Option<String>,
) -> Result<Vec<(String, String)>> {
    let logins: BTreeMap<_, _> = (request.registries.iter())
        .map(|(host, it)| {
            (host, json!({"auth": STANDARD.encode(format!("{}:{}", it.username, it.password.expose()))}))
        })
        .collect();
    let own = [
        ("Dockerfile", recipe.dockerfile.clone()),
        ("ignored", recipe.ignored.clone()),
        ("auth.json", json!({"auths": logins}).to_string()),
        (
            "policy.json",
            policy(host_policy.as_deref()).with_context(|| format!("cannot read {HOST_POLICY}"))?,
        ),
    ];
    let secrets = request.secrets.iter().map(|(id, value)| (format!("secret.{id}"), value.expose().into()));
    Ok(own.into_iter().map(|(name, content)| (name.into(), content)).chain(secrets).collect())
}

/// `FROM` can also name a file or another store of the host. This leaves registries, on the host's own
/// terms, and the build's cache.
fn policy(host: Option<&str>) -> Result<String> {
    let anything = json!([{"type": "insecureAcceptAnything"}]);
    let host: Value = host.map_or(Ok(json!({"default": anything})), serde_json::from_str)?;
    let mut registries = host["transports"]["docker"].as_object().cloned().unwrap_or_default();
    registries.entry("").or_insert(host["default"].clone());
    let transports =
        json!({"docker": registries, "containers-storage": {format!("[{CACHE}/storage]"): anything}});
    Ok(json!({"default": [{"type": "reject"}], "transports": transports}).to_string())
}

pub fn build(
    request: &BuildsRun,
    recipe: &Prepared,
    (memory, cpu): (u64, u64),
    slot: usize,
) -> Result<Vec<String>> {
    let mut args = podman("build");
    // The "host" network is the sandbox's. Only the Docker format keeps SHELL and HEALTHCHECK.
    args.extend(
        ["--network=host", "--format=docker", "--layers", "--force-rm", "--pull-always"].map(String::from),
    );
    // A raw socket's packets pass no filter of the sandbox's.
    args.push("--cap-drop=NET_RAW".into());
    let files = [("file", "Dockerfile"), ("ignorefile", "ignored"), ("authfile", "auth.json")];
    let files = files.into_iter().chain([("signature-policy", "policy.json"), ("iidfile", IMAGE_ID)]);
    args.extend(files.map(|(flag, name)| format!("--{flag}={}", inside(name))));
    args.extend([
        format!("--tag={}", request.image),
        format!("--no-cache={}", request.no_cache),
        format!("--memory={memory}"),
        format!("--memory-swap={memory}"),
        format!("--cpu-period={CPU_PERIOD_US}"),
        format!("--cpu-quota={}", cpu * CPU_PERIOD_US / 1000),
        format!("--cpu-shares={CPU_SHARES}"),
        // A step that is killed leaves its cgroup, which the slot's next build then uses.
        format!("--cgroup-parent=/coolmesh-build-{slot}"),
    ]);
    let limits = HostQuirks::detect()?.r_limits;
    args.extend(
        limits.iter().map(|limit| format!("--ulimit={}={}:{}", limit.r#type, limit.soft, limit.hard)),
    );
    args.extend(request.target.iter().map(|stage| format!("--target={stage}")));
    args.extend(recipe.args.iter().map(|arg| format!("--build-arg={arg}")));
    args.extend(
        request.secrets.keys().map(|id| format!("--secret=id={id},src={}", inside(&format!("secret.{id}")))),
    );
    args.push(recipe.context.clone());
    Ok(args)
}

pub fn save(image: &ImageRef) -> Vec<String> {
    let flags = ["--quiet", "--format=docker-archive", "--output", &inside(ARCHIVE), &image.to_string()];
    podman("save").into_iter().chain(flags.map(String::from)).collect()
}

/// systemd could not manage the cgroups of processes whose pids it does not know.
fn podman(verb: &str) -> Vec<String> {
    let places = [
        format!("--root={CACHE}/storage"),
        format!("--runroot={SCRATCH}/storage"),
        format!("--tmpdir={SCRATCH}/libpod"),
    ];
    let flags = ["--cgroup-manager=cgroupfs", "--events-backend=none", "--log-level=error"];
    places
        .into_iter()
        .chain(flags.into_iter().chain(runtime_flag()).chain([verb]).map(String::from))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_terms_for_registries_are_kept_and_other_transports_are_not() {
        let signed = json!([{"type": "signedBy", "keyType": "GPGKeys", "keyPath": "/k"}]);
        let open = json!([{"type": "insecureAcceptAnything"}]);
        let host = json!({"default": signed, "transports": {"docker": {"a.test": open}, "dir": {"": open}}});

        let made: Value = serde_json::from_str(&policy(Some(&host.to_string())).unwrap()).unwrap();

        assert_eq!(made["transports"]["docker"], json!({"": signed, "a.test": open}));
        assert_eq!(
            (&made["default"][0]["type"], &made["transports"]["dir"]),
            (&json!("reject"), &Value::Null)
        );
    }

    #[test]
    fn a_request_can_only_lower_the_hosts_limits() {
        let capacity = Capacity { concurrency: 1, memory_bytes: 100, cpu_millis: 1000 };
        assert_eq!(
            capacity.limits(Limits { memory_bytes: Some(200), cpu_millis: Some(10), pids: None }),
            (100, 10)
        );
    }
}
