//! Each engine for real: made in one command, linked, backed up and restored.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use coolmesh_lab::{Run, S3, S3_ACCESS_KEY, S3_BUCKET, S3_SECRET_KEY, Service, Signal, WEB_IMAGE};
use serde_json::Value;

use super::{folder, hosts, text, until};
use crate::scene::{Scene, conda, in_lab};

/// The engine, its image's name, and scripts that store `$1` and that print what is stored. Both have `$URL`.
type Engine = (&'static str, &'static str, &'static str, &'static str);

const SQL_CLIENT: &str = r#"rest=${URL#*://}; login=${rest%@*}; host=${rest#*@}
sql() { "$(command -v mariadb || echo mysql)" -N -u"${login%:*}" -p"${login#*:}" -h"${host%:*}" app -e "$1"; }"#;
const SQL_WRITE: &str =
    r#"sql "DROP TABLE IF EXISTS t; CREATE TABLE t (v text); INSERT INTO t VALUES ('$1')""#;

const POSTGRES: Engine = (
    "postgresql",
    "postgres",
    r#"psql "$URL" -qc "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT '$1' AS v""#,
    r#"psql "$URL" -Atc 'SELECT v FROM t'"#,
);
const REDIS: Engine = ("redis", "redis", r#"redis-cli -u "$URL" set v "$1""#, r#"redis-cli -u "$URL" get v"#);
const VALKEY: Engine =
    ("valkey", "valkey", r#"valkey-cli -u "$URL" set v "$1""#, r#"valkey-cli -u "$URL" get v"#);
const MARIADB: Engine = ("mariadb", "mariadb", SQL_WRITE, "sql 'SELECT v FROM t'");
const MYSQL: Engine = ("mysql", "mysql", SQL_WRITE, "sql 'SELECT v FROM t'");
const MONGO: Engine = (
    "mongodb",
    "mongo",
    // `timeout` kills one process. An orphan would keep trying, and write once the link is there.
    r#"echo "{\"v\": \"$1\"}" >/tmp/v; exec mongoimport --quiet --uri "$URL" -c t --drop /tmp/v"#,
    r#"mongoexport --quiet --uri "$URL" -c t --type csv -f v --noHeaderLine"#,
);

#[test]
fn postgresql_and_redis_are_private_until_linked_and_their_backups_restore() -> Result<()> {
    in_lab(&hosts(2), |scene| {
        let shelf = "/var/lib/shelf";
        fs::create_dir(scene.path(coolmesh_lab::CONTROL, shelf)?)?;
        scene.cli(&format!("storages add disk --folder {shelf}"))?;
        scene.cli(&format!("deploy --name files --image {WEB_IMAGE} --volume data:/data"))?;
        scene.cli("backups schedule files --volume data --cron '* * * * *'")?;
        coolmesh_lab::wait::each([POSTGRES, REDIS], |engine| exercise(scene, engine))?;
        coolmesh_lab::wait::until("the clock to make a backup", Duration::from_secs(150), || {
            let all = scene.cli("backups")?;
            let is_made = |it: &Value| text(&it["filename"]).contains("/files/") && it["status"] == "success";
            ensure!(all.as_array().is_some_and(|all| all.iter().any(is_made)), "there are {all}");
            Ok(())
        })
    })
}

macro_rules! large {
    ($($name:ident $engine:ident),*) => {$(
        #[test]
        #[ignore = "its packages are large; `make test-engines` installs them and runs this"]
        fn $name() -> Result<()> {
            in_lab(&hosts(2), |scene| scene.add_s3().and_then(|()| exercise(scene, $engine)))
        }
    )*};
}

large!(so_is_valkey VALKEY, so_is_mariadb MARIADB, so_is_mysql MYSQL, so_is_mongodb MONGO);

#[test]
#[ignore = "it moves much data; `make test-engines` runs this"]
fn a_large_volume_passes_in_flat_memory_through_a_restart_and_a_lost_bucket_fails_its_backup() -> Result<()> {
    const MIB: u64 = 200;
    in_lab(&hosts(1), |scene| {
        scene.add_s3()?;
        scene.cli(&format!("deploy --name big --image {WEB_IMAGE} --volume data:/data"))?;
        let inside = |script: &str| scene.coolmesh(&["exec", "big", "--", "sh", "-ec", script])?.run();
        inside(&format!("cd /data; head -c {} /dev/urandom >noise; md5sum noise >sum", MIB << 20))?;
        let backup = std::thread::scope(|threads| {
            let running = threads.spawn(|| scene.cli("backups run big --volume data"));
            until("an upload to begin", || Ok(scene.ask_s3(&[], "?uploads=")?.contains("<UploadId>")))?;
            scene.stop(Service::ControlPlane, Signal::SIGKILL)?;
            scene.start(Service::ControlPlane)?;
            running.join().expect("it does not panic")
        })?;
        inside("rm /data/noise")?;
        for line in ["stop big", &format!("backups restore {}", text(&backup["uuid"])), "start big"] {
            scene.cli(line)?;
        }
        inside("cd /data; md5sum -c sum")?;
        let status =
            fs::read_to_string(format!("/proc/{}/status", scene.pid(Service::ControlPlane)?.unwrap_or(0)))?;
        let peak: u64 = status
            .split_once("VmHWM:")
            .and_then(|it| it.1.split_whitespace().next())
            .unwrap_or_default()
            .parse()?;
        assert!(peak >> 10 < MIB * 3 / 4, "the control plane took {peak} KiB");

        scene.stop_daemon(coolmesh_lab::NET, "s3", Signal::SIGKILL)?;
        scene.refuses("backups run big --volume data", "the storage failed").map(drop)
    })
}

fn exercise(scene: &Scene, (engine, image, write, read): Engine) -> Result<()> {
    let (image, app) = (scene.add_engine(image, &conda()?)?, format!("{engine}-user"));
    let run = |variable: &str, script: &str, value: &str| {
        let script = format!("URL=${variable}\n{SQL_CLIENT}\n{script}");
        scene
            .coolmesh(&["exec", &app, "--", "timeout", "-sKILL", "20", "sh", "-ec", &script, "sh", value])?
            .run()
    };
    scene.cli(&format!("databases create {engine} {engine} --image {image} --server host1"))?;
    let url = scene.cli(&format!("databases url {engine}"))?["url"].take();
    scene.cli(&format!(
        "deploy --name {app} --image {image} --server host2 -e 'STOLEN={}' -- sleep 9999",
        text(&url)
    ))?;
    assert!(run("STOLEN", write, "x").is_err(), "{engine} is not private");

    scene.cli(&format!("databases link {engine} {app} --variable FIRST"))?;
    until("the link to open", || run("STOLEN", write, "before 日本").map(|_| true))?;
    let backup = scene.cli(&format!("backups run {engine}"))?["uuid"].take();
    run("STOLEN", write, "after")?;
    scene.cli(&format!("backups restore {}", text(&backup)))?;
    scene.cli(&format!("backups restore {} --into-new {engine}-copy --server host2", text(&backup)))?;
    for line in [
        "databases link {engine}-copy {app} --variable SECOND",
        "databases restart {engine}",
        "restart {app}",
    ] {
        scene.cli(&line.replace("{engine}", engine).replace("{app}", &app))?;
    }
    for variable in ["FIRST", "SECOND"] {
        assert_eq!(run(variable, read, "")?, "before 日本\n", "{engine}, through {variable}");
    }
    Ok(())
}

impl Scene {
    /// Starts the lab's S3 server, and makes it the storage `s3`.
    pub(super) fn add_s3(&self) -> Result<()> {
        self.start_s3(&conda()?)?;
        let keys = folder(&[("right", &format!("{S3_SECRET_KEY}\r\n")), ("wrong", "wrong")])?;
        let line = format!(
            "storages add s3 --endpoint http://{S3} --bucket {S3_BUCKET} --prefix lab --access-key {S3_ACCESS_KEY} --secret-key-file {}",
            keys.path().display()
        );
        self.refuses(&format!("{line}/wrong"), "403")?;
        self.cli(&format!("{line}/right")).map(drop)
    }
}
