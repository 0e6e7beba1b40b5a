//! Making and removing a lab, and what the commands refuse.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Lab, Run};

use super::lab;
use crate::scene::{bare, eventually, folder, in_lab, take_turn};

#[test]
fn down_removes_all_of_a_lab_that_crashed_as_it_came_up_and_nothing_else() -> Result<()> {
    in_lab(&bare(1), |neighbour| {
        let parent = tempfile::tempdir_in("/var/tmp")?;
        let dir = parent.path().join("a long name, with: odd parts ".repeat(5));
        fs::create_dir(&dir)?;
        fs::write(dir.join("mine"), "")?;

        let mut up = lab("up", &dir)?.args(["--hosts", "2"]).spawn()?;
        let seen = eventually("a host to join", || {
            let manifest = Lab::open(&dir)?.manifest()?;
            let agent = manifest.host("host1")?.pid.context("coold does not run")?;
            // The socket's path starts with the name that the lab goes by on the machine.
            let name = manifest.controls[0].flux_socket.iter().nth(2).context("the path is short")?;
            Ok((agent, name.to_owned()))
        });
        up.kill()?;
        up.wait()?;
        let traces = || {
            let name = &seen.as_ref().ok()?.1;
            let mut find = Command::new("find");
            Some(find.args(["/run", "/sys/fs/cgroup", "-name"]).arg(name).arg("-prune").finish().ok()?.stdout)
        };
        let during = traces();
        lab("down", &dir)?.run()?;

        let after = traces();
        assert!(!Path::new(&format!("/proc/{}", seen?.0)).exists());
        assert!(during.is_some_and(|found| found.contains("/sys/fs/cgroup")));
        assert_eq!(after.as_deref(), Some(""));
        assert_eq!(
            fs::read_dir(&dir)?.flatten().map(|entry| entry.file_name()).collect::<Vec<_>>(),
            ["mine"]
        );
        lab("down", &dir)?.run()?;
        neighbour.run("host1", &["true"]).map(drop)
    })
}

#[test]
fn bad_requests_are_refused_with_their_cause() -> Result<()> {
    let refused = |dir: &Path, words: &[&str], cause: &str| {
        let finished = lab(words[0], dir)?.args(&words[1..]).finish()?;
        ensure!(!finished.status.success() && finished.stderr.contains(cause), "{words:?}: {finished:?}");
        Ok(())
    };
    {
        let (_turn, dir) = (take_turn()?, folder()?);
        refused(&dir, &["up", "--controls", "9"], "1 to 8 control nodes")?;
        refused(&dir, &["up", "--hosts", "0"], "1 to 240 hosts")?;
        refused(&dir, &["up", "--hosts", "2", "--nat", "2"], "at least one host must be left outside NAT")?;
        refused(&dir, &["up", "--mesh-only", "--nat", "1"], "a mesh-only lab has no NAT")?;
        refused(&dir, &["up", "--mtu", "575"], "from 576 to 9000")?;
        refused(&dir, &["up", "--podman", "/nowhere"], "/nowhere/bin/podman is missing")?;
        refused(&dir, &["up", "--mesh-only", "--set", "host9:a=1"], "there is no node \"host9\"")?;
        refused(&dir, &["up", "--mesh-only", "--set", "host1:a"], "the settings for host1")?;
        refused(&dir, &["add"], "there is no lab")?;
        assert!(!dir.exists());
    }
    in_lab(&bare(1), |scene| {
        refused(scene.dir(), &["up", "--bare"], "already holds a lab")?;
        refused(scene.dir(), &["off", "host9"], "the nodes are net, host1")?;
        refused(scene.dir(), &["off", "net"], "stays on")?;
        refused(scene.dir(), &["restart", "host1"], "coold does not run on host1")?;
        refused(scene.dir(), &["link", "default", "mars", "--delay", "1"], "no region mars")?;
        refused(scene.dir(), &["link", "a", "b", "--delay", "1", "--loss", "101"], "from 0 to 100")?;
        scene.off("host1")?;
        refused(scene.dir(), &["on", "host1", "--", "true"], "host1 is off")
    })
}
