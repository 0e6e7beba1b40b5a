use anyhow::Result;
use coolmesh_schema::failure::FailureKind::{Conflict, Denied, NotFound};
use serde_json::{Value, json};

use super::{Host, create, exec, with};

pub fn volume(verb: &str, name: &str) -> Value {
    json!({"type": format!("volumes.{verb}"), "name": name})
}

pub fn data_outlives_its_container(host: &Host) -> Result<()> {
    let request = with(volume("create", "data"), json!({"labels": {"app": "shop"}}));
    let made = host.ok(request.clone())?;
    assert_eq!(made["labels"], json!({"app": "shop"}));
    for again in [host.ok(request)?, host.ok(volume("inspect", "data"))?, host.entry("volumes.list", "data")?]
    {
        assert_eq!(again, made);
    }
    host.rejects(volume("create", "data"), Conflict, "other settings")?;
    host.finds_bad(volume("create", "../data"), "name")?;
    let options = json!({"options": {"type": "tmpfs", "device": "tmpfs", "o": "mode=700,noexec"}});
    for _twice in 0..2 {
        host.ok(with(volume("create", "scratch"), options.clone()))?;
    }

    host.run("writer", json!({"volumes": ["data:/data", "implied:/www", "scratch:/scratch"]}))?;
    host.inside(
        "writer",
        "echo kept >/data/file; test -s /www/index.html; grep 'scratch tmpfs' /proc/mounts",
    )?;
    host.rejects(volume("delete", "data"), Conflict, "being used")?;
    host.remove("writer")?;
    host.run("reader", json!({"volumes": ["data:/old:ro"]}))?;
    let reply = host.ok(exec("reader", "cat /old/file; rm -f /old/file 2>/dev/null"))?;
    assert_eq!((&reply["output"], &reply["exit_code"]), (&json!("kept\n"), &json!(1)));
    host.remove("reader")?;

    for name in ["data", "implied", "scratch"] {
        host.ok(volume("delete", name))?;
    }
    assert_eq!(host.ok(json!({"type": "volumes.list"}))?, json!([]));
    Ok(())
}

pub fn a_name_is_never_a_prefix_and_never_the_owners(host: &Host) -> Result<()> {
    host.ok(volume("create", "db2"))?;
    host.shell("podman volume create theirs")?;
    for (verb, name) in [("inspect", "db"), ("delete", "db"), ("inspect", "theirs"), ("delete", "theirs")] {
        host.rejects(volume(verb, name), NotFound, "not found")?;
    }
    host.rejects(volume("create", "theirs"), Conflict, "already exists")?;
    host.rejects(create("thief", json!({"volumes": ["theirs:/x"]})), Denied, "not made by coold")?;
    assert_eq!(host.entry("volumes.list", "theirs")?, Value::Null);
    host.ok(volume("delete", "db2")).map(drop)
}
