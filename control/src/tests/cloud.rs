//! Cloud servers, against the lab's stand-in for both providers.

use coolmesh_lab::Mishap;
use coolmesh_schema::{enrolment::JoinToken, names::HostId, pki};
use serde_json::json;

use super::{
    harness::{Plane, column, eventually, text},
    postgres::Postgres,
    shortcuts::{connect, order, reaches},
};

const PROVIDERS: [&str; 2] = ["hetzner", "digitalocean"];

/// As the last machine's user data would.
async fn join(plane: &Plane, uuid: &str) -> HostId {
    reaches(plane, uuid, "joining").await;
    let script = plane.cloud.world().machines.last().unwrap().user_data.clone();
    let token: JoinToken = script.split_whitespace().find_map(|word| word.parse().ok()).unwrap();
    let host = plane.join(&token, &pki::generate_host_key().unwrap(), 8787).await.unwrap().host_id;
    plane.power(&host, true).await;
    reaches(plane, uuid, "ready").await;
    host
}

async fn destroy(plane: &Plane, uuid: &str) {
    plane.ok(&format!("DELETE /cloud/servers/{uuid}"), "").await;
    eventually("it is forgotten", async || plane.get("/cloud/servers").await == json!([])).await;
    assert!(plane.cloud.world().machines.iter().all(|it| it.is_deleted));
    assert!(column(&plane.get("/servers").await, "uuid").iter().all(|it| !uuid.starts_with(it)));
}

#[tokio::test]
async fn a_token_is_tried_and_never_shown_and_lists_are_read_to_their_last_page() {
    let plane = Plane::new().await;
    for provider in PROVIDERS {
        let refused = plane
            .send("POST /cloud/accounts", json!({"name": "x", "provider": provider, "token": "wrong"}))
            .await;
        assert_eq!(
            (refused.0, &*text(&refused.1["message"])),
            (400, "That did not work: the provider refused: unable to authenticate.")
        );
        let path = format!("/cloud/accounts/{}", connect(&plane, provider).await);
        assert_eq!(
            column(&plane.get(&format!("{path}/locations")).await, "name"),
            ["north", "east", "south"]
        );
        let sizes = plane.get(&format!("{path}/sizes")).await;
        assert_eq!(column(&sizes, "name"), ["small", "large"]);
        assert_eq!((&sizes[0]["memory_mib"], &sizes[0]["monthly_price"]), (&json!(4096), &json!(4.5)));
    }
    assert!(
        !format!("{} {}", plane.get("/cloud/accounts").await, plane.get("/audit").await).contains("canary")
    );
}

#[tokio::test]
async fn a_server_is_destroyed_only_once_its_replicas_have_moved() {
    for provider in PROVIDERS {
        let plane = Plane::new().await;
        let (account, uuid) = order(&plane, provider, "rented", "small").await;
        let host = join(&plane, &uuid).await;
        assert_eq!(reaches(&plane, &uuid, "ready").await["address"], "203.0.113.1");
        let again = json!({"account_uuid": account, "name": "rented", "location": "north", "size": "small"});
        assert_eq!(plane.send("POST /cloud/servers", again).await.0, 409);
        for careless in [format!("DELETE /servers/{host}"), format!("DELETE /cloud/accounts/{account}")] {
            assert_eq!(plane.send(&careless, "").await.0, 400, "{careless}");
        }
        plane.deploy(json!({"replicas": 1})).await;

        plane.ok(&format!("DELETE /cloud/servers/{uuid}"), "").await;
        plane
            .finds("/cloud/servers", |it| {
                it["problem"].as_str().is_some_and(|why| why.contains("runs replicas of web"))
            })
            .await;
        plane.ok(&format!("POST /servers/{host}/uncordon"), "").await;
        plane.finds("/cloud/servers", |it| it["is_doomed"] == false && it["phase"] == "ready").await;
        assert!(!plane.cloud.world().machines[0].is_deleted);

        let other = plane.add_host("other", "north").await;
        destroy(&plane, &uuid).await;
        assert_eq!(plane.get("/applications").await[0]["replica_status"][0]["server_uuid"], json!(other));
    }
}

#[tokio::test]
async fn a_server_that_holds_data_is_destroyed_only_by_force() {
    let plane = Plane::new().await;
    let uuid = order(&plane, "hetzner", "rented", "small").await.1;
    join(&plane, &uuid).await;
    let app = plane.deploy(json!({"replicas": 1, "volumes": "data:/data"})).await.application_uuid;
    let refusal = async || text(&plane.send(&format!("DELETE /cloud/servers/{uuid}"), "").await.1["message"]);
    assert!(refusal().await.contains("holds data: data of web"));
    plane.ok(&format!("DELETE /applications/{app}?delete_volumes=false"), "").await;
    assert!(refusal().await.contains("holds data: data of a deleted application"));
    destroy(&plane, &format!("{uuid}?force=true")).await;
}

#[tokio::test]
async fn an_order_is_repeated_after_a_rate_limit_and_never_after_a_lost_answer() {
    for provider in PROVIDERS {
        let plane = Plane::new().await;
        plane.cloud.world().mishaps.extend([Mishap::RateLimit, Mishap::AnswerLost]);
        plane.cloud.world().is_lagging = true;
        let uuid = order(&plane, provider, "rented", "small").await.1;
        plane
            .finds("/cloud/servers", |it| {
                it["problem"].as_str().is_some_and(|why| why.contains("looked for"))
            })
            .await;
        plane.cloud.world().is_lagging = false;
        join(&plane, &uuid).await;
        let world = plane.cloud.world();
        assert_eq!((world.orders, world.machines.len()), (2, 1));
    }
}

#[tokio::test]
async fn a_new_leader_takes_over_the_machine_that_the_last_one_ordered() {
    let mut first = Plane::on(Some(Postgres::new())).await;
    first.cloud.world().mishaps.push_back(Mishap::Silence);
    let uuid = order(&first, "digitalocean", "rented", "small").await.1;
    eventually("the order arrives", async || first.cloud.world().orders == 1).await;
    first.stop().await;
    // A node with another stand-in finds nothing, and must not order either.
    let mut second = first.second_node().await;
    second
        .finds("/cloud/servers", |it| it["problem"].as_str().is_some_and(|why| why.contains("looked for")))
        .await;
    assert_eq!(second.cloud.world().orders, 0);
    second.options.endpoints = first.options.endpoints.clone();
    second.restart().await;
    assert_eq!(reaches(&second, &uuid, "joining").await["provider_id"], 1);
    assert_eq!(first.cloud.world().orders, 1);
}

#[tokio::test]
async fn each_failure_says_why_and_leaves_nothing_once_it_is_destroyed() {
    let plane = Plane::new().await;
    for provider in PROVIDERS {
        for (mishap, size, last_phase, cause) in [
            (None, "retired", "", "not available there"),
            (Some(Mishap::ActionFails), "small", "", "could not make it"),
            (Some(Mishap::OrderLost), "small", "ordering", "never answered"),
            (Some(Mishap::AnswerLost), "small", "ordering", "never answered"),
            (None, "small", "joining", "did not join"),
        ] {
            plane.cloud.world().mishaps.extend(mishap);
            plane.cloud.world().is_lagging = true;
            let orders = plane.cloud.world().orders;
            let uuid = order(&plane, provider, "rented", size).await.1;
            if !last_phase.is_empty() {
                reaches(&plane, &uuid, last_phase).await;
                eventually("time has run out", async || {
                    plane.sql("UPDATE cloud_machines SET phase_at = 0").await;
                    plane.get("/cloud/servers").await[0]["phase"] == "failed"
                })
                .await;
            }
            let problem = text(&reaches(&plane, &uuid, "failed").await["problem"]);
            assert!(problem.contains(cause), "{problem}");
            plane.cloud.world().is_lagging = false;
            destroy(&plane, &uuid).await;
            assert_eq!(plane.cloud.world().orders, orders + 1);
        }
    }
}

#[tokio::test]
async fn a_token_of_another_project_is_refused_even_while_an_order_has_no_answer() {
    let plane = Plane::new().await;
    plane.cloud.world().mishaps.push_back(Mishap::Silence);
    order(&plane, "hetzner", "rented", "small").await;
    eventually("the order arrives", async || plane.cloud.world().orders == 1).await;
    let account = json!({"name": "hetzner", "provider": "hetzner", "token": coolmesh_lab::OTHER_CLOUD_TOKEN});
    let (status, answer) = plane.send("POST /cloud/accounts", account).await;
    assert!(status == 422 && answer.to_string().contains("does not reach"), "{answer}");
    connect(&plane, "hetzner").await;
}
