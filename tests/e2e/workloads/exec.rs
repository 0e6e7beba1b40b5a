use anyhow::{Result, ensure};
use coolmesh_schema::{
    failure::FailureKind::{Cancelled, Invalid, Timeout},
    primitives::MAX_LOG_BYTES,
};
use serde_json::json;

use super::{Host, about, exec, with};
use crate::scene::eventually;

const SHELL: &str = "shell";

pub fn arguments_input_and_both_outputs_pass_unchanged(host: &Host) -> Result<()> {
    host.run(SHELL, json!({"env": ["OWN=1"]}))?;
    let argv = |words| with(about("exec", SHELL), json!({"command": words}));
    let reply = host.ok(argv(json!(["printf", "[%s]", "SELECT 1", "", "$OWN;\n日本"])))?;
    assert_eq!(reply, json!({"exit_code": 0, "output": "[SELECT 1][][$OWN;\n日本]", "truncated": false}));
    let fields = json!({"env": ["MORE=a=b"], "user": "70", "working_dir": "/www"});
    let reply = host.ok(with(exec(SHELL, "echo $OWN $MORE $(id -u) $PWD >&2; exit 3"), fields))?;
    assert_eq!((&reply["output"], &reply["exit_code"]), (&json!("1 a=b 70 /www\n"), &json!(3)));
    let absent = host.ok(argv(json!(["no-such-program"])))?;
    assert!(
        absent["exit_code"] == 127 && absent["output"].to_string().contains("no-such-program"),
        "{absent}"
    );
    let long = host.ok(exec(SHELL, "yes | head -c 5000000"))?;
    assert_eq!(
        (long["output"].as_str().map(str::len), &long["truncated"]),
        (Some(MAX_LOG_BYTES), &json!(true))
    );
    host.finds_bad(argv(json!([])), "command")?;
    host.rejects(with(exec(SHELL, "true"), json!({"tty": true})), Invalid, "tty")?;

    let fed =
        host.stream(with(exec(SHELL, "tee /tmp/in | wc -c >&2; tail -c 2 /tmp/in"), json!({"stdin": true})))?;
    // More than one window of it.
    for _ in 0..8 {
        fed.send(json!({"stdin": "x".repeat(50_000)}))?;
    }
    fed.send(json!({"stdin": {"base64": "AP8="}}))?;
    fed.send(json!("eof"))?;
    let all = fed.finish()?;
    assert_eq!((&*all.stdout, &*all.stderr), (&b"\0\xff"[..], &b"400002\n"[..]));
    assert_eq!(all.answer.data()?["exit_code"], 0);
    Ok(())
}

pub fn a_terminal_takes_keys_and_sizes(host: &Host) -> Result<()> {
    let fields = json!({"command": ["sh"], "tty": true, "rows": 30, "cols": 100});
    let mut terminal = host.stream(with(about("exec", SHELL), fields))?;
    let await_size =
        |size| format!("until [ \"$(stty size)\" = '{size}' ]; do sleep 0.1; done; echo is $(stty size)\n");
    terminal.send(json!({"stdin": await_size("30 100")}))?;
    terminal.await_output("is 30 100\r\n")?;
    terminal.send(json!({"resize": {"rows": 50, "cols": 132}}))?;
    terminal.send(json!({"stdin": await_size("50 132")}))?;
    terminal.await_output("is 50 132\r\n")?;

    // Podman's own keys for detaching must reach the program, and Ctrl-C must interrupt it.
    terminal.send(json!({"stdin": "stty -ixon; sh -c 'echo $((6*7)); exec cat'\n"}))?;
    terminal.await_output("42\r\n")?;
    for (key, echo) in [("\x10", "^P"), ("\x11", "^Q"), ("\x03", "# ")] {
        terminal.send(json!({"stdin": key}))?;
        terminal.await_output(echo)?;
    }
    terminal.send(json!({"stdin": "echo $((6*8)); cat; exit 7\n"}))?;
    terminal.await_output("48\r\n")?;
    terminal.send(json!("eof"))?;
    assert_eq!(terminal.finish()?.answer.data()?["exit_code"], 7);
    Ok(())
}

pub fn a_cancel_a_hang_up_or_a_timeout_ends_every_process(host: &Host) -> Result<()> {
    // Deaf to signals, with an orphan, and a child in a session of its own.
    let script = "trap '' TERM HUP INT; (sleep 777 &); setsid sleep 777 & echo up; sleep 777; true";
    let are_gone = || {
        let processes = host.inside(SHELL, "ps")?;
        ensure!(!processes.contains("777") && processes.contains("httpd"), "{processes}");
        Ok(())
    };
    let begin = |tty| {
        let mut stream = host.stream(with(exec(SHELL, script), json!({"tty": tty})))?;
        stream.await_output("up").map(|_| stream)
    };
    let cancelled = begin(true)?;
    assert!(are_gone().is_err());
    host.flux.cancel(&cancelled.request_id)?;
    cancelled.finish()?.answer.refused(Cancelled, "")?;
    are_gone()?;

    begin(false)?.hang_up();
    eventually("the command to end", are_gone)?;

    host.rejects(with(exec(SHELL, script), json!({"timeout_seconds": 1})), Timeout, "was ended")?;
    are_gone()
}
