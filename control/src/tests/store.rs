//! The data folder and the database.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, task::Poll};

use serde_json::json;

use super::{
    harness::{CANARY, Plane, options},
    postgres::Postgres,
};
use crate::{init, serve, setup, store::Transition, types::State, vault::Vault};

async fn made(dir: &Path) -> Option<Postgres> {
    let server = Postgres::if_asked();
    init(dir, server.as_ref().map(Postgres::url).as_deref()).await.unwrap();
    server
}

async fn refusal(dir: &Path) -> String {
    format!("{:#}", serve(options(dir), async {}).await.unwrap_err())
}

#[tokio::test]
async fn init_repeats_without_changing_anything_wherever_the_folder_is() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("My Data?#%20 日本");
    let files = ["master.key", "root-token", "flux/tls.crt", "flux/tls.key", "flux/jwt.pub"]
        .map(|name| data.join(name));
    let first = init(&data, None).await.unwrap();
    let before = files.each_ref().map(|file| fs::read(file).unwrap());
    assert_eq!(init(&data, None).await.unwrap().root_token, first.root_token);
    assert_eq!(files.each_ref().map(|file| fs::read(file).unwrap()), before);
    for file in files.iter().chain([&data.join("control.db")]) {
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    fs::remove_file(&files[1]).unwrap();
    assert_ne!(init(&data, None).await.unwrap().root_token, first.root_token);
}

#[tokio::test]
async fn only_the_right_master_key_starts_it() {
    let dir = tempfile::tempdir().unwrap();
    assert!(refusal(dir.path()).await.contains("run `coolmesh init`"));
    let (data, file) = (dir.path().join("data"), dir.path().join("data/master.key"));
    let _server = made(&data).await;
    let right = fs::read_to_string(&file).unwrap();

    fs::write(&file, Vault::generate_key().expose()).unwrap();
    assert!(refusal(dir.path()).await.contains("the master key does not open"));
    fs::remove_file(&file).unwrap();
    assert!(init(&data, None).await.unwrap_err().to_string().contains("is missing") && !file.exists());
    fs::write(&file, format!("\u{feff}{}\r\n", right.trim())).unwrap();
    serve(options(dir.path()), async {}).await.unwrap();
}

#[tokio::test]
async fn a_newer_database_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data");
    let server = made(&data).await;
    let (store, _) = setup::open(&data).await.unwrap();
    let mut tx = store.write().await.unwrap();
    let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
               SELECT 9999, description, success, checksum, execution_time FROM _sqlx_migrations LIMIT 1";
    tx.run(sql, &[]).await.unwrap();
    tx.commit().await.unwrap();
    store.close().await;

    // On PostgreSQL there is no such file, and the refusal is all that is checked.
    let before = fs::read(data.join("control.db")).ok();
    assert_eq!(before.is_none(), server.is_some());
    assert!(refusal(dir.path()).await.contains("a newer coolmesh brought it to schema 9999"));
    assert!(fs::read(data.join("control.db")).ok() == before);
}

#[tokio::test]
async fn no_secret_is_in_the_database_files() {
    let plane = Plane::on(None).await;
    plane.fail(json!({})).await;
    let join = plane.join_token(json!({})).await;
    let read = |name| fs::read(plane.dir.path().join("data").join(name)).unwrap();
    let bytes = [read("control.db"), read("control.db-wal")].concat();
    let dump = String::from_utf8_lossy(&bytes);
    assert!(dump.contains("web.test"));
    for secret in [CANARY, "PRIVATE KEY", join.secret.expose(), plane.token.split_once('|').unwrap().1] {
        assert!(!dump.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn writers_that_read_first_neither_fail_nor_lose_updates_across_connections() {
    let dir = tempfile::tempdir().unwrap();
    let _server = made(dir.path()).await;
    let stores = [setup::open(dir.path()).await.unwrap().0, setup::open(dir.path()).await.unwrap().0];
    let count = async |index: usize| {
        let mut tx = stores[index % 2].write().await.unwrap();
        let team = tx.first_team().await.unwrap();
        let seen = tx.projects(team).await.unwrap().len();
        tx.create_project(team, "more", None).await.unwrap();
        tx.commit().await.unwrap();
        seen
    };
    let mut seen = futures_util::future::join_all((0..20).map(count)).await;
    seen.sort_unstable();
    assert!(seen.into_iter().eq(1..=20));
}

#[tokio::test]
async fn a_transition_from_a_state_that_has_passed_changes_nothing() {
    let plane = Plane::new().await;
    let uuid = plane.ended(&plane.queue(json!({})).await).await.deployment_uuid;
    let mut tx = plane.context().store.write().await.unwrap();
    let mut stale = tx.load_deployment(Some(&uuid)).await.unwrap().unwrap();
    stale.state = State::Cutover;
    assert!(!tx.transition(&stale, Transition::to(State::Cleanup)).await.unwrap());
    let stored = tx.load_deployment(Some(&uuid)).await.unwrap().unwrap();
    assert_eq!((stored.state, stored.serving_uuid), (State::Failed, None));
}

#[tokio::test]
async fn a_transaction_that_is_abandoned_at_any_point_leaves_its_connection_clean() {
    let dir = tempfile::tempdir().unwrap();
    let _server = made(dir.path()).await;
    let [(store, _), (witness, _)] =
        [setup::open(dir.path()).await.unwrap(), setup::open(dir.path()).await.unwrap()];
    let team = store.read().await.unwrap().first_team().await.unwrap();
    for polls in 1..=30 {
        let mut abandoned = Box::pin(async {
            let mut tx = store.write().await.unwrap();
            tx.create_project(team, "abandoned", None).await.unwrap();
        });
        let mut left = polls;
        std::future::poll_fn(|waker| {
            left -= 1;
            if abandoned.as_mut().poll(waker).is_ready() || left == 0 {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        drop(abandoned);

        let mut tx = store.write().await.unwrap();
        tx.create_project(team, "kept", None).await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(witness.read().await.unwrap().projects(team).await.unwrap().len(), 1 + polls);
    }
}
