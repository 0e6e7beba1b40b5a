//! Commands against a real control plane that has no hosts.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::MetadataExt,
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use coolmesh_schema::enrolment::JoinToken;
use serde_json::json;

use crate::shell::Shell;

/// Runs `init` and `serve`, and then `test` with the API's URL and its root token.
async fn with_control_plane(test: impl AsyncFnOnce(String, String)) {
    with_console(async |url, token, _| test(url, token).await).await;
}

/// The same, and with its data folder.
pub async fn with_console(test: impl AsyncFnOnce(String, String, String)) {
    // A loopback address for this process and a port for this test, so that nothing else can take them.
    static PORT: AtomicU16 = AtomicU16::new(21_000);
    let address = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
    let listen = SocketAddr::from((address, PORT.fetch_add(1, Ordering::Relaxed)));

    let (shell, data) = (Shell::new(), tempfile::tempdir().unwrap());
    let dir = data.path().display();
    let made = shell.json(&format!("init --data-dir {dir}")).await;
    let token = fs::read_to_string(made["token_file"].as_str().unwrap()).unwrap();
    assert!(!made.to_string().contains(token.trim()));

    let serve = format!(
        "serve --data-dir {dir} --listen {listen} --enrolment-listen 127.0.0.1:0 \
         --flux-socket {dir}/none.sock --log-level error"
    );
    let tested = async {
        while tokio::net::TcpStream::connect(listen).await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        test(format!("http://{listen}"), token, dir.to_string()).await;
    };
    tokio::select! {
        ran = shell.run_within(Duration::from_secs(600), &serve) => panic!("serve ended: {ran:?}"),
        () = tested => {}
    }
}

#[tokio::test]
async fn a_login_is_checked_saved_privately_used_and_forgotten() {
    with_control_plane(async |url, token| {
        let shell = Shell { stdin: format!("\u{feff}{}\r\n", token.trim()), ..Shell::new() };
        let file = shell.config.path().join("login.json");

        let refused = shell.run(&format!("login --url {url} --token 1|canary")).await;
        assert!(refused.status == 1 && refused.stderr.contains("does not accept this token"), "{refused:?}");
        assert!(!file.exists() && !refused.stderr.contains("canary"));

        shell.json(&format!("login --url {url}/api/v1/")).await;
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
        assert_eq!(shell.json("status").await["api"], url);

        assert_eq!(shell.json("logout").await, json!({"removed": true}));
        assert!(shell.run("status").await.stderr.contains("not logged in"));
    })
    .await;
}

#[tokio::test]
async fn a_server_is_added_with_one_line_listed_and_removed() {
    with_control_plane(async |url, token| {
        let shell = Shell::at(&url, &token);
        let line = shell.run("servers add --name one --region eu").await.stdout;
        let join: JoinToken = line.strip_prefix("coold join ").unwrap().parse().unwrap();
        assert!(line.lines().count() == 1 && join.address.starts_with("127.0.0.1:"), "{join:?}");

        let table = shell.run("servers").await.stdout;
        assert!(table.lines().nth(1).unwrap().starts_with("one     not joined  eu"), "{table}");
        assert!(shell.run("servers remove two").await.stderr.contains(r#"no server "two", only one"#));

        shell.json("servers remove one").await;
        assert_eq!(shell.json("servers").await, json!([]));
    })
    .await;
}

#[tokio::test]
async fn deploy_updates_the_app_of_that_name_and_keeps_what_is_not_given() {
    with_control_plane(async |url, token| {
        let shell = Shell::at(&url, &token);
        let deploy = async |flags| shell.json(&format!("deploy --detach --name web {flags}")).await;
        let first = deploy("--image localhost/a:1 --port 80 --domain web.test -- httpd -f").await;
        let second = deploy("--replicas 3 --environment default/production").await;
        assert_eq!(first["application_uuid"], second["application_uuid"]);
        assert_eq!(second["urls"], json!(["http://web.test"]));

        let app = shell.json("apps show web").await;
        assert_eq!(
            json!([app["image"], app["ports_exposes"], app["command"], app["replicas"], app["namespace"]]),
            json!(["localhost/a:1", "80", ["httpd", "-f"], 3, "default"])
        );
        // An image with no tag does not inherit the tag of the one before it.
        assert_eq!(deploy("--image localhost/b").await["image"], "localhost/b:latest");

        shell.json("apps delete web").await;
        assert_eq!(shell.json("apps").await, json!([]));
    })
    .await;
}

#[tokio::test]
async fn a_refused_deploy_names_the_field_and_makes_no_app() {
    with_control_plane(async |url, token| {
        let shell = Shell::at(&url, &token);
        let ran = shell.run("--json deploy --name web --image localhost/a --port 80 --domain a{b}").await;
        assert!(ran.status == 1 && ran.json()["errors"]["domains"].is_array(), "{ran:?}");

        let ran = shell.run("deploy --name web --image localhost/a --environment staging").await;
        assert!(ran.stderr.contains(r#"no environment "staging", only default/production"#), "{ran:?}");
        assert_eq!(shell.json("apps").await, json!([]));
    })
    .await;
}
