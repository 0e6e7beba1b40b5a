//! `cargo install`.

use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result};
use coolmesh_lab::{Run, SYSTEM_PATH};

use crate::{
    one_host::deploy_hello,
    scene::{bare, in_lab, repository},
};

#[test]
#[ignore = "`make test-release` runs it"]
fn cargo_install_gives_programs_that_deploy_an_app_on_a_bare_host() -> Result<()> {
    // Nodes share the machine's /tmp.
    let outside = tempfile::tempdir_in("/tmp")?;
    // It builds while other tests have their turns, on the CPU that their hosts leave.
    // Other people's crates are copied from this build, as compiling them again would prove nothing.
    // An earlier run's own crates would pass for fresh beside the copied fingerprints, so the folder starts empty.
    let script = r#"rm -rf "$0"; mkdir -p "$0/debug/deps"; cp -an "$1/build" "$1/.fingerprint" "$0/debug"
        find "$1/deps" -name 'lib*' ! -name 'libcoolmesh*' -exec cp -ant "$0/debug/deps" {} +; shift; exec cargo "$@""#;
    let (mut cargo, target) =
        (Command::new("nice"), Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("install"));
    cargo.args(["-n", "19", "sh", "-c", script]).arg(&target).arg(coolmesh_lab::binaries()?);
    if let (Ok(user), Ok(group)) = (env::var("SUDO_UID"), env::var("SUDO_GID")) {
        std::os::unix::fs::chown(&outside, Some(user.parse()?), Some(group.parse()?))?;
        cargo.uid(user.parse()?).gid(group.parse()?);
    }
    cargo.current_dir(&outside).args(["install", "--locked", "--debug", "--git"]);
    cargo.arg(format!("file://{}", repository()?.display())).arg("--root").arg(outside.path());
    cargo.arg("--target-dir").arg(target);
    cargo.finish_within(Duration::from_secs(1800))?.checked().context("cargo install")?;

    let installed = outside.path().join("bin");
    in_lab(&bare(1), |scene| {
        deploy_hello(scene, &format!("{}:{SYSTEM_PATH}", installed.display()))?;
        let agent = scene.manifest()?.host("host1")?.pid.context("coold does not run")?;
        assert_eq!(fs::read_link(format!("/proc/{agent}/exe"))?, installed.join("coold").canonicalize()?);
        Ok(())
    })
}
