//! What every command does with its output and its failures.

use std::io;

use crate::shell::Shell;

#[tokio::test]
async fn a_closed_pipe_is_no_failure_but_a_full_disk_is() {
    let closed = Shell::failing(io::ErrorKind::BrokenPipe).run("logout").await;
    assert_eq!((closed.status, closed.stderr.as_str()), (0, ""));

    let full = Shell::failing(io::ErrorKind::StorageFull).run("logout").await;
    assert!(full.status == 1 && full.stderr.contains("cannot write the output"), "{full:?}");
}

#[tokio::test]
async fn with_json_every_kind_of_failure_is_an_object() {
    for (line, status, cause) in [
        ("deploy --json --port 0", 2, "--port"),
        ("--json nonsense", 2, "nonsense"),
        ("status --json", 1, "not logged in"),
        ("login --json", 1, "the API token is empty"),
    ] {
        let ran = Shell::new().run(line).await;
        assert!(ran.status == status && ran.json()["error"].as_str().unwrap().contains(cause), "{ran:?}");
    }
    // After `--`, the word is the app's.
    assert_eq!(Shell::new().run("deploy -- app --json").await.stdout, "");
}
