use std::fs;

use anyhow::{Context, Result};
use coolmesh_schema::{
    failure::FailureKind::{Cancelled, Invalid},
    primitives::MAX_LOG_BYTES,
    stream::Item,
};
use serde_json::{Value, json};

use super::{HOST, Host, about, create, running, with};

fn logs(name: &str, fields: Value) -> Value {
    with(about("logs", name), fields)
}

fn read(host: &Host, name: &str, fields: Value) -> Result<String> {
    Ok(host.ok(logs(name, fields))?["output"].as_str().context("there is no output")?.into())
}

pub fn a_tail_counts_the_lines_that_were_asked_for(host: &Host) -> Result<()> {
    // conmon splits the long line into parts.
    host.ok(create("brief", running("echo 'one $word'; seq -s ' ' 5000; echo 日本; echo oops >&2")))?;
    assert_eq!(read(host, "brief", json!({}))?, "");
    host.ok(about("start", "brief"))?;
    host.await_fact("brief", "state", "exited".into())?;

    let long = (1..=5000).map(|number| number.to_string()).collect::<Vec<_>>().join(" ");
    assert_eq!(read(host, "brief", json!({}))?, format!("one $word\n{long}\n日本\n"));
    assert_eq!(read(host, "brief", json!({"tail": 2}))?, format!("{long}\n日本\n"));
    assert_eq!(read(host, "brief", json!({"tail": u32::MAX, "stdout": false, "stderr": true}))?, "oops\n");
    let stamped = read(host, "brief", json!({"tail": 1, "timestamps": true}))?;
    assert!(stamped.starts_with("20") && stamped.ends_with(" 日本\n"), "{stamped}");
    host.finds_bad(logs("brief", json!({"stdout": false})), "stdout")?;
    host.rejects(logs("brief", json!({"follow": true})), Invalid, "follow")
}

pub fn following_misses_no_line_and_ends_with_the_container(host: &Host) -> Result<()> {
    // Each batch takes over half of the file's limit, so the file is replaced on the way.
    let script =
        "mkfifo /tmp/go; echo old; echo ready; for n in 1 2; do cat /tmp/go; seq -w ${n}000 ${n}799; done
        cat /tmp/go; echo last >&2";
    host.run("talker", with(running(script), json!({"max_log_bytes": 64 << 10})))?;
    let follow = |tail| host.stream(logs("talker", json!({"follow": true, "stderr": true, "tail": tail})));
    let mut first = follow(0)?;
    first.await_output("old\nready\n")?;
    host.flux.cancel(&first.request_id)?;
    first.finish()?.answer.refused(Cancelled, "")?;

    let mut second = follow(1)?;
    for line in ["ready\n", "1799\n", "2799\n"] {
        second.await_output(line)?;
        // Its last turn ends the container, and with it perhaps this command.
        host.send(super::exec("talker", ": >/tmp/go"))?;
    }
    let all = second.finish()?;
    all.answer.data()?;
    let numbers: String = (1000..1800).chain(2000..2800).map(|number| format!("{number}\n")).collect();
    assert_eq!(String::from_utf8(all.stdout)?, format!("ready\n{numbers}"));
    assert_eq!(all.stderr, b"last\n");
    assert!(!read(host, "talker", json!({}))?.contains("ready"), "the file was replaced");
    Ok(())
}

pub fn a_long_one_waits_for_its_reader_and_a_plain_reply_is_bounded(host: &Host) -> Result<()> {
    const BYTES: usize = 64 << 20;
    let script = format!("yes {} | head -c {}; echo end", "x".repeat(4095), BYTES);
    host.run("long", with(running(&script), json!({"max_log_bytes": 2 * BYTES})))?;
    host.await_fact("long", "state", "exited".into())?;

    let before = resident_bytes(host)?;
    let (mut stalled, mut other) =
        (host.stream(logs("long", json!({})))?, host.stream(logs("long", json!({})))?);
    for stream in [&mut other, &mut stalled] {
        let mut bytes = 0;
        while let Some(Item::Stdout(data)) = stream.skim()? {
            bytes += data.0.len();
        }
        assert_eq!(bytes, BYTES + "end\n".len());
        let grown = resident_bytes(host)?.saturating_sub(before);
        assert!(grown < BYTES / 4, "coold grew by {grown} bytes");
    }
    let plain = read(host, "long", json!({}))?;
    assert!(plain.len() == MAX_LOG_BYTES && plain.ends_with("x\nend\n"), "{} bytes", plain.len());
    host.remove("long")
}

fn resident_bytes(host: &Host) -> Result<usize> {
    let pid = host.scene.manifest.host(HOST)?.pid.context("coold does not run")?;
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(line.context("its status has no size")?.trim().parse::<usize>()? << 10)
}
