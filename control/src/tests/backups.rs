//! Backups, restored on either database.

use std::{fs, io::Read, path::Path};

use serde_json::json;

use super::{
    harness::{CANARY, Plane, merged, text},
    postgres::Postgres,
};
use crate::{backup, restore, vault::Vault};

/// Its rows, but for those that a start changes, and the new root token's.
fn rows(file: &Path) -> Vec<String> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(fs::File::open(file).unwrap()).read_to_string(&mut text).unwrap();
    let mut rows: Vec<_> =
        text.lines().skip(1).filter(|row| !row.contains("\"installation\"")).map(String::from).collect();
    rows.retain(|row| !row.contains("\"api_tokens\"") && !row.contains("\"token.create\""));
    rows.sort();
    rows
}

#[tokio::test]
async fn everything_moves_from_sqlite_to_postgresql_and_back_and_goes_on_running() {
    let mut plane = Plane::on(None).await;
    super::fixture::Ids::make(&plane, "own").await;
    let app = plane.deploy(json!({"name": "other", "domains": "other.test"})).await;
    let epoch = async |plane: &Plane| plane.get("/control-nodes").await[0]["epoch"].as_u64();
    let token = plane.token.clone();
    for postgres in [Some(Postgres::new()), None] {
        let (before, data, target) =
            (epoch(&plane).await, plane.dir.path().join("data"), tempfile::tempdir().unwrap());
        let [file, copy, restored] = ["backup", "copy", "data"].map(|name| target.path().join(name));
        backup(&data, &file).await.unwrap();
        plane.stop().await;
        let url = postgres.as_ref().map(Postgres::url);
        restore(&restored, &file, Some(&data.join("master.key")), url.as_deref()).await.unwrap();
        backup(&restored, &copy).await.unwrap();
        assert_eq!(rows(&copy), rows(&file));
        assert!(rows(&file).len() > 50 && !rows(&file).concat().contains("canary"));

        plane = Plane::open(target, None, plane.hosts.clone(), postgres.map(Into::into)).await;
        plane.token = token.clone();
        assert_eq!(text(&plane.get("/team/envs").await[0]["value"]), CANARY);
        assert_eq!(plane.act(&app, "restart", json!({})).await.status, "finished");
        assert!(epoch(&plane).await > before);
    }
}

#[tokio::test]
async fn a_wrong_key_a_damaged_or_newer_file_and_a_database_in_use_are_refused_and_nothing_is_written() {
    let plane = Plane::new().await;
    let [data, file, bad, target] =
        ["data", "backup", "bad", "target"].map(|name| plane.dir.path().join(name));
    let (key, header) = (data.join("master.key"), backup(&data, &file).await.unwrap());
    let refusal =
        async |to: &Path, file: &Path, key| format!("{:#}", restore(to, file, key, None).await.unwrap_err());
    assert!(refusal(&target, &file, None).await.contains(&format!("give the master key {}", header.keys[0])));
    fs::write(&bad, Vault::generate_key().expose()).unwrap();
    assert!(refusal(&target, &file, Some(&bad)).await.contains("was made under the master key"));
    assert!(refusal(&target, &bad, Some(&key)).await.contains("not a file that `coolmesh backup` wrote"));
    let whole = fs::read(&file).unwrap();
    for length in [whole.len() / 2, whole.len() - 1] {
        fs::write(&bad, &whole[..length]).unwrap();
        assert!(refusal(&target, &bad, Some(&key)).await.contains("damaged or cut short"), "{length}");
    }
    for (field, newer) in [("coolmesh_backup", 2), ("schema", header.schema + 1)] {
        let mut gzip =
            flate2::write::GzEncoder::new(fs::File::create(&bad).unwrap(), flate2::Compression::fast());
        serde_json::to_writer(&mut gzip, &merged(json!(header), &json!({field: newer, "version": "9.0.0"})))
            .unwrap();
        gzip.finish().unwrap();
        assert!(
            refusal(&target, &bad, Some(&key)).await.contains("from coolmesh 9.0.0; restore it with that"),
            "{field}"
        );
    }
    assert!(!target.exists());
    assert!(refusal(&data, &file, None).await.contains("holds an installation already"));
    assert_eq!(plane.get("/projects").await.as_array().unwrap().len(), 1);
}
