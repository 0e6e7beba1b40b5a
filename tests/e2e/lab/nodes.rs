//! A node is a machine of its own, with its own power.

use std::{
    fs,
    io::{ErrorKind, Read},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use coolmesh_lab::Run;

use super::await_reach;
use super::lab;
use crate::scene::{bare, eventually, in_lab};

#[test]
fn a_node_is_a_machine_of_its_own_with_no_route_out() -> Result<()> {
    in_lab(&bare(2), |scene| {
        let on = |script: &str| -> Result<Command> {
            let mut command = lab("on", scene.dir())?;
            command.args(["host2", "--", "sh", "-c", script]);
            Ok(command)
        };
        assert_eq!(on("hostname; cat")?.feed("piped")?, "host2\npiped");
        let failed = on("echo problem >&2; exit 7")?.finish()?;
        assert_eq!((failed.status.code(), &*failed.stderr), (Some(7), "problem\n"));
        assert_eq!(on("kill -KILL $$")?.finish()?.status.code(), Some(137));

        for node in ["net", "host1"] {
            assert_eq!(scene.shell(node, "ip route show default; ip -6 route show default")?, "");
        }
        assert_eq!(scene.shell("host1", "sysctl -n net.ipv4.ip_forward")?, "0\n");
        // Whether crun works on a hybrid machine hangs on this list.
        let list = "/sys/fs/cgroup/unified/cgroup.controllers";
        assert_eq!(scene.run("host1", &["cat", list]).ok(), fs::read_to_string(list).ok());
        scene.shell("host1", "touch /etc/mark /var/lib/mark /run/mark")?;
        scene.shell("host2", "test ! -e /etc/mark; test ! -e /var/lib/mark; test ! -e /run/mark")?;
        assert!(!Path::new("/etc/mark").exists());

        scene.off("host1")?;
        scene.boot("host1")?;
        scene.shell("host1", "test -e /etc/mark; test -e /var/lib/mark; test ! -e /run/mark")?;
        await_reach(scene, "host2", "host1")?;
        Ok(())
    })
}

#[test]
fn a_power_cut_tells_no_peer() -> Result<()> {
    in_lab(&bare(2), |scene| {
        let address = scene.manifest.host("host1")?.address;
        let listener = scene.in_network("host1", || Ok(TcpListener::bind((address, 7000))?))?;
        listener.set_nonblocking(true)?;
        let mut caller = scene.on("host2", "busybox")?;
        caller.args(["nc", &address.to_string(), "7000", "-e", "sleep", "600"]);
        let mut caller = caller.spawn()?;
        let (mut stream, _): (TcpStream, _) = eventually("the call", || Ok(listener.accept()?))?;

        scene.off("host2")?;
        assert_eq!(
            eventually("the caller to end", || caller.try_wait()?.context("it runs"))?.code(),
            Some(137)
        );
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
        Ok(())
    })
}
