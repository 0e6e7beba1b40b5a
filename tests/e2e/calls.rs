//! What holds for every request, through Flux to a real host: order, repeats, fences, cancelling and streams.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Options, Service, Signal, WEB_IMAGE, http::Request};
use coolmesh_schema::{
    failure::FailureKind::{Cancelled, Fenced, Invalid, NotFound, Unavailable},
    primitives::*,
    stream::Item,
};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    scene::{Scene, eventually, in_lab},
};

const HOST: &str = "host1";
const SECRET: &str = "hunter2-hunter2";

fn exec(script: &str) -> Value {
    json!({"type": "containers.exec", "id": "web", "command": ["sh", "-c", script]})
}

fn create(name: &str) -> Value {
    json!({"type": "containers.create", "name": name, "image": WEB_IMAGE, "env": [format!("KEY={SECRET}")]})
}

#[test]
fn requests_keep_their_order_and_have_one_effect() -> Result<()> {
    let settings = vec![(HOST.into(), "metrics_bind = '127.0.0.1:9100'\nlog_format = 'json'".into())];
    in_lab(&Options { hosts: 1, settings, ..Options::default() }, |scene| {
        scene.stop(Service::ControlPlane, Signal::SIGTERM)?;
        let host = &scene.agent(HOST)?;
        host.ok(json!({"type": "images.pull", "reference": WEB_IMAGE}))?;
        host.ok(create("web"))?;
        host.ok(json!({"type": "containers.start", "id": "web"}))?;

        the_host_describes_itself(scene, host)?;
        the_host_remembers_what_it_used(host)?;
        a_repeat_is_answered_and_not_redone(host)?;
        a_create_that_timed_out_lands_before_its_delete(scene, host)?;
        a_watch_streams_until_it_is_cancelled(host)?;
        the_log_and_the_metrics_tell_of_each_request(scene, host)?;
        a_new_epoch_ends_the_old_for_good(scene, host)?;
        every_verb_is_refused_for_a_missing_field_or_an_old_epoch(host)?;
        a_stopping_agent_answers_what_it_has_begun(scene, host)
    })
}

fn the_host_describes_itself(scene: &Scene, host: &Agent) -> Result<()> {
    let info = host.call::<HostInfo>(json!({}))?;
    assert_eq!((&info.id, &*info.kernel), (&host.id, scene.run(HOST, &["uname", "-r"])?.trim()));
    assert!(scene.run(HOST, &["podman", "--version"])?.contains(&info.podman_version.context("no Podman")?));
    let kibibytes = scene.shell(HOST, "grep MemTotal /proc/meminfo | tr -dc 0-9")?;
    assert_eq!(info.memory_bytes, kibibytes.parse::<u64>()? << 10);

    let usage = host.call::<HostStats>(json!({}))?;
    let disk =
        scene.shell(HOST, "df -B1 --output=size /var/lib/containers/storage | tail -1 | tr -dc 0-9")?;
    assert_eq!((usage.disk_bytes, usage.memory_bytes), (disk.parse()?, info.memory_bytes));
    assert!((0.0..=100.0).contains(&usage.cpu_percent) && usage.memory_available_bytes < usage.memory_bytes);
    eventually("its resources to be among the facts", || {
        let facts = host.ok(json!({"type": "mesh.watch"}))?.to_string();
        ensure!(facts.contains(&format!(r#""memory_bytes":{}"#, info.memory_bytes)), "{facts}");
        Ok(())
    })?;

    for verb in ["host.info", "host.stats"] {
        let refusal = host.send(json!({"type": verb, "fence": {"scope": "a b", "epoch": 1}}))?;
        assert!(refusal.data().is_err() && refusal.message().contains("fence"), "{refusal:?}");
    }
    host.rejects(json!({"type": "host.jwt.set", "jwt": SECRET}), Invalid, "three base64url parts")
}

fn the_host_remembers_what_it_used(host: &Agent) -> Result<()> {
    let history = eventually("a sample of the host", || {
        let history = host.call::<HostHistory>(json!({}))?;
        ensure!(!history.host.is_empty(), "there is none");
        Ok(history)
    })?;
    let usage = host.call::<HostStats>(json!({}))?;
    for sample in &history.host {
        assert_eq!(sample.at % history.step_seconds, 0);
        assert!((1..usage.memory_bytes).contains(&sample.memory_bytes), "{sample:?}");
        assert!((1..usage.disk_bytes).contains(&sample.disk_bytes), "{sample:?}");
    }
    host.finds_bad(json!({"type": "host.history", "labels": ["app"]}), "labels")
}

fn a_repeat_is_answered_and_not_redone(host: &Agent) -> Result<()> {
    let count = |id| host.flux.send(&host.command(exec("echo >>/runs; wc -l </runs")).id(id))?.data();
    assert_eq!([count("a")?, count("a")?, count("b")?].map(|it| it["output"].clone()), ["1\n", "1\n", "2\n"]);
    Ok(())
}

fn a_create_that_timed_out_lands_before_its_delete(scene: &Scene, host: &Agent) -> Result<()> {
    scene.pause(HOST)?;
    let create = host.command(create("late")).id("late").timeout(Duration::from_secs(1));
    assert_eq!(host.flux.send(&create)?.status, 504);
    let delete = host.flux.begin(&host.command(json!({"type": "containers.delete", "id": "late"})))?;
    scene.resume(HOST)?;
    delete.answer()?.data()?;

    assert!(eventually("its late result", || host.flux.result("late")?.data())?["id"].is_string());
    host.rejects(json!({"type": "containers.inspect", "id": "late"}), NotFound, "late")
}

fn a_watch_streams_until_it_is_cancelled(host: &Agent) -> Result<()> {
    let mut watch = host.stream(json!({"type": "mesh.watch"}))?;
    let mut next_page = || match watch.next_item()? {
        Some(Item::Page(page)) => Ok(page),
        other => anyhow::bail!("not a page: {other:?}"),
    };
    assert!(next_page()?.snapshot);
    let endpoint =
        json!({"id": "db-1", "service": "db", "namespace": "shop", "port": 5432, "address": "192.0.2.7"});
    host.call::<ServicesRegister>(json!({"endpoints": [endpoint]}))?;
    eventually("the endpoint to come", || {
        let page = next_page()?;
        assert!(!page.snapshot);
        ensure!(serde_json::to_string(&page.changes)?.contains("db-1"));
        Ok(())
    })?;

    host.flux.cancel(&watch.request_id)?;
    watch.finish()?.answer.refused(Cancelled, "cancelled")
}

fn the_log_and_the_metrics_tell_of_each_request(scene: &Scene, host: &Agent) -> Result<()> {
    host.rejects(json!({"type": "coold.logs", "follow": true}), Invalid, "follow")?;
    let mut followed = host.stream(json!({"type": "coold.logs", "tail": 1, "follow": true}))?;
    followed.await_output("\n")?;
    let absent = host.command(json!({"type": "containers.start", "id": "absent"})).id("find-me");
    host.flux.send(&absent)?.refused(NotFound, "absent")?;
    followed.await_output("find-me")?;
    followed.hang_up();

    let log = host.call::<CooldLogs>(json!({"tail": 1000}))?.output;
    let events = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let event =
        events.iter().find(|event| event["span"]["request_id"] == "find-me").context("it is not logged")?;
    assert_eq!([&event["verb"], &event["kind"]], ["containers.start", "not_found"]);
    assert!(!scene.log_tails(usize::MAX).contains(SECRET));

    eventually("the hang-up to reach the host", || {
        let scrape = || Request::get("coold", "/metrics").send(([127, 0, 0, 1], 9100).into())?.checked();
        let metrics = scene.in_network(HOST, scrape)?.body;
        let expected = [
            r#"coold_requests_total{verb="containers.start",outcome="not_found"} 1"#,
            r#"coold_requests_total{verb="coold.logs",outcome="cancelled"} 1"#,
            r#"coold_members{state="alive"} 1"#,
            "coold_flux_streams 1",
        ];
        ensure!(expected.iter().all(|line| metrics.lines().any(|it| it == *line)), "{metrics}");
        Ok(())
    })
}

fn a_new_epoch_ends_the_old_for_good(scene: &Scene, host: &Agent) -> Result<()> {
    let under = |epoch, command| host.command(command).fence("leader", epoch);
    let mut old_work = host.flux.stream(&under(1, exec("echo begun; sleep 600")))?;
    old_work.await_output("begun")?;

    let info = host.flux.send(&under(2, json!({"type": "host.info"})))?.data()?;

    assert_eq!(info["fences"]["leader"], 2);
    old_work.finish()?.answer.refused(Fenced, "epoch 2")?;
    scene.restart_coold(HOST, Signal::SIGKILL)?;
    host.flux.send(&under(1, create("stale")))?.refused(Fenced, "epoch 2")?;
    host.rejects(json!({"type": "host.info", "fence": {"scope": "leader", "epoch": 1}}), Fenced, "epoch 2")?;
    host.rejects(json!({"type": "containers.inspect", "id": "stale"}), NotFound, "stale")?;
    host.flux.send(&host.command(exec("true")).fence("another", 1))?.data().map(drop)
}

/// The host is at epoch 2 by now.
fn every_verb_is_refused_for_a_missing_field_or_an_old_epoch(host: &Agent) -> Result<()> {
    for verb in VERBS {
        let command = json!({"type": verb});
        let answer = host.flux.send(&host.command(command.clone()).fence("leader", 1))?;
        match Command::parse(command.to_string().as_bytes()) {
            Ok(_) => answer.refused(Fenced, "epoch 2").context(verb)?,
            Err(fault) => assert!(
                answer.status == 422 && answer.message().contains(&fault.to_string()),
                "{verb}: {answer:?}"
            ),
        }
    }
    Ok(())
}

fn a_stopping_agent_answers_what_it_has_begun(scene: &Scene, host: &Agent) -> Result<()> {
    let mut work = host.stream(exec("echo begun; sleep 600"))?;
    work.await_output("begun")?;
    let mut watch = host.stream(json!({"type": "mesh.watch"}))?;
    watch.next_item()?;

    scene.stop_coold(HOST, Signal::SIGTERM)?;

    [work, watch]
        .into_iter()
        .try_for_each(|call| call.finish()?.answer.refused(Unavailable, "coold is stopping"))
}
