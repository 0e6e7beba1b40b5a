//! Scheduled commands.

use serde_json::{Value, json};

use super::harness::{Plane, eventually, text};

async fn statuses(plane: &Plane, task: &str) -> Vec<String> {
    plane
        .get(&format!("{task}/executions"))
        .await
        .as_array()
        .unwrap()
        .iter()
        .map(|run| text(&run["status"]))
        .collect()
}

#[tokio::test]
async fn a_schedule_runs_by_the_clock_and_keeps_each_runs_end() {
    let (plane, _) = Plane::with_hosts().await;
    let tasks = format!("/applications/{}/scheduled-tasks", plane.deploy(json!({})).await.application_uuid);
    let add = async |frequency, zone| {
        plane
            .send(
                &format!("POST {tasks}"),
                json!({"name": "n", "command": "exit 4", "frequency": frequency, "timezone": zone}),
            )
            .await
    };
    for (frequency, zone, field) in [
        ("61 * * * *", "UTC", "frequency"),
        ("0 0 30 2 *", "UTC", "frequency"),
        ("daily", "Mars/Base", "timezone"),
    ] {
        assert!(add(frequency, zone).await.1["errors"][field].is_array(), "{frequency} {zone}");
    }
    assert!(text(&add("0 0 1 1 *", "Asia/Tokyo").await.1["next_run_at"]).ends_with("-12-31T15:00:00Z"));

    let task = format!("{tasks}/{}", text(&add("* * * * * *", "UTC").await.1["uuid"]));
    eventually("it has run twice", async || {
        statuses(&plane, &task).await.iter().filter(|it| *it == "failed").count() >= 2
    })
    .await;
    assert_eq!(
        plane.ok(&format!("PATCH {task}"), json!({"enabled": false})).await["next_run_at"],
        Value::Null
    );
    let runs = plane.get(&format!("{task}/executions")).await;
    let first = runs.as_array().unwrap().last().unwrap();
    assert_eq!(
        (&first["exit_code"], &first["message"]),
        (&json!(4), &json!("booting with <hidden>\nlast words"))
    );
    eventually("their containers are gone", async || plane.hosts.owners().len() == 3).await;
}

#[tokio::test]
async fn a_run_is_not_overlapped_and_a_restart_does_not_begin_it_again() {
    let (mut plane, hosts) = Plane::with_hosts().await;
    let tasks = format!("/applications/{}/scheduled-tasks", plane.deploy(json!({})).await.application_uuid);
    let made = plane
        .ok(&format!("POST {tasks}"), json!({"name": "n", "command": "long", "frequency": "yearly"}))
        .await;
    let task = format!("{tasks}/{}", text(&made["uuid"]));
    plane.hosts.lock().received.clear();
    plane.ok(&format!("POST {task}/execute"), "").await;
    eventually("it runs", async || plane.hosts.lock().running().count() == 4).await;
    plane.restart().await;
    plane.ok(&format!("POST {task}/execute"), "").await;
    assert_eq!(statuses(&plane, &task).await, ["skipped", "running"]);

    for host in &hosts {
        plane.hosts.edit(host, |host| {
            for job in host.containers.values_mut().filter(|it| it.name.as_str().ends_with("-run")) {
                (job.state, job.exit_code) = (coolmesh_schema::facts::ContainerState::Exited, Some(0));
            }
        });
    }
    eventually("it has ended", async || statuses(&plane, &task).await == ["skipped", "success"]).await;
    assert_eq!(
        plane.hosts.lock().received.iter().filter(|(_, it)| it.verb() == "containers.start").count(),
        1
    );
}
