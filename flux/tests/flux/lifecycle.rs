//! Starting, the socket's file, and stopping.

use std::{fs, os::unix::fs::MetadataExt};

use coolmesh_flux::{Flux, Settings};
use serde_json::json;
use tonic::Code;

use crate::rig::{Files, Rig, call, soon, until};

async fn failure(files: &Files, flags: &[&str]) -> String {
    format!("{:#}", Flux::bind(&files.settings(flags)).await.err().unwrap())
}

#[tokio::test]
async fn the_socket_is_for_its_owner_and_for_a_group_only_when_one_is_named() {
    let group = nix::unistd::getgid().as_raw();
    for (flag, mode) in [(String::new(), 0o600), (group.to_string(), 0o660)] {
        let rig = Rig::start(&[&format!("--unix-socket-group={flag}")]).await;
        assert_eq!(fs::metadata(rig.files.socket()).unwrap().mode() & 0o777, mode);
    }
}

#[tokio::test]
async fn a_stale_socket_is_replaced_but_a_live_one_is_not() {
    let files = Files::new();
    drop(std::os::unix::net::UnixListener::bind(files.socket()).unwrap());
    let rig = Rig::start_with(files.settings(&[]), files).await;

    assert!(failure(&rig.files, &[]).await.ends_with("another process is listening there"));
    assert_eq!(rig.get("/v1/health").await.status, 200);
}

#[tokio::test]
async fn another_kind_of_file_in_the_sockets_place_is_kept() {
    let files = Files::new();
    fs::write(files.socket(), "precious").unwrap();
    assert!(failure(&files, &[]).await.contains("not a socket"));
    assert_eq!(fs::read_to_string(files.socket()).unwrap(), "precious");
}

#[tokio::test]
async fn bad_settings_are_named_and_leave_no_socket() {
    let files = Files::new();
    let not_a_key = format!("--jwt-public-key-path={}", files.dir.path().join("tls.key").display());
    for (flag, cause) in [
        ("--grpc-bind=0.0.0.0:0", "COOLIFY_FLUX_ALLOW_PUBLIC_BIND"),
        ("--tls-key-path=/nonexistent", "cannot read the TLS key /nonexistent"),
        (&not_a_key, "is not an EC or RSA public key"),
        ("--unix-socket-group=no-such-group", "there is no group"),
        ("--coold-pong-timeout-secs=5", "must be longer than"),
    ] {
        let error = failure(&files, &[flag]).await;
        assert!(error.contains(cause) && !files.socket().exists(), "{flag}: {error}");
    }
}

#[tokio::test]
async fn with_no_certificate_and_no_key_hosts_connect_in_plain_grpc() {
    let files = Files::new();
    let half = Settings { tls_key_path: None, ..files.settings(&[]) };
    assert!(Flux::bind(&half).await.err().unwrap().to_string().contains("or neither"));

    let rig = Rig::start_with(Settings { tls_cert_path: None, ..half }, files).await;
    rig.join("a").await.round_trip(&rig, "a").await;
}

#[tokio::test]
async fn shutdown_finishes_quick_calls_fails_slow_ones_and_tells_the_hosts() {
    let rig = Rig::start(&["--shutdown-grace-secs=6"]).await;
    let mut host = rig.join("a").await;
    let quick = rig.ask("a", "quick", "images.list").await;
    let quick_call = host.request().await.call;
    let slow = rig.ask("a", "slow", "images.list").await;
    host.request().await;
    let endless = rig.stream(call("endless", json!({}))).await;
    host.request().await;

    rig.stop.cancel();
    until(async || !rig.files.socket().exists()).await;
    host.reply_data(quick_call, "[]").await;

    assert_eq!(quick.reply().await.json()["data"], json!([]));
    assert_eq!(slow.refusal().await, (503, "host stream gone".into()));
    assert_eq!(endless.last().await["message"], "host stream gone");
    let end = host.end().await;
    assert_eq!((end.code(), end.message()), (Code::Unavailable, "flux is shutting down"));
    soon(rig.served).await.unwrap();
}

#[tokio::test]
async fn shutdown_gives_each_host_its_own_turn_to_return() {
    let rig = Rig::start(&[]).await;
    let hosts = [rig.join("a").await, rig.join("b").await, rig.join("c").await];

    rig.stop.cancel();

    let mut turns = Vec::new();
    for host in hosts {
        let end = host.end().await;
        turns.push(end.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap().to_owned());
    }
    turns.sort();
    assert_eq!(turns, ["0", "1", "3"]);
}
