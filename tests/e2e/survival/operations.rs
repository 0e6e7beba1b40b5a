//! What an operator does to a running cluster, by intent or by accident.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{
    DATABASE, Options, Run, Service, Signal, WEB_IMAGE,
    drills::{self, Drill, HOSTS, items, text},
};
use serde_json::{Value, json};

use crate::scene::{Scene, eventually, in_lab, until};

const DATA: &str = "/var/lib/coolmesh/control";

fn replicas(drill: &Drill, app: &str) -> Result<Vec<Value>> {
    Ok(items(&drill.named("/applications", app)?["replica_status"]).into())
}

#[test]
fn a_cluster_is_mended_moved_and_shrunk_while_it_serves() -> Result<()> {
    in_lab(&drills::options(), |scene| {
        let drill = &Drill::new(scene)?;
        drill.require_served_by(HOSTS[2], &HOSTS[2..])?;
        facts_are_read_from_any_replica(scene, drill)?;
        what_is_changed_by_hand_is_put_back(scene, drill)?;
        a_crash_loop_backs_off_and_is_reported(scene, drill)?;
        let ((), requests) = drill.under_load(&HOSTS[..3], || {
            a_host_that_only_the_standby_reaches_is_commanded(scene, drill)?;
            the_api_says_that_the_database_is_away_and_recovers(scene, drill)?;
            a_region_is_drained_and_a_server_removed(scene, drill)
        })?;
        requests.checked()?;
        the_cli_moves_to_the_node_that_is_left(scene, drill)
    })
}

fn facts_are_read_from_any_replica(scene: &Scene, drill: &Drill) -> Result<()> {
    let path = format!("/clusters/{}/facts", text(&drill.list("/clusters")?[0]["uuid"]));
    for host in HOSTS {
        let facts = drill.manifest.api(&format!("{path}?via={host}"), None)?;
        assert_eq!(facts["via"], json!(scene.manifest.host(host)?.id));
        assert!(items(&facts["endpoints"]).len() == 4 && facts["age_ms"].is_u64(), "{facts}");
    }
    Ok(())
}

fn what_is_changed_by_hand_is_put_back(scene: &Scene, drill: &Drill) -> Result<()> {
    let before = replicas(drill, "web")?;
    let by_hand = |replica: &Value, verb: &str| {
        scene.shell(
            text(&replica["server_name"]),
            &format!("podman {verb} --time 0 {}", text(&replica["container"])),
        )
    };
    by_hand(&before[0], "rm --force")?;
    by_hand(&before[1], "stop")?;
    let orphan = json!({"type": "containers.create", "name": "orphan", "image": WEB_IMAGE, "labels": {"io.coolmesh.deployment": "gone"}});
    scene.run(HOSTS[0], &["podman", "pull", WEB_IMAGE])?;
    scene.agent(HOSTS[0])?.ok(orphan)?;
    drill.settle()?;
    let after = replicas(drill, "web")?;
    let is_kept = |replica: &Value| after.iter().any(|it| it["container"] == replica["container"]);
    assert_eq!((after.len(), Vec::from_iter(before.iter().map(is_kept))), (4, vec![false, true, true, true]));
    Ok(())
}

fn a_crash_loop_backs_off_and_is_reported(scene: &Scene, drill: &Drill) -> Result<()> {
    let script = "while [ ! -e /broken ]; do sleep 0.1; done; exit 3";
    let app = json!({"name": "frail", "docker_registry_image_name": WEB_IMAGE, "command": ["sh", "-c", script], "instant_deploy": true});
    let queued = drill.manifest.api("/applications/apply", Some(&app))?;
    drill.succeeds(&queued)?;
    let replica = replicas(drill, "frail")?.remove(0);
    let (host, name) = (text(&replica["server_name"]), text(&replica["container"]));
    scene.shell(host, &format!("touch $(podman mount {name})/broken"))?;
    until("it to back off, and an event to say so", || {
        let events = drill.list(&format!("/applications/{}/events", text(&queued["uuid"])))?;
        Ok(replicas(drill, "frail")?[0]["state"] == "backing_off"
            && events[0]["kind"] == "replica.crash_loop")
    })?;
    scene.shell(host, &format!("rm $(podman mount {name})/broken"))?;
    until("it to be started again", || Ok(replicas(drill, "frail")?[0]["serving"] == true))?;
    scene.json(&["apps", "delete", "frail"]).map(drop)
}

fn a_host_that_only_the_standby_reaches_is_commanded(scene: &Scene, drill: &Drill) -> Result<()> {
    let (leader, _, epoch) = drill.roles()?;
    scene.stop_daemon(&leader.name, "flux", Signal::SIGKILL)?;
    let built = json!({"docker_registry_image_name": null, "dockerfile": format!("FROM {WEB_IMAGE}\n")});
    drill.succeeds(&drill.queue_web(built)?)?;
    let echoed = scene
        .coolmesh(&["exec", "web", "--", "cat"])?
        .env("COOLMESH_URL", &leader.api)
        .feed("through both")?;
    assert_eq!((&*echoed, drill.roles()?.2), ("through both", epoch));
    scene.boot(&leader.name)
}

fn the_api_says_that_the_database_is_away_and_recovers(scene: &Scene, drill: &Drill) -> Result<()> {
    scene.off(DATABASE)?;
    let said = scene.coolmesh(&["apps"])?.finish()?;
    ensure!(said.stderr.contains("The database cannot be reached"), "{said:?}");
    scene.boot(DATABASE)?;
    drill.roles().and_then(|_| drill.settle())
}

fn a_region_is_drained_and_a_server_removed(scene: &Scene, drill: &Drill) -> Result<()> {
    scene.json(&["servers", "cordon", HOSTS[2]])?;
    scene.json(&["servers", "drain", HOSTS[3]])?;
    let on = |host: &str| {
        anyhow::Ok(replicas(drill, "web")?.iter().filter(|it| it["server_name"] == host).count())
    };
    assert_eq!((on(HOSTS[2])?, on(HOSTS[3])?), (1, 0));
    scene.json(&["servers", "drain", HOSTS[2]])?;
    drill.require_served_by(HOSTS[2], &HOSTS[..2])?;
    scene.json(&["servers", "remove", HOSTS[3]])?;
    for control in &scene.manifest.controls {
        let flux = coolmesh_lab::Flux::new(control.flux_socket.clone());
        until("each Flux to shut it out", || Ok(flux.streams()?.len() == 3))?;
    }
    drill.settle()
}

fn the_cli_moves_to_the_node_that_is_left(scene: &Scene, drill: &Drill) -> Result<()> {
    // The CLI tries this node first, whether it leads or not.
    scene.pause("control1")?;
    until("the other node to lead", || Ok(scene.json(&["nodes"])?[1]["is_leader"] == true))?;
    scene.json(&["scale", "web", "2"])?;
    scene.off("control1")?;
    scene.json(&["nodes", "remove", "198.51.100.2:6444"])?;
    until("the hosts to forget it", || {
        let info = scene.run(HOSTS[0], &["coold", "call", r#"{"type": "host.info"}"#])?;
        Ok(serde_json::from_str::<Value>(&info)?["flux"] == json!(["198.51.100.3:6443"]))
    })?;
    assert_eq!(replicas(drill, "web")?.len(), 2);
    Ok(())
}

#[test]
fn a_backup_brings_back_an_earlier_control_plane_with_no_failed_request() -> Result<()> {
    in_lab(&Options { hosts: 2, ..Options::default() }, |scene| {
        let drill = Drill { lab: (*scene).clone(), manifest: scene.manifest.clone() };
        let message =
            |text: &str| drill.succeeds(&drill.queue_web(json!({"replicas": 2, "env": {"MESSAGE": text}}))?);
        message("then")?;
        scene.run("control1", &["coolmesh", "backup", "/var/tmp/backup"])?;
        message("since")?;
        let ((), requests) = drill.under_load(&["host1", "host2"], || {
            scene.stop(Service::ControlPlane, Signal::SIGKILL)?;
            // As under a clock that was a year ahead.
            let host = scene.agent("host2")?;
            let (scope, epoch) = host
                .call::<coolmesh_schema::primitives::HostInfo>(json!({}))?
                .fences
                .pop_first()
                .context("no fence")?;
            host.ok(json!({"type": "host.info", "fence": {"scope": scope, "epoch": epoch + 365 * 86_400}}))?;
            scene.shell("control1", &format!("mv {DATA} {DATA}.old"))?;
            scene.shell(
                "control1",
                &format!("coolmesh restore /var/tmp/backup --master-key {DATA}.old/master.key"),
            )?;
            scene.start(Service::ControlPlane)?;
            drill.settle()
        })?;
        assert_eq!(scene.visit("host2")?.message, "then");
        requests.checked().map(drop)
    })
}

#[test]
fn a_host_that_comes_back_withholds_a_release_that_was_left_behind() -> Result<()> {
    in_lab(&Options { hosts: 2, ..Options::default() }, |scene| {
        scene.deploy("old")?;
        scene.off("host2")?;
        scene.try_deploy(WEB_IMAGE, &["--env", "MESSAGE=new"])?.0.checked()?;
        scene.off("control1")?;
        scene.boot("host2")?;
        until("its replica to be healthy, and its endpoint not", || {
            let sql = "SELECT 'withheld' FROM endpoints e JOIN containers c ON c.name = e.container
                WHERE c.health = 'healthy' AND c.state = 'running' AND NOT e.healthy";
            Ok(scene
                .run("host1", &["coold", "sql", sql])?
                .lines()
                .skip(1)
                .any(|line| line.trim() == "withheld"))
        })?;
        eventually("the ingress of host2", || scene.visit("host2"))?;
        scene.expect_served(&["host1", "host2"], &scene.containers_on("host1")?, "new")
    })
}
