//! Images, containers and volumes, through Flux's socket and against real Podman.

mod containers;
mod denial;
mod exec;
mod health;
mod images;
mod logs;
mod ports;
mod recovery;
mod volumes;

use std::{
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
};

use anyhow::{Result, anyhow, ensure};
use coolmesh_lab::{Options, Service, Signal, WEB_IMAGE};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    scene::{Scene, eventually, in_lab, steps},
};

const HOST: &str = "host1";

#[test]
fn images_containers_and_volumes_go_through_their_lives() -> Result<()> {
    on_one_host(steps![
        images::a_pull_takes_short_names_and_credentials_and_streams_its_progress,
        images::a_cancelled_pull_lets_go_of_its_registry,
        images::one_built_here_has_a_digest_that_holds_elsewhere,
        images::deleting_and_pruning_spare_what_is_needed,
        images::they_are_listed_while_others_are_removed,
        containers::each_step_may_be_repeated,
        containers::a_crash_loop_can_be_stopped,
        containers::a_process_gets_its_user_entrypoint_files_and_limits,
        containers::each_part_of_its_tuning_takes_effect,
        containers::the_owners_are_out_of_reach,
        volumes::data_outlives_its_container,
        volumes::an_import_replaces_all_of_its_files_or_none,
        volumes::a_name_is_never_a_prefix_and_never_the_owners,
    ])
}

#[test]
fn a_running_container_is_read_entered_probed_and_reached() -> Result<()> {
    on_one_host(steps![
        logs::a_tail_counts_the_lines_that_were_asked_for,
        logs::following_misses_no_line_and_ends_with_the_container,
        logs::a_long_one_waits_for_its_reader_and_a_plain_reply_is_bounded,
        exec::arguments_input_and_both_outputs_pass_unchanged,
        exec::a_terminal_takes_keys_and_sizes,
        exec::a_cancel_a_hang_up_or_a_timeout_ends_every_process,
        health::each_kind_of_check_is_scheduled_and_runs_on_demand,
        health::the_images_own_check_runs_on_demand,
        health::a_command_that_hangs_is_ended,
        ports::they_are_private_unless_asked_and_close_with_their_container,
        ports::a_failed_start_keeps_none,
        ports::port_53_of_every_address_leaves_the_hosts_own_dns_alone,
    ])
}

#[test]
fn a_host_guards_itself_and_recovers_alone() -> Result<()> {
    on_one_host(steps![
        denial::with_no_settings_every_way_out_is_denied,
        denial::the_settings_open_what_they_name_and_no_more,
        recovery::podmans_restart_stops_nothing,
        recovery::after_a_power_cut_each_container_follows_its_policy,
    ])
}

type Step = fn(&Host) -> Result<()>;

/// Runs the steps in turn, as a lab is slow to make, and reports each that fails.
fn on_one_host(steps: &[(&str, Step)]) -> Result<()> {
    in_lab(&Options { hosts: 1, ..Options::default() }, |scene| {
        scene.stop(Service::ControlPlane, Signal::SIGTERM)?;
        let host = Host { scene, agent: scene.agent(HOST)? };
        host.ok(json!({"type": "images.pull", "reference": WEB_IMAGE}))?;
        let failure = |&(name, step): &(&str, Step)| {
            let outcome = catch_unwind(AssertUnwindSafe(|| step(&host)));
            let error = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))).err()?;
            Some(format!("{name}: {error:#}"))
        };
        let failures: Vec<_> = steps.iter().filter_map(failure).collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    })
}

struct Host<'a> {
    scene: &'a Scene,
    agent: Agent,
}

impl Deref for Host<'_> {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

impl Host<'_> {
    /// As the host's owner.
    fn shell(&self, script: &str) -> Result<String> {
        self.scene.shell(HOST, script)
    }

    /// Creates and starts a container.
    fn run(&self, name: &str, fields: Value) -> Result<()> {
        self.ok(create(name, fields))?;
        self.ok(about("start", name)).map(drop)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.ok(with(about("delete", name), json!({"force": true}))).map(drop)
    }

    /// The output of a script that must succeed in the container.
    fn inside(&self, name: &str, script: &str) -> Result<String> {
        let reply = self.ok(exec(name, script))?;
        ensure!(reply["exit_code"] == 0, "{script} in {name}: {reply}");
        Ok(reply["output"].as_str().unwrap_or_default().into())
    }

    /// Its entry in the reply of a verb that lists; null if it has none.
    fn entry(&self, verb: &str, name: &str) -> Result<Value> {
        let list = self.ok(json!({"type": verb}))?;
        Ok(list.as_array().into_iter().flatten().find(|it| it["name"] == name).cloned().unwrap_or_default())
    }

    fn state(&self, name: &str) -> Result<Value> {
        Ok(self.entry("containers.list", name)?["state"].clone())
    }

    /// Waits until the container's replicated row has this value.
    fn await_fact(&self, name: &str, field: &str, expected: Value) -> Result<()> {
        eventually(&format!("the {field} of {name} to be {expected}"), || {
            let page = self.ok(json!({"type": "mesh.watch"}))?;
            let mut rows =
                page["changes"].as_array().into_iter().flatten().map(|it| &it["change"]["put"]["body"]);
            let row = rows.find(|row| row["name"] == name).unwrap_or(&page);
            ensure!(row[field] == expected, "{row}");
            Ok(())
        })
    }
}

fn with(mut command: Value, fields: Value) -> Value {
    for (key, value) in fields.as_object().into_iter().flatten() {
        command[key] = value.clone();
    }
    command
}

fn create(name: &str, fields: Value) -> Value {
    with(json!({"type": "containers.create", "name": name, "image": WEB_IMAGE}), fields)
}

fn about(verb: &str, name: &str) -> Value {
    json!({"type": format!("containers.{verb}"), "id": name})
}

fn exec(name: &str, script: &str) -> Value {
    with(about("exec", name), running(script))
}

fn running(script: &str) -> Value {
    json!({"command": ["sh", "-ec", script]})
}
