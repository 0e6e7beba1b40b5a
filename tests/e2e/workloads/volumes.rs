use anyhow::Result;
use coolmesh_schema::{
    failure::FailureKind::{Conflict, Denied, NotFound},
    stream::Data,
};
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

pub fn an_import_replaces_all_of_its_files_or_none(host: &Host) -> Result<()> {
    host.run("source", json!({"volumes": ["from:/from", "to:/to"]}))?;
    host.inside(
        "source",
        "cd /from; seq 5000 >a; ln a b; ln -s /etc/passwd c; chown 70:71 a .; chmod 750 .; touch /to/old",
    )?;
    let exported = host.stream(volume("export", "from"))?.finish()?;
    let import = |bytes: &[u8]| {
        let call = host.stream(volume("import", "to"))?;
        // One that is refused takes no input.
        let pieces = bytes.chunks(8000).map(|piece| json!({"stdin": Data(piece.into())}));
        drop(pieces.chain([json!("eof")]).try_for_each(|input| call.send(input)));
        call.finish()
    };
    assert!(format!("{:?}", import(&exported.stdout)?.answer).contains("in use by container source"));
    host.ok(json!({"type": "containers.stop", "id": "source", "timeout_seconds": 1}))?;
    let listing = || {
        host.scene.shell(
            super::HOST,
            "cd $(podman volume inspect to -f '{{.Mountpoint}}'); stat -c '%N %h %u:%g %a' . *",
        )
    };
    assert!(
        format!("{:?}", import(&exported.stdout[..9000])?.answer).contains("was left as it was")
            && listing()?.contains("old")
    );
    assert_eq!(import(&exported.stdout)?.answer.data()?, exported.answer.data()?);
    assert_eq!(
        listing()?,
        "'.' 2 70:71 750\n'a' 2 70:71 644\n'b' 2 70:71 644\n'c' -> '/etc/passwd' 1 0:0 777\n"
    );
    for command in [
        json!({"type": "containers.delete", "id": "source"}),
        volume("delete", "from"),
        volume("delete", "to"),
    ] {
        host.ok(command)?;
    }
    Ok(())
}
