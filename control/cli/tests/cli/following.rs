//! `deploy` against a scripted API, which can fail at an exact step.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::shell::{Ran, Shell};

const ID: &str = "aaaaaaaaaaaaaaaaaaaaaaaa";

enum Answer {
    Json(u16, Value),
    HangUp,
    Never,
}

/// Runs the command while each request, whose first line must hold the given text, gets its answer.
async fn deploy(flags: &str, script: Vec<(&str, Answer)>) -> Ran {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let shell = Shell::at(&format!("http://{}", listener.local_addr().unwrap()), "1|token");
    let saved = json!({"uuid": ID, "created": true, "domains": "http://web.test", "deployment_uuid": ID});
    let api = async {
        let mut held = Vec::new();
        for (expected, answer) in
            [("/applications/apply", Answer::Json(201, saved))].into_iter().chain(script)
        {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                assert_ne!(socket.read_line(&mut head).await.unwrap(), 0);
            }
            assert!(head.lines().next().unwrap().contains(expected), "{expected}: {head}");
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            socket.read_exact(&mut vec![0; length.unwrap_or(0)]).await.unwrap();
            match answer {
                Answer::Json(status, body) => {
                    let reply = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
                    socket.write_all(reply.as_bytes()).await.unwrap();
                }
                Answer::HangUp => {}
                Answer::Never => held.push(socket),
            }
        }
        held
    };
    let line = format!("deploy --name web {flags}");
    let both = async { tokio::join!(shell.run(line.trim()), api) };
    tokio::time::timeout(std::time::Duration::from_secs(60), both).await.unwrap().0
}

fn deployment(state: &str, order: i64, output: &str) -> Answer {
    let entry = json!({
        "order": order, "state": state, "output": output, "type": "stdout", "timestamp": "", "hidden": false,
        "batch": 1,
    });
    let error = (state == "failed").then_some(output);
    let deployment = json!({
        "id": 1, "deployment_uuid": ID, "application_id": "1", "application_uuid": ID, "application_name": "web",
        "status": "", "state": state, "error": error, "release": 1, "image": "web:1",
        "docker_registry_image_tag": "1", "pull_request_id": 0, "is_api": true, "is_webhook": false,
        "kind": "deploy", "rollback": false, "force_rebuild": false,
        "restart_only": false, "logs": json!([entry]).to_string(), "created_at": "", "updated_at": "",
    });
    Answer::Json(200, deployment)
}

#[tokio::test]
async fn it_waits_out_a_restart_and_shows_each_step_once() {
    let script = || {
        vec![
            ("after=0&", deployment("pulling", 1, "first step")),
            ("after=1&", Answer::HangUp),
            ("after=1&", Answer::Json(502, json!("a proxy's page"))),
            ("after=1&", deployment("running", 2, "last step")),
            ("/applications/", Answer::HangUp),
        ]
    };
    let ran = deploy("", script()).await;
    assert_eq!(ran.status, 0, "{ran:?}");
    for once in ["first step", "waiting for it", "is back", "last step"] {
        assert_eq!(ran.stderr.matches(once).count(), 1, "{once}: {ran:?}");
    }
    assert!(ran.stdout.ends_with("\n  http://web.test\n"), "{ran:?}");

    let ended = deploy("--json", script()).await.json();
    let log: Vec<Value> = serde_json::from_str(ended["logs"].as_str().unwrap()).unwrap();
    assert_eq!(
        (&ended["state"], &ended["urls"], log.len()),
        (&json!("running"), &json!(["http://web.test"]), 2)
    );
}

#[tokio::test]
async fn a_failure_exits_non_zero_with_its_cause_made_harmless() {
    const CAUSE: &str = "it said \x1b[2J\u{9b}";
    let script = || vec![("after=0&", deployment("failed", 1, CAUSE)), ("/applications/", Answer::HangUp)];
    let ran = deploy("", script()).await;
    assert_eq!((ran.status, ran.stdout.as_str()), (1, ""));
    assert!(
        ran.stderr.ends_with("error: the deployment of web failed: it said \\u{1b}[2J\\u{9b}\n"),
        "{ran:?}"
    );

    let ran = deploy("--json", script()).await;
    assert_eq!(
        (ran.status, &ran.json()["state"], &ran.json()["error"]),
        (1, &json!("failed"), &json!(CAUSE))
    );
    assert!(!(ran.stdout + &ran.stderr).contains(['\x1b', '\u{9b}']));
}

#[tokio::test]
async fn the_wait_has_a_deadline_and_ends_early_on_a_refusal() {
    let ran = deploy("--timeout 2", vec![("after=0&", Answer::Never)]).await;
    assert!(ran.status == 1 && ran.stderr.contains("still at the step `pending` after 2 s"), "{ran:?}");

    let ran = deploy("--json", vec![("after=0&", Answer::Json(404, json!({"message": "Gone."})))]).await;
    assert_eq!((ran.status, &ran.json()["http_status"]), (1, &json!(404)));
}
