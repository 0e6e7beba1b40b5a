use anyhow::{Context, Result, ensure};
use coolmesh_lab::{WEB_IMAGE, wait};
use coolmesh_schema::failure::FailureKind::{Conflict, NotFound};
use serde_json::{Value, json};

use super::{Host, about, create, exec, with};
use crate::scene::eventually;

pub fn each_step_may_be_repeated(host: &Host) -> Result<()> {
    host.rejects(create("a", json!({"image": "absent"})), NotFound, "pull it first")?;
    host.finds_bad(create("a", json!({"env": ["NUL=\0"]})), "env[0]")?;
    let fields =
        json!({"labels": {"k": "v"}, "networks": ["coolify-default-mesh"], "network_aliases": ["a"]});
    let made = wait::each(0..3, |_| host.ok(create("a", fields.clone())))?;
    assert!(made.iter().all(|reply| *reply == made[0]));
    let id = made[0]["id"].as_str().context("it has no id")?;
    host.rejects(create("a", with(fields, json!({"user": "1"}))), Conflict, "already exists")?;
    let listed = json!({"id": id, "name": "a", "image": WEB_IMAGE, "state": "created",
        "networks": ["coolify-default-mesh"], "labels": {"k": "v"}});
    assert_eq!(host.entry("containers.list", "a")?, listed);
    assert_eq!(host.entry("host.containers", "a")?, with(listed, json!({"usage": null})));

    let state = || host.ok(about("inspect", "a")).map(|mut it| it["State"].take());
    host.ok(about("start", id))?;
    let first = state()?;
    assert_eq!(first["Running"], true);
    host.ok(about("start", "a"))?;
    assert_eq!(state()?["StartedAt"], first["StartedAt"]);
    host.ok(about("restart", &id[..12]))?;
    let second = state()?;
    assert!(second["Running"] == true && second["StartedAt"] != first["StartedAt"], "{second}");
    host.rejects(about("delete", "a"), Conflict, "is running")?;
    host.rejects(about("stop", &id[..2]), NotFound, "not found")?;
    host.finds_bad(with(about("restart", "a"), json!({"timeout_seconds": 4000})), "timeout_seconds")?;

    for _twice in 0..2 {
        host.ok(about("stop", "a"))?;
    }
    assert_eq!((host.state("a")?, state()?["ExitCode"].take()), ("exited".into(), 143.into()));
    host.rejects(exec("a", "true"), Conflict, "not running")?;
    host.ok(about("delete", "a"))?;
    host.rejects(about("delete", "a"), NotFound, "not found")
}

pub fn a_crash_loop_can_be_stopped(host: &Host) -> Result<()> {
    host.ok(create("crashing", json!({"command": ["false"], "restart_policy": "always"})))?;
    let inspect = || host.ok(about("inspect", "crashing"));
    for _ in 0..3 {
        host.ok(about("start", "crashing"))?;
        eventually("a restart", || {
            ensure!(inspect()?["RestartCount"].as_u64() > Some(0));
            Ok(())
        })?;
        host.ok(about("stop", "crashing"))?;
        // Only now has Podman decided against another restart.
        assert_eq!(inspect()?["State"]["Status"], "exited");
    }
    host.ok(about("delete", "crashing"))?;
    // Podman gives up a forced removal if the process ends just before it would be killed.
    for round in 0..8 {
        let command = json!(["sleep", format!("0.0{round}")]);
        host.run("crashing", json!({"command": command, "restart_policy": "always"}))?;
        host.remove("crashing")?;
    }
    Ok(())
}

pub fn a_process_gets_its_user_entrypoint_files_and_limits(host: &Host) -> Result<()> {
    let text = "-----BEGIN KEY-----\n{\"a\": \"\\n\"} $HOME 日本\r\n";
    let fields = json!({
        "entrypoint": ["sleep"], "command": ["600"], "user": "70:71", "working_dir": "/new place",
        "env": [format!("TEXT={text}")],
        "files": [
            {"path": "/etc/app/key", "content": text, "mode": "0400", "uid": 70, "gid": 71},
            {"path": "/bytes", "content": {"base64": "AP8="}},
        ],
        "limits": {"memory_bytes": 32 << 20, "cpu_millis": 500, "pids": 50},
    });
    host.run("fitted", fields)?;
    let script = r#"id -u; id -g; pwd; ps -o args | grep -c '^sleep 600$'; stat -c %a /etc/app/key /bytes
        xxd -p /bytes; printf %s "$TEXT"; cat /etc/app/key"#;
    assert_eq!(
        host.inside("fitted", script)?,
        format!("70\n71\n/new place\n1\n400\n644\n00ff\n{text}{text}")
    );
    let write = host.ok(with(exec("fitted", "echo >/bytes"), json!({"user": "0"})))?;
    assert!(write["output"].to_string().contains("Read-only"), "{write}");

    let limits =
        "cd /sys/fs/cgroup; cat pids/pids.max cpu/cpu.cfs_quota_us 2>/dev/null || cat pids.max cpu.max";
    assert!(host.inside("fitted", limits)?.starts_with("50\n50000"));
    let usage = host.entry("host.containers", "fitted")?["usage"].take();
    assert_eq!(usage["memory_limit_bytes"], 32 << 20);
    let is_counted = |key: &&str| usage[key].as_f64() > Some(0.0);
    assert!(["memory_bytes", "cpu_seconds", "pids"].iter().all(is_counted), "{usage}");
    assert_eq!(host.ok(exec("fitted", "dd if=/dev/zero of=/dev/null bs=64M count=1"))?["exit_code"], 137);

    host.remove("fitted")?;
    assert_eq!(host.shell("ls /var/lib/coolmesh/coold/runtime/files")?, "");
    Ok(())
}

pub fn the_owners_are_out_of_reach(host: &Host) -> Result<()> {
    host.shell(&format!("podman create --name theirs {WEB_IMAGE}"))?;
    for verb in ["start", "stop", "restart", "delete", "inspect", "logs", "exec", "healthcheck.run"] {
        host.rejects(
            with(about(verb, "theirs"), json!({"command": ["true"]})),
            NotFound,
            "theirs not found",
        )?;
    }
    for verb in ["containers.list", "host.containers"] {
        assert_eq!(host.entry(verb, "theirs")?, Value::Null);
    }
    host.rejects(create("theirs", json!({})), Conflict, "already in use")
}

pub fn each_part_of_its_tuning_takes_effect(host: &Host) -> Result<()> {
    let tuning = json!({
        "hostname": "own.test", "extra_hosts": ["a:192.0.2.7", "me:self"], "groups": ["77"], "read_only": true,
        "tmpfs": [{"path": "/scratch", "options": ["size=1m"]}], "shm_bytes": 8 << 20, "stop_signal": "SIGUSR1",
        "ulimits": {"nofile": {"soft": 99, "hard": 1_u64 << 40}}, "sysctls": {"net.core.somaxconn": "77"},
        "tty": true, "stdin_open": true, "dropped_capabilities": ["ALL"], "no_new_privileges": true,
    });
    let script = "trap 'exit 7' USR1; [ -t 0 ] && touch /scratch/terminal; while :; do sleep 0.1; done";
    host.run("tuned", json!({"tuning": tuning, "command": ["sh", "-c", script]}))?;
    let checks = r#"set -x; [ "$(hostname) $(ulimit -n) $(cat /proc/sys/net/core/somaxconn)" = "own.test 99 77" ]
        grep -E '^192.0.2.7\s+a$' /etc/hosts; grep -E "^$(hostname -i)\s+me$" /etc/hosts; grep -w 'Groups:.*77' /proc/1/status
        touch /www/x && exit 1; grep '/dev/shm .*size=8192k' /proc/mounts; grep '/scratch tmpfs .*size=1024k' /proc/mounts
        grep -E '^CapEff:\s0+$' /proc/1/status; grep -E '^NoNewPrivs:\s1' /proc/1/status; ls /scratch/terminal"#;
    crate::scene::eventually("the container to be as it was tuned", || host.inside("tuned", checks))?;
    host.ok(json!({"type": "containers.stop", "id": "tuned"}))?;
    assert_eq!(host.ok(json!({"type": "containers.inspect", "id": "tuned"}))?["State"]["ExitCode"], 7);
    for (tuning, setting) in [
        (json!({"unconfined": ["seccomp"]}), "allow_privileged"),
        (json!({"sysctls": {"net.ipv4.ip_forward": "1"}}), "NET_ADMIN"),
    ] {
        host.rejects(
            create("loose", json!({"tuning": tuning})),
            coolmesh_schema::failure::FailureKind::Denied,
            setting,
        )?;
    }
    host.ok(json!({"type": "containers.delete", "id": "tuned"})).map(drop)
}
