//! How many of a service run, where, within what limits, and how they are judged.

use super::{
    reader::{Keys, Reader},
    service::Draft,
    yaml::Node,
};
use crate::model::{Life, Scale, Strategy};

const MAX_REPLICAS: u32 = 1000;
/// A first start often migrates a database, which no health check's timing allows for.
const LEAST_PATIENCE_SECS: u32 = 300;

pub fn read(reader: &mut Reader, keys: &mut Keys, draft: &mut Draft) {
    let Draft { spec, container, stacked, .. } = draft;
    draft.restart = reader.with(keys, "restart", restart);
    stacked.is_excluded_from_health = reader.flag(keys, "exclude_from_hc").unwrap_or(false);
    spec.architecture = reader.with(keys, "platform", |text| {
        let name = text.strip_prefix("linux/").unwrap_or(text).split('/').next().unwrap_or_default();
        name.replace("x86_64", "amd64").replace("aarch64", "arm64").parse()
    });
    spec.stop_grace_secs = reader.seconds(keys, "stop_grace_period", 1800).unwrap_or(spec.stop_grace_secs);
    spec.limits.memory = reader.get(keys, "mem_limit").unwrap_or_default();
    spec.limits.cpus = reader.get(keys, "cpus").unwrap_or_default();
    container.pids = pids(reader, keys, "pids_limit");
    spec.scale = Scale::Anywhere(reader.with(keys, "scale", replicas).unwrap_or(1));
    let mut section = reader.section(keys, "deploy");
    deploy(reader, &mut section, draft);
    let idle =
        [("labels", "nothing here reads labels"), ("endpoint_mode rollback_config", "it is for Swarm")];
    reader.finish(section, &idle);
    (draft.spec.probe.enabled, draft.spec.health_deadline_secs) = (false, LEAST_PATIENCE_SECS);
    if let Some(node) = keys.take("healthcheck") {
        health(reader, &node, draft);
    }
}

fn restart(text: &str) -> Result<Life, &'static str> {
    match &*text.split(':').next().unwrap_or_default().to_ascii_lowercase() {
        "no" | "none" | "false" => Ok(Life::Once),
        "on-failure" => Ok(Life::UntilDone),
        "always" | "unless-stopped" | "any" => Ok(Life::Lasting),
        _ => Err("give no, on-failure, always or unless-stopped"),
    }
}

fn replicas(text: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|count| *count <= MAX_REPLICAS)
        .ok_or(format!("give a number up to {MAX_REPLICAS}"))
}

fn pids(reader: &mut Reader, keys: &mut Keys, key: &str) -> Option<u64> {
    reader.get::<i64>(keys, key).and_then(|most| u64::try_from(most).ok()).filter(|most| *most > 0)
}

fn deploy(reader: &mut Reader, keys: &mut Keys, Draft { spec, container, restart: life, .. }: &mut Draft) {
    reader
        .with(keys, "mode", |text| (text == "replicated").then_some(()).ok_or("the only one is replicated"));
    if let Some(count) = reader.with(keys, "replicas", replicas) {
        spec.scale = Scale::Anywhere(count);
    }
    let mut resources = reader.section(keys, "resources");
    let mut limits = reader.section(&mut resources, "limits");
    spec.limits.memory = reader.get(&mut limits, "memory").unwrap_or(spec.limits.memory);
    spec.limits.cpus = reader.get(&mut limits, "cpus").unwrap_or(spec.limits.cpus);
    container.pids = pids(reader, &mut limits, "pids").or(container.pids);
    reader.finish(limits, &[]);
    let reservations = reader.section(&mut resources, "reservations");
    reader.finish(reservations, &[("cpus memory", "placement reserves a service's limits")]);
    reader.finish(resources, &[]);

    let mut policy = reader.section(keys, "restart_policy");
    *life = reader.with(&mut policy, "condition", restart).or(*life);
    reader.finish(policy, &[("delay max_attempts window", "the server paces restarts")]);
    let mut update = reader.section(keys, "update_config");
    let order = reader.with(&mut update, "order", |text| match text {
        "start-first" => Ok(Strategy::Rolling),
        "stop-first" => Ok(Strategy::StopFirst),
        _ => Err("give start-first or stop-first"),
    });
    spec.strategy = order.unwrap_or(spec.strategy);
    let pacing = "parallelism delay failure_action monitor max_failure_ratio";
    reader.finish(update, &[(pacing, "a rollout goes a quarter at a time, and is taken back if it fails")]);

    let mut placement = reader.section(keys, "placement");
    spec.server_labels.extend(reader.list(&mut placement, "constraints", |text| {
        let pair = text.trim().strip_prefix("node.labels.").and_then(|rest| rest.split_once("=="));
        let label =
            pair.and_then(|(key, value)| Some((key.trim().parse().ok()?, value.trim().parse().ok()?)));
        label.ok_or("the only kind is node.labels.KEY == VALUE")
    }));
    reader.finish(
        placement,
        &[("preferences max_replicas_per_node", "replicas are spread over servers and regions")],
    );
}

fn health(reader: &mut Reader, node: &Node, Draft { spec, container, stacked, .. }: &mut Draft) {
    let (mut keys, probe) = (reader.keys(node), &mut spec.probe);
    let test = keys.take("test");
    let is_disabled = reader.flag(&mut keys, "disable") == Some(true);
    // The defaults are Docker's.
    probe.interval_secs = reader.seconds(&mut keys, "interval", 3600).unwrap_or(30);
    probe.timeout_secs = reader.seconds(&mut keys, "timeout", 3600).unwrap_or(30);
    probe.retries = reader.get::<u32>(&mut keys, "retries").filter(|it| *it > 0).map_or(3, |it| it.min(1000));
    let start = reader.seconds(&mut keys, "start_period", 3600).unwrap_or(0);
    spec.health_deadline_secs =
        (start + probe.retries * (probe.interval_secs + probe.timeout_secs)).clamp(LEAST_PATIENCE_SECS, 3600);
    reader.finish(keys, &[("start_interval", "a check runs more often until it first passes")]);
    match test {
        _ if is_disabled => {}
        None => reader.note(node, "it has no effect without a `test`: an image's own check is not run"),
        Some(test) => container.health_command = command(reader, &test).unwrap_or_default(),
    }
    stacked.has_health_command = !container.health_command.is_empty();
    probe.enabled = stacked.has_health_command;
}

/// A program and its arguments.
fn command(reader: &mut Reader, test: &Node) -> Option<Vec<String>> {
    let words: Vec<_> = test.items().into_iter().map(|item| reader.text(item)).collect::<Option<_>>()?;
    let in_shell = |script: &[String]| [&["/bin/sh".into(), "-c".into()], script].concat();
    match words.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        None | Some(("NONE", _)) => None,
        Some(("CMD" | "CMD-SHELL", [])) => reader.check(test, Err("give a command")),
        Some(("CMD", rest)) => Some(rest.into()),
        Some(("CMD-SHELL", rest)) => Some(in_shell(rest)),
        Some((_, [])) => Some(in_shell(&words)),
        Some(_) => Some(words),
    }
}
