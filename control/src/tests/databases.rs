//! Databases, their links and their backups, on scripted hosts and with a real folder as the storage.

use std::path::PathBuf;

use coolmesh_schema::primitives::Command;
use serde_json::{Value, json};

use super::{
    harness::{Plane, column, eventually, text},
    world::DUMP,
};

impl Plane {
    async fn database(&self, engine: &str, name: &str) -> String {
        let made = self
            .ok(&format!("POST /databases/{engine}"), json!({"name": name, "instant_deploy": true}))
            .await;
        assert_eq!(self.settle(&made).await, "db:running");
        format!("/databases/{}", text(&made["uuid"]))
    }

    async fn back_up(&self, schedule: &str) -> Value {
        let begun = self.ok(&format!("PATCH {schedule}"), json!({"backup_now": true})).await;
        self.ends(&format!("/backups/{}", text(&begun["backup_uuid"]))).await
    }

    fn restores(&self) -> usize {
        self.hosts
            .lock()
            .received
            .iter()
            .filter(|(_, it)| matches!(it, Command::ContainersExec(exec) if exec.stdin))
            .count()
    }
}

/// A database, the path of its schedule, and the folder that this goes to.
async fn scheduled(fields: Value) -> (Plane, String, String, PathBuf) {
    let (plane, _) = Plane::with_hosts().await;
    let (database, folder) = (plane.database("postgresql", "main").await, plane.dir.path().join("shelf"));
    assert_eq!(plane.send("POST /storages", json!({"name": "disk", "folder": folder})).await.0, 400);
    std::fs::create_dir(&folder).unwrap();
    plane.ok("POST /storages", json!({"name": "disk", "folder": folder})).await;
    let uuid = text(&plane.ok(&format!("POST {database}/backups"), fields).await["uuid"]);
    let schedule = format!("{database}/backups/{uuid}");
    (plane, database, schedule, folder)
}

#[tokio::test]
async fn a_database_is_private_until_a_link_gives_an_app_its_url_and_its_rule() {
    let (plane, [one, ..]) = Plane::with_hosts().await;
    let (database, app) =
        (plane.database("postgresql", "main").await, plane.deploy(json!({"replicas": 1})).await);
    let (shown, password) = (plane.get(&database).await, plane.values_of("POSTGRES_PASSWORD").remove(0));
    let url =
        format!("postgresql://app:{password}@db.{}.coolify.internal:5432/app", text(&shown["namespace"]));
    assert_eq!(
        (&shown["internal_db_url"], &shown["status"], password.len()),
        (&json!(url), &json!("running:healthy"), 32)
    );
    assert!(
        !plane.get("/databases").await.to_string().contains(&password)
            && plane.get("/services").await == json!([])
    );
    let rules = || {
        plane.hosts.lock().hosts[&one].rules.keys().filter(|id| id.as_str().contains("connection")).count()
    };
    assert!(rules() == 0 && plane.hosts.lock().running().all(|it| it.ports.is_empty()));

    let link = |variable| json!({"target_uuid": app.application_uuid, "variable": variable});
    assert_eq!(plane.send(&format!("POST {database}/links"), link("PASSWORD")).await.0, 409);
    plane.ok(&format!("POST {database}/links"), link("")).await;
    plane.act(&app, "restart", json!({})).await;
    eventually("the rule came", async || rules() == 1).await;
    assert_eq!(plane.values_of("DATABASE_URL"), [url]);
    assert_eq!(plane.send(&format!("DELETE {database}"), "").await.0, 400);
    assert_eq!(plane.send(&format!("PATCH {database}"), json!({"postgres_password": "other"})).await.0, 422);

    plane.ok(&format!("DELETE {database}/links/{}", app.application_uuid), "").await;
    eventually("the rule went", async || rules() == 0).await;
    assert_eq!(
        column(&plane.get(&format!("/applications/{}/envs", app.application_uuid)).await, "key"),
        ["PASSWORD"]
    );
}

#[tokio::test]
async fn a_backup_succeeds_only_whole_and_stored_and_only_then_do_old_ones_go() {
    let (plane, _, schedule, folder) = scheduled(json!({"keep_count": 2})).await;
    let channel =
        plane.ok("POST /channels", json!({"name": "x", "kind": "slack", "url": "http://localhost:9/"})).await;
    let (first, second) = (plane.back_up(&schedule).await, plane.back_up(&schedule).await);
    let file = |backup: &Value| folder.join(text(&backup["filename"]));
    let stored = std::fs::read(file(&first)).unwrap();
    assert_eq!((&first["status"], &first["size"]), (&json!("success"), &json!(stored.len())));
    assert_eq!(first["sha256"], hex::encode(coolmesh_schema::pki::Fingerprint::of(DUMP.as_bytes()).0));

    for (reply, cause) in [
        (json!({"exit_code": 1, "output": DUMP, "truncated": false}), "the dump exited with code 1"),
        (json!({"exit_code": 0, "output": DUMP, "truncated": false}), "the dump was cut short"),
        (
            json!({"exit_code": 0, "output": crate::model::END_OF_DUMP, "truncated": false}),
            "the dump is empty",
        ),
    ] {
        plane.hosts.lock().executed = Some(reply);
        let failed = plane.back_up(&schedule).await;
        assert!(failed["status"] == "failed" && text(&failed["message"]).starts_with(cause), "{failed}");
        assert_eq!(plane.send(&format!("POST /backups/{}/restore", text(&failed["uuid"])), "").await.0, 400);
    }
    plane.hosts.lock().executed = None;
    let away = folder.with_extension("away");
    std::fs::rename(&folder, &away).unwrap();
    assert!(text(&plane.back_up(&schedule).await["message"]).contains("there is no folder"));
    std::fs::rename(&away, &folder).unwrap();
    assert!(file(&first).exists());
    plane.finds("/channels", |it| it["uuid"] == channel["uuid"] && it["waiting"] == 4).await;

    assert_eq!(plane.back_up(&schedule).await["status"], "success");
    eventually("the oldest went", async || !file(&first).exists()).await;
    assert!(file(&second).exists());
}

#[tokio::test]
async fn the_clock_begins_a_backup_and_one_that_is_owed_raises_an_alarm_until_it_is_made() {
    let (plane, database, schedule, _) = scheduled(json!({"frequency": "yearly"})).await;
    let events =
        format!("/applications/{}/events", text(&plane.get(&database).await["applications"][0]["uuid"]));
    plane.settle(&plane.ok(&format!("POST {database}/stop"), "").await).await;
    plane.sql("UPDATE backup_schedules SET next_at = 1, owed_at = 1").await;
    plane
        .finds(&events, |it| it["kind"] == "backup.failed" && text(&it["message"]).contains("not running"))
        .await;
    plane.finds(&events, |it| it["kind"] == "backup.overdue").await;
    plane.ok(&format!("PATCH {schedule}"), json!({"keep_count": 3})).await;
    assert_eq!(plane.get(&format!("{database}/backups")).await[0]["is_overdue"], true);
    plane.ok(&format!("POST {database}/start"), "").await;
    plane.sql("UPDATE backup_schedules SET next_at = 1").await;
    plane.finds(&events, |it| it["kind"] == "backup.resumed").await;
    assert_eq!(
        column(&plane.get(&format!("{schedule}/executions")).await["executions"], "status"),
        ["success", "failed"]
    );
}

#[tokio::test]
async fn a_backup_outlives_its_database_and_a_damaged_one_touches_nothing() {
    let (plane, database, schedule, folder) = scheduled(json!({})).await;
    let (good, bad) = (plane.back_up(&schedule).await, plane.back_up(&schedule).await);
    plane.ok(&format!("DELETE {database}?delete_volumes=true"), "").await;
    plane.ok("POST /master-key/rotate", "").await;
    let storage = format!("DELETE /storages/{}", text(&good["s3_storage_uuid"]));
    assert!(text(&plane.send(&storage, "").await.1["message"]).contains("holds backups"));
    let route = |backup: &Value| format!("POST /backups/{}/restore", text(&backup["uuid"]));
    let into = async |engine| json!({"target_uuid": plane.database(engine, engine).await.rsplit('/').next()});
    assert_eq!(plane.send(&route(&good), into("redis").await).await.0, 422);

    let (target, path) = (into("postgresql").await, folder.join(text(&bad["filename"])));
    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();
    let failed = plane.transfer(&route(&bad), &target).await;
    assert!(
        text(&failed["message"]).starts_with("nothing was changed: the stored copy is damaged")
            && plane.restores() == 0,
        "{failed}"
    );
    assert_eq!(
        (plane.transfer(&route(&good), &target).await["status"].take(), plane.restores()),
        (json!("success"), 1)
    );
}

#[tokio::test]
async fn a_storage_cannot_be_at_an_address_that_the_installation_bars() {
    let plane = Plane::new().await;
    let own = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    for host in ["127.0.0.1", "localhost"] {
        let endpoint = format!("http://{host}:{}", own.local_addr().unwrap().port());
        let body = json!({"name": "s3", "endpoint": endpoint, "bucket": "b", "access_key": "a", "secret_key": "canary"});
        let message = text(&plane.send("POST /storages", body).await.1["message"]);
        assert!(message.contains("is not a public address") && !message.contains("canary"), "{message}");
    }
    assert!(futures_util::FutureExt::now_or_never(own.accept()).is_none());
}
