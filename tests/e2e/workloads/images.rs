use std::{io::Read, net::TcpListener};

use anyhow::Result;
use coolmesh_lab::{PRIVATE_IMAGE, REGISTRY_PASSWORD, REGISTRY_USER, WEB_IMAGE};
use coolmesh_schema::{
    failure::FailureKind::{Cancelled, Conflict, Failed, NotFound},
    primitives::{ImagesList, ImagesPull},
};
use serde_json::{Value, json};

use super::{HOST, Host, about, create, with};
use crate::scene::{PATIENCE, eventually};

fn pull(reference: &str) -> Value {
    json!({"type": "images.pull", "reference": reference})
}

fn id_of(host: &Host, tag: &str) -> Result<Option<String>> {
    let images = host.call::<ImagesList>(json!({}))?;
    Ok(images.into_iter().find(|image| image.repo_tags.iter().any(|it| it == tag)).map(|image| image.id))
}

/// Makes a small image as the host's owner, and gives its id.
fn import(host: &Host, name: &str, text: &str) -> Result<String> {
    let script = format!(
        "echo {text} >/var/tmp/file; tar -c /var/tmp/file | podman import -q -c 'VOLUME /data' - {name}"
    );
    Ok(host.shell(&script)?.trim().trim_start_matches("sha256:").into())
}

pub fn a_pull_takes_short_names_and_credentials_and_streams_its_progress(host: &Host) -> Result<()> {
    assert_eq!(host.ok(pull("web:1"))?["digest"], host.ok(pull(WEB_IMAGE))?["digest"]);
    assert!(id_of(host, "docker.io/library/web:1")?.is_some());
    host.rejects(pull(&WEB_IMAGE.replace("web:1", "web:2")), NotFound, "manifest unknown")?;
    host.rejects(pull("localhost/absent"), NotFound, "not found on this host")?;
    host.finds_bad(pull("dir:/etc"), "reference")?;

    let private = |password| {
        with(pull(PRIVATE_IMAGE), json!({"credentials": {"username": REGISTRY_USER, "password": password}}))
    };
    host.rejects(private("not-the-password"), Failed, "authentication required")?;
    let pulled = host.stream(private(REGISTRY_PASSWORD))?.finish()?;
    pulled.answer.data()?;
    assert!(pulled.progress.iter().any(|line| line.starts_with("Copying config")), "{:?}", pulled.progress);
    host.rejects(pull(PRIVATE_IMAGE), Failed, "authentication required")?;
    let logs = host.scene.log_tails(usize::MAX);
    assert!(!logs.contains(REGISTRY_PASSWORD) && !logs.contains("not-the-password"));
    host.ok(json!({"type": "images.delete", "reference": PRIVATE_IMAGE})).map(drop)
}

pub fn a_cancelled_pull_lets_go_of_its_registry(host: &Host) -> Result<()> {
    let silent = host.scene.in_network(HOST, || Ok(TcpListener::bind("127.0.0.1:0")?))?;
    silent.set_nonblocking(true)?;
    let pulling = host.stream(pull(&format!("{}/slow:1", silent.local_addr()?)))?;
    let (mut connection, _) = eventually("Podman to dial", || Ok(silent.accept()?))?;
    host.flux.cancel(&pulling.request_id)?;
    pulling.finish()?.answer.refused(Cancelled, "")?;
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.read_to_end(&mut Vec::new())?;
    Ok(())
}

pub fn one_built_here_has_a_digest_that_holds_elsewhere(host: &Host) -> Result<()> {
    let digest =
        |reference: &str| host.call::<ImagesPull>(json!({"reference": reference})).map(|it| it.digest);
    let (id, pushed) = (import(host, "localhost/built", "new")?, WEB_IMAGE.replace("web:1", "built:1"));
    host.shell(&format!("podman push localhost/built {pushed}"))?;
    let (local, remote) = (digest("localhost/built")?, digest(&pushed)?);

    // What another host would have, by either way.
    host.shell(&format!("podman save -o /var/tmp/saved localhost/built; podman rmi --force {id}"))?;
    assert_eq!(digest(&pushed.replace("built:1", &format!("built@{remote}")))?, remote);
    host.shell(&format!("podman rmi --force {id}; podman load -i /var/tmp/saved"))?;
    assert_eq!(digest("localhost/built")?, local);

    host.ok(create("built", json!({"image": format!("localhost/built@{local}"), "command": ["busybox"]})))?;
    let volumes = || host.shell("podman volume ls --quiet").map(|list| list.lines().count());
    assert_eq!(volumes()?, 1);
    host.ok(about("delete", "built"))?;
    assert_eq!(volumes()?, 0, "an anonymous volume goes with its container");
    host.ok(json!({"type": "images.delete", "reference": id})).map(drop)
}

pub fn deleting_and_pruning_spare_what_is_needed(host: &Host) -> Result<()> {
    let [loose, rollback, latest] = ["1", "2", "3"].map(|version| import(host, "localhost/app", version));
    let (loose, rollback, latest) = (loose?, rollback?, latest?);
    import(host, "localhost/used", "4")?;
    host.shell("podman tag localhost/app localhost/app:v3; podman create --name owners localhost/used x")?;
    host.ok(create("user", json!({"image": "localhost/used", "command": ["x"]})))?;
    host.ok(json!({"type": "volumes.create", "name": "idle"}))?;

    let prune = |all, keep: &Value| json!({"type": "images.prune", "all": all, "keep": keep});
    let kept = json!([format!("localhost/app@sha256:{rollback}"), "web:1", "localhost/absent"]);
    assert_eq!(host.ok(prune(false, &kept))?["deleted"], json!([loose]));
    assert_eq!(host.ok(prune(true, &kept))?["deleted"], json!([latest]));
    assert_eq!(host.ok(prune(false, &json!([])))?["deleted"], json!([rollback]));
    host.finds_bad(prune(true, &json!(["Not An Image"])), "keep[0]")?;
    host.ok(json!({"type": "volumes.delete", "name": "idle"}))?;

    let delete = |force| json!({"type": "images.delete", "reference": "localhost/used", "force": force});
    host.rejects(delete(false), Conflict, "in use")?;
    host.rejects(delete(true), Conflict, "did not make")?;
    host.shell("podman rm --volumes owners")?;
    host.ok(delete(true))?;
    assert_eq!((host.state("user")?, id_of(host, "localhost/used:latest")?), (Value::Null, None));
    host.rejects(delete(false), NotFound, "not found")
}

pub fn they_are_listed_while_others_are_removed(host: &Host) -> Result<()> {
    let ids = (0..12).map(|n| import(host, &format!("localhost/brief{n}"), &format!("brief {n}")));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        let delete = |id| host.ok(json!({"type": "images.delete", "reference": id})).map(drop);
        let removal = scope.spawn(move || ids.into_iter().try_for_each(delete));
        while !removal.is_finished() {
            host.ok(json!({"type": "images.list"}))?;
        }
        removal.join().expect("it does not panic")
    })
}
