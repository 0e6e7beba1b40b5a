//! What each version stored, opened by this one; and what a later one stores, refused untouched.
//!
//! An archive in `tests/formats` holds a control node's folder, a backup of it, and a host's folder with its
//! replica. Its keys guard nothing.

use std::fs;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CONTROL, Run, Signal, WEB_IMAGE};

use crate::scene::{Scene, eventually, hosts, in_lab, repository};

const HOST: &str = "host1";
const MESSAGE: &str = "kept: 日本 $x";

#[test]
#[ignore = "`make formats` runs it"]
fn record() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let (finished, _) = scene.try_deploy(WEB_IMAGE, &["--env", &format!("MESSAGE={MESSAGE}")])?;
        finished.checked()?;
        scene.shell(CONTROL, "coolmesh backup /var/lib/coolmesh/control.backup")?;
        scene.stop_control()?;
        scene.stop_coold(HOST, Signal::SIGTERM)?;
        let archive = repository()?.join(format!("tests/formats/{}.tar.gz", coolmesh_schema::VERSION));
        let mut tar = std::process::Command::new("tar");
        tar.args(["--exclude=*.log", "--exclude=*.pid", "--exclude=*.sock", "-czf"]).arg(archive);
        tar.arg("-C").arg(scene.path(CONTROL, "/var/lib/coolmesh")?).args(["control", "control.backup"]);
        tar.arg("-C").arg(scene.path(HOST, "/var/lib/coolmesh")?).arg("coold").run().map(drop)
    })
}

#[test]
fn every_recorded_version_opens_whole_and_a_newer_one_is_refused() -> Result<()> {
    let archives = fs::read_dir(repository()?.join("tests/formats"))?.collect::<Result<Vec<_>, _>>()?;
    ensure!(!archives.is_empty(), "there is no archive; run `make formats`");
    archives.iter().try_for_each(|archive| {
        in_lab(&hosts(1), |scene| {
            scene.stop_control()?;
            scene.shell(HOST, "coold leave")?;
            for node in [CONTROL, HOST] {
                fs::copy(archive.path(), scene.path(node, "/var/tmp/old.tar.gz")?)?;
                scene.shell(
                    node,
                    "rm -rf /var/lib/coolmesh/*; tar -C /var/lib/coolmesh -xf /var/tmp/old.tar.gz",
                )?;
            }
            refuses_a_newer_folder(scene)?;
            opens(scene)
        })
        .with_context(|| {
            format!("{} (until it is released, `make formats` records it again)", archive.path().display())
        })
    })
}

/// The tests of the control plane's store and of the replica do the same for those, and for backups.
fn refuses_a_newer_folder(scene: &Scene) -> Result<()> {
    scene.shell(HOST, "cp -a /var/lib/coolmesh/coold /var/tmp/newer; echo 999 >/var/tmp/newer/format; cp -a /var/tmp/newer /var/tmp/before")?;
    for verb in ["run", "leave"] {
        let said = scene.on(HOST, "coold")?.args(["--data-dir", "/var/tmp/newer", verb]).finish()?;
        ensure!(!said.status.success() && said.stderr.contains("has format 999"), "{said:?}");
    }
    scene.shell(HOST, "diff -r /var/tmp/before /var/tmp/newer").map(drop)
}

fn opens(scene: &Scene) -> Result<()> {
    assert!(scene.shell(HOST, "coold sql 'SELECT * FROM endpoints'")?.contains("web"));
    // The app comes back by the stored secret and identity. It is deployed anew, as the image's digest is each machine's own.
    scene.boot(CONTROL)?;
    scene.start_coold(HOST)?;
    eventually("the app to be deployed", || scene.shell(CONTROL, "coolmesh deploy --name web"))?;
    assert_eq!(scene.visit(HOST)?.message, MESSAGE);

    scene.stop_control()?;
    let restore =
        "cd /var/lib/coolmesh; mv control old; coolmesh restore control.backup --master-key old/master.key";
    scene.shell(CONTROL, restore)?;
    scene.boot(CONTROL)?;
    assert!(scene.shell(CONTROL, "coolmesh env list web --reveal --json")?.contains(MESSAGE));
    Ok(())
}
