//! What a team is told, in which words, and what happens when it cannot be.

use std::sync::atomic::Ordering;

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    harness::{Plane, eventually, merged, text},
    postgres::Postgres,
    receivers::{Receiver, Smtp},
};

/// It means something to each service.
const NAME: &str = "<!channel> @everyone *[a](b)* & ü";

async fn channel(plane: &Plane, kind: &str, fields: Value) -> Value {
    plane.ok("POST /channels", merged(json!({"name": kind, "kind": kind}), &fields)).await
}

#[tokio::test]
async fn each_kind_of_channel_is_told_of_a_failure_and_a_name_stays_text() {
    let (plane, _) = Plane::with_hosts().await;
    let (smtp, receiver) = (Smtp::of(&plane).await.started().await, Receiver::of(&plane).await);
    let at = |path: &str| json!({"url": format!("{}/{path}/canary", receiver.url)});
    channel(&plane, "email", json!({"recipients": "ops@example.test, dev@example.test"})).await;
    channel(&plane, "slack", at("slack")).await;
    channel(&plane, "discord", at("discord")).await;
    channel(&plane, "telegram", json!({"url": receiver.url, "bot_token": "1:canary", "chat_id": -100})).await;
    let key = text(&channel(&plane, "webhook", at("hook")).await["signing_secret"]);
    let other = plane.other_team().await;
    let theirs = merged(json!({"name": "x", "kind": "slack"}), &at("other"));
    assert_eq!(plane.send_as(&other, "POST /channels", theirs).await.0, 201);

    plane.deploy(json!({"name": NAME})).await;
    plane.fail(json!({"name": NAME, "docker_registry_image_name": "registry.test/crash"})).await;
    let body = async |path: &str| receiver.gets(path, |it| it.path == path).await.body;
    let first_line = |value: &Value| text(value).lines().next().unwrap().to_owned();
    let slack = body("/slack/canary").await;
    assert_eq!(
        first_line(&slack["text"]),
        "[Root Team] &lt;!channel&gt; @everyone *[a](b)* &amp; ü: deployment failed"
    );
    assert_eq!(slack["mrkdwn"], false);
    let discord = body("/discord/canary").await;
    assert!(
        first_line(&discord["content"]).contains(r"\<!channel\> \@everyone \*\[a\]\(b\)\* & ü"),
        "{discord}"
    );
    assert_eq!(discord["allowed_mentions"], json!({"parse": []}));
    let telegram = body("/bot1:canary/sendMessage").await;
    assert_eq!(first_line(&telegram["text"]), format!("[Root Team] {NAME}: deployment failed"));
    assert_eq!((&telegram["chat_id"], &telegram["parse_mode"]), (&json!("-100"), &Value::Null));

    let hook = receiver.gets("the hook", |it| it.path == "/hook/canary").await;
    let [id, time, signature] =
        ["id", "timestamp", "signature"].map(|it| hook.headers[format!("webhook-{it}")].to_str().unwrap());
    let key = hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(&key["whsec_".len()..]).unwrap());
    hmac::verify(
        &key,
        format!("{id}.{time}.{}", hook.text).as_bytes(),
        &STANDARD.decode(&signature[3..]).unwrap(),
    )
    .unwrap();
    assert_eq!(
        (&hook.body["type"], &hook.body["resource_name"]),
        (&json!("deployment.failed"), &json!(NAME))
    );

    let (head, mail) = smtp.take().await;
    assert!(
        head.contains("X-RcptTo: ops@example.test, dev@example.test") && head.contains("text/plain"),
        "{head}"
    );
    assert!(
        head.contains("Subject: [Root Team] <!channel> @everyone") && !mail.contains("canary"),
        "{head}\n{mail}"
    );
    assert_eq!(receiver.posts.lock().iter().filter(|it| !it.text.contains("canary")).count(), 4);
    assert!(!plane.get("/channels").await.to_string().contains("canary"));
}

#[tokio::test]
async fn every_topic_is_told_once() {
    let (plane, hosts) = Plane::with_short_grace().await;
    let receiver = Receiver::of(&plane).await;
    let topics = "deployment_succeeded server_lost crash_loop disk_full certificate_expiring schedule_failed";
    channel(&plane, "webhook", json!({"url": receiver.url, "topics": Vec::from_iter(topics.split(' '))}))
        .await;
    let told =
        async |kind: &str| text(&receiver.gets(kind, |it| it.body["type"] == kind).await.body["message"]);

    let (mut params, key) =
        (rcgen::CertificateParams::new(["web.test".into()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    params.not_after = time::OffsetDateTime::now_utc() + time::Duration::days(3);
    let certificate =
        json!({"certificate": params.self_signed(&key).unwrap().pem(), "private_key": key.serialize_pem()});
    plane.ok("POST /certificates", certificate).await;
    let app = plane.deploy(json!({"domains": "https://web.test"})).await.application_uuid;
    told("deployment.running").await;
    assert!(told("certificate.expiring").await.starts_with("The certificate of web.test expires at 20"));

    let tasks = format!("POST /applications/{app}/scheduled-tasks");
    let task = plane.ok(&tasks, json!({"name": "nightly", "command": "exit 4", "frequency": "yearly"})).await;
    plane.ok(&format!("{tasks}/{}/execute", text(&task["uuid"])), "").await;
    assert!(told("schedule.failed").await.contains("nightly"));
    plane.hosts.edit(&hosts[1], |host| host.is_disk_full = true);
    assert_eq!(told("disk.full").await, "The disk of two is 99% full");
    plane.hosts.edit(&hosts[1], |host| host.is_disk_full = false);
    told("disk.freed").await;
    plane.power(&hosts[2], false).await;
    assert_eq!(told("server.lost").await, "three is lost");
    plane.power(&hosts[2], true).await;
    told("server.returned").await;
    eventually("it has healed", async || plane.get("/deployments").await == json!([])).await;
    plane.hosts.edit(&hosts[0], |host| host.containers.values_mut().for_each(|it| it.backing_off = true));
    assert!(told("replica.crash_loop").await.contains("on one keeps exiting"));

    for kind in ["certificate.expiring", "disk.full", "server.lost", "schedule.failed"] {
        assert_eq!(receiver.posts.lock().iter().filter(|it| it.body["type"] == kind).count(), 1, "{kind}");
    }
}

#[tokio::test]
async fn what_one_leader_could_not_send_the_next_does_in_order() {
    let mut leader = Plane::on(Some(Postgres::new())).await;
    leader.add_host("one", "eu").await;
    let (smtp, receiver) = (Smtp::of(&leader).await, Receiver::of(&leader).await);
    receiver.status.store(503, Ordering::Relaxed);
    let hook = channel(&leader, "webhook", json!({"url": receiver.url})).await;
    leader.fail(json!({"docker_registry_image_name": "registry.test/missing"})).await;
    let standby = leader.second_node().await;
    standby.ok(&format!("POST /channels/{}/test", text(&hook["uuid"])), "").await;
    standby.ok("POST /team/invitations", json!({"email": "new@example.test", "role": "viewer"})).await;
    let stuck = standby.finds("/channels", |it| it["last_error"].is_string()).await;
    assert_eq!(
        (&stuck["waiting"], &stuck["last_error"]),
        (&json!(2), &json!("it answered 503 Service Unavailable"))
    );

    leader.stop().await;
    receiver.status.store(200, Ordering::Relaxed);
    assert_eq!(smtp.started().await.secret_for("new@example.test").await.len(), 40);
    assert_eq!(standby.finds("/channels", |it| it["waiting"] == 0).await["last_error"], Value::Null);
    let posts = receiver.posts.lock();
    let mut seen =
        Vec::from_iter(posts.iter().map(|it| (text(&it.body["type"]), &it.headers["webhook-id"], it.status)));
    seen.dedup();
    let (failed, first, last) = ("deployment.failed".to_owned(), seen[0].1, seen[2].1);
    assert_eq!(
        seen,
        [(failed.clone(), first, 503), (failed, first, 200), ("channel.test".into(), last, 200)]
    );
}

#[tokio::test]
async fn a_letter_that_is_refused_holds_up_no_other_and_a_bad_channel_names_its_field() {
    let plane = Plane::new().await;
    let receiver = Receiver::of(&plane).await;
    receiver.status.store(400, Ordering::Relaxed);
    let made = channel(&plane, "slack", json!({"url": receiver.url})).await;
    plane.ok(&format!("POST /channels/{}/test", text(&made["uuid"])), "").await;
    plane
        .finds("/channels", |it| it["waiting"] == 0 && it["last_error"] == "it answered 400 Bad Request")
        .await;
    for (kind, field, value) in [
        ("slack", "url", json!("file:///canary")),
        ("slack", "chat_id", json!("1")),
        ("telegram", "bot_token", json!("1:canary/../x")),
        ("email", "recipients", json!("a@b.test\r\nBcc: c@d.test")),
        ("webhook", "topics", json!(["weather"])),
    ] {
        let (status, answer) =
            plane.send("POST /channels", json!({"name": "x", "kind": kind, field: value})).await;
        assert!(
            status == 422 && answer["errors"][field].is_array() && !answer.to_string().contains("canary"),
            "{answer}"
        );
    }
}
