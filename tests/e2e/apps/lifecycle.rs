//! Running an application, through the CLI.

use std::{
    fs,
    io::{Read, Seek},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CONTROL, GRACEFUL_SERVER, Load, Run, WEB_IMAGE};
use serde_json::json;

use super::{folder, hosts, text, until, words};
use crate::{
    scene::{HOSTS, Scene, cluster, eventually, in_lab},
    user::{DOMAIN, column},
};

#[test]
fn a_rollout_a_failed_one_a_rollback_and_scaling_fail_no_request() -> Result<()> {
    cluster(|scene| {
        let deploy = |flags: &str| {
            format!("deploy --name web --image {WEB_IMAGE} --port 80 --replicas 3 --domain {DOMAIN} {flags}")
        };
        scene.cli(&deploy(&format!("-e MESSAGE=one -- sh -c '{GRACEFUL_SERVER}'")))?;
        let (deadline, mut loads) = (Duration::from_secs(30), Vec::new());
        for ingress in scene.manifest.hosts.iter().filter_map(|host| host.ingress) {
            loads.extend([
                Load::http(ingress, DOMAIN, deadline),
                Load::slow("POST", ingress, DOMAIN, deadline),
            ]);
        }
        scene.cli(&deploy("-e MESSAGE=two"))?;
        let second = scene.containers()?;

        // Only the last replica fails, when the other two already serve.
        let mut last_fails = words("deploy --name web -e MESSAGE=bad -- sh -c");
        let script = format!(
            "for a in $(nslookup -type=a web | sed -n 's/^Address: //p'); do wget -qO- http://$a/cgi-bin/info; done |
             grep -o =bad | wc -l | grep 2 && exit 9; {GRACEFUL_SERVER}"
        );
        last_fails.push(&script);
        let failed = scene.coolmesh(&last_fails)?.finish()?;
        assert!(
            failed.stderr.contains("exited with code 9") && failed.stderr.contains("Batch 3 of 3"),
            "{failed:?}"
        );
        assert_eq!(scene.containers()?, second);
        scene.expect_served(&HOSTS, &second, "two")?;

        assert_eq!(scene.cli("rollback web")?["release"], 1);
        scene.expect_served(&HOSTS, &scene.containers()?, "one")?;
        scene.cli("scale web 1")?;
        assert_eq!(scene.containers()?.len(), 1);
        loads.into_iter().try_for_each(|load| load.finish().checked().map(drop))
    })
}

#[test]
fn an_application_is_configured_entered_followed_scheduled_and_stopped() -> Result<()> {
    in_lab(&hosts(2), |scene| {
        let env =
            folder(&[(".env", "\u{feff}# note\r\nexport MESSAGE=\"pw$rest\r\n日本 {{team.SHARED}}\"\r\n")])?;
        scene.cli("env set @team SHARED=$2y$10")?;
        let deploy = format!(
            "deploy --name db --image {WEB_IMAGE} --port 80 --domain {DOMAIN} --env-file '{}' --volume data:/data --memory 64m --cpus 0.5
             --publish 8081:80 --stop-grace 1 --health-command 'test -e /data/runs' --pre-deploy 'echo pre >>/data/runs' --post-deploy 'echo post >>/data/runs'",
            env.path().join(".env").display()
        );
        assert_eq!(scene.cli(&format!("{deploy} --dry-run --replicas 2"))?["servers"][1]["replicas"], 1);
        scene.refuses(&format!("{deploy} --dry-run --architecture s390x"), "host2: it is")?;
        assert_eq!(scene.cli("apps")?, json!([]));
        scene.cli(&deploy)?;
        assert_eq!(scene.visit("host1")?.message, "pw$rest\n日本 $2y$10");
        let home = text(&scene.cli("volumes")?[0]["server_name"]).to_owned();
        let limits = scene.shell(&home, "podman inspect --format '{{.HostConfig.Memory}} {{.HostConfig.CpuQuota}}' $(podman ps -qf label=io.coolmesh.app)")?;
        assert_eq!(limits.trim(), "67108864 50000");
        scene.shell(&home, "curl -sSf --max-time 10 http://127.0.0.1:8081/")?;
        assert!(
            scene
                .shell(
                    "net",
                    &format!("curl -sSf --max-time 2 http://{}:8081/", scene.manifest.host(&home)?.address)
                )
                .is_err()
        );

        scene.refuses("deploy --name db --pre-deploy 'echo no such table; exit 3'", "no such table")?;
        scene.cli("schedules set db note --cron yearly --command 'echo cron >>/data/runs; echo noted'")?;
        scene.cli("schedules run db note")?;
        eventually("the run to end", || {
            let runs = scene.cli("schedules runs db note")?;
            ensure!(runs[0]["status"] == "success" && runs[0]["message"] == "noted", "{runs}");
            Ok(())
        })?;
        logs_are_followed_through_a_stop(scene)?;
        assert_eq!(scene.coolmesh(&words("exec db cat /data/runs"))?.run()?, "pre\npost\ncron\n");
        exec_passes_input_a_terminal_and_the_status(scene)?;
        a_connection_opens_the_firewall(scene)?;

        scene.cli("apps delete db")?;
        let volume = scene.cli("volumes")?[0].clone();
        let exists = || {
            Ok::<_, anyhow::Error>(
                scene
                    .on(&home, "podman")?
                    .args(["volume", "exists", text(&volume["name_on_host"])])
                    .finish()?
                    .status
                    .success(),
            )
        };
        until("its container to go", || Ok(scene.containers()?.len() == 1))?;
        assert!(exists()?);
        scene.cli(&format!("volumes delete {}", text(&volume["uuid"])))?;
        until("its volume to go", || Ok(!exists()?))
    })
}

fn logs_are_followed_through_a_stop(scene: &Scene) -> Result<()> {
    let mut output = tempfile::NamedTempFile::new()?;
    let mut follower = scene
        .coolmesh(&words("logs -f db"))?
        .stdout(fs::File::options().append(true).open(&output)?)
        .spawn()?;
    let mut shows = |path: &str| {
        scene.coolmesh(&words(&format!("exec db sh -c 'echo {path} >/proc/1/fd/1'")))?.run()?;
        eventually("the line to be followed", || {
            let mut text = String::new();
            output.rewind().and_then(|()| output.read_to_string(&mut text))?;
            ensure!(text.matches(&format!("] {path}\n")).count() == 1, "{text}");
            Ok(())
        })
    };
    let followed = shows("before").and_then(|()| {
        ensure!(scene.cli("stop db")?["state"] == "stopped" && scene.containers()?.is_empty());
        scene.cli("start db")?;
        shows("after")
    });
    follower.kill()?;
    follower.wait()?;
    followed
}

fn exec_passes_input_a_terminal_and_the_status(scene: &Scene) -> Result<()> {
    let input = "日本\r\n".repeat(100_000);
    assert!(scene.coolmesh(&words("exec db cat"))?.feed(&input)? == input);
    let ended = scene.try_cli("exec db -- sh -c 'echo out; echo err >&2; exit 7'")?;
    assert_eq!((ended.status.code(), &*ended.stdout, &*ended.stderr), (Some(7), "out\n", "err\n"));
    scene.refuses("exec db --replica nobody true", "No such replica")?;

    // Podman gives the terminal its size only once the command runs.
    let inside = "stty rows 31 cols 99; coolmesh exec db sh -c \
        'until stty size 2>&1 | grep \"31 99\"; do sleep 0.1; done; test -t 0 && echo terminal'";
    let shown = scene.run(CONTROL, &["script", "--quiet", "--return", "--command", inside, "/dev/null"])?;
    assert!(shown.contains("31 99") && shown.contains("terminal"), "{shown:?}");
    Ok(())
}

fn a_connection_opens_the_firewall(scene: &Scene) -> Result<()> {
    scene.api("/projects", Some(json!({"name": "other"})))?;
    scene
        .cli(&format!("deploy --name client --environment other/production --image {WEB_IMAGE} --port 80"))?;
    let [client, db] = ["client", "db"]
        .map(|name| scene.containers()?.into_iter().find(|it| it.name.starts_with(name)).context(name));
    let (client, db) = (client?, db?);
    assert!(scene.is_dropped(&client, db.address()?)?);
    let made = scene.cli("connections add client db")?;
    eventually("the connection to work", || scene.fetch(&client, text(&made["address"])))?;
    assert!(scene.is_dropped(&db, client.address()?)?);
    scene.cli("connections delete client db")?;
    assert!(column(&scene.cli("events client")?, "kind").contains(&"connection.deleted"));
    until("the connection to end", || scene.is_dropped(&client, db.address()?))
}
