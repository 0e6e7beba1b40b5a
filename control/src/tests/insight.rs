//! The routes that explain what is going on.

use coolmesh_schema::primitives::Command;
use serde_json::{Value, json};

use super::{
    harness::{Plane, column, eventually, text},
    hosts::Fault,
};

async fn cluster(plane: &Plane) -> String {
    format!("/clusters/{}", text(&plane.get("/clusters").await[0]["uuid"]))
}

#[tokio::test]
async fn a_parted_server_is_on_a_side_of_its_own_and_each_side_explains_its_answer() {
    let (plane, [one, _, three]) = Plane::with_hosts().await;
    plane.deploy(json!({})).await;
    plane.hosts.edit(&three, |host| host.is_alive = false);
    let cluster = cluster(&plane).await;
    let sides = async || {
        let servers = plane.get(&format!("{cluster}/topology")).await["servers"].take();
        let side = |host: &str| servers.as_array()?.iter().find(|it| it["uuid"] == host)?["side"].as_u64();
        [side(one.as_str()), side(three.as_str())]
    };
    eventually("both sides are known", async || sides().await == [Some(0), Some(1)]).await;

    let lookup = plane.get(&format!("{cluster}/dns?name=web")).await;
    let told = |answer: &Value| {
        let down =
            answer["candidates"].as_array().unwrap().iter().filter(|it| text(&it["reason"]).contains("down"));
        (answer["servers"].clone(), down.count())
    };
    let answers = Vec::from_iter(lookup["answers"].as_array().unwrap().iter().map(told));
    assert_eq!(answers, [(json!(["one", "two"]), 1), (json!(["three"]), 2)]);

    plane.power(&three, false).await;
    let last = &plane.get(&format!("{cluster}/dns?name=web")).await["answers"][1];
    assert_eq!((&last["servers"], &last["status"]), (&json!(["three"]), &json!("UNKNOWN")));
}

#[tokio::test]
async fn a_region_has_its_links_whichever_of_its_servers_fails_to_tell() {
    let (plane, [one, two, _]) = Plane::with_hosts().await;
    let path = format!("{}/links", cluster(&plane).await);
    for silent in [one, two] {
        plane.hosts.script(move |host, command| {
            (*host == silent && matches!(command, Command::MeshMembers(_))).then_some(Fault::LoseAnswer)
        });
        eventually("eu has a link to each region", async || {
            let links = plane.get(&path).await;
            (column(&links, "from"), column(&links, "to"))
                == (["eu", "eu", "us"].map(String::from).into(), ["eu", "us", "eu"].map(String::from).into())
        })
        .await;
    }
}

#[tokio::test]
async fn reach_goes_by_the_rules_that_both_servers_hold() {
    let (plane, [one, two, _]) = Plane::with_hosts().await;
    let project = text(&plane.get("/projects").await[0]["uuid"]);
    let home = plane.ok(&format!("POST /projects/{project}/environments"), json!({"name": "other"})).await;
    let web = plane.deploy(json!({"replicas": 1, "server_uuid": one})).await.application_uuid;
    let api = json!({"name": "api", "domains": "", "replicas": 1, "server_uuid": two, "environment_uuid": home["uuid"]});
    let api = plane.deploy(api).await.application_uuid;
    let reach = async |from, to| plane.get(&format!("/applications/{from}/reach?target_uuid={to}")).await;
    assert_eq!(reach(&web, &api).await["rules"], json!([]));
    assert_eq!(column(&reach(&web, &web).await["rules"], "id"), ["coolmesh:namespace:default"]);

    plane.hosts.script(move |host, command| {
        (*host == two && matches!(command, Command::FirewallAllow(_)))
            .then_some(Fault::Refuse(coolmesh_schema::failure::FailureKind::Failed))
    });
    plane.ok(&format!("POST /applications/{web}/connections"), json!({"target_uuid": api})).await;
    eventually("one server has the rule", async || {
        reach(&web, &api).await["rules"][0]["missing_on"] == json!(["two"])
    })
    .await;
    assert_eq!(reach(&web, &api).await["is_allowed"], false);
    plane.hosts.script(|_, _| None);
    eventually("both have it", async || reach(&web, &api).await["is_allowed"] == true).await;
    assert_eq!(reach(&web, &api).await["rules"][0]["ports"], json!([80]));
    assert_eq!(reach(&api, &web).await["is_allowed"], false);
}

#[tokio::test]
async fn a_report_has_each_step_and_says_which_secrets_changed_but_not_to_what() {
    let (plane, _) = Plane::with_hosts().await;
    let report = async |fields| {
        plane.get(&format!("/deployments/{}/report", plane.deploy(fields).await.deployment_uuid)).await
    };
    let first = report(json!({})).await;
    let states = ["pending", "pulling", "creating", "starting", "health_waiting", "cutover", "cleanup"];
    assert_eq!(
        (column(&first["steps"], "state"), &first["previous_release"]),
        (states.map(String::from).into(), &Value::Null)
    );
    let second = report(json!({"replicas": 2, "env": {"PASSWORD": "canary two", "NEW": "canary"}})).await;
    let changes = json!({"replicas": {"from": 3, "to": 2}, "env.PASSWORD": "changed", "env.NEW": "added"});
    assert_eq!((&second["changes"], &second["previous_release"]), (&changes, &json!(1)));
}

#[tokio::test]
async fn usage_adds_up_the_replicas_of_each_server_and_names_one_that_is_away() {
    let (plane, [one, ..]) = Plane::with_hosts().await;
    let app = plane.deploy(json!({"replicas": 2, "server_uuid": one})).await.application_uuid;
    let usage = async || plane.get(&format!("/applications/{app}/usage")).await[0].take();
    assert_eq!(
        usage().await["samples"],
        json!([{"at": 15, "cpu_millis": 200, "memory_bytes": 2000, "disk_bytes": 0}])
    );
    assert_eq!(
        column(&plane.get(&format!("/servers/{one}/containers")).await, "application_name"),
        ["web"; 2]
    );
    plane.power(&one, false).await;
    assert!(text(&usage().await["error"]).contains("does not answer"));
}
