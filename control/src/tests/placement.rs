//! Where replicas go, by what the facts and the other applications say.

use serde_json::{Value, json};

use super::harness::{Plane, merged};

async fn dry_run(plane: &Plane, fields: Value) -> Value {
    let body = json!({"name": "new", "docker_registry_image_name": "web", "dry_run": true});
    plane.ok("POST /applications/apply", merged(body, &fields)).await["plan"].take()
}

#[tokio::test]
async fn a_dry_run_gives_the_plan_and_saves_nothing() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.ok(&format!("PATCH /servers/{}", hosts[1]), json!({"labels": {"disk": "ssd"}})).await;
    for (fields, expected) in [
        (json!({"replicas": 3}), [1, 1, 1]),
        (json!({"replicas_by_region": {"eu": 2, "us": 3}}), [1, 1, 3]),
        (json!({"replicas": 2, "server_labels": {"disk": "ssd"}}), [0, 2, 0]),
    ] {
        let plan = dry_run(&plane, fields).await;
        assert_eq!(
            [0, 1, 2].map(|index| plan["servers"][index]["replicas"].clone()),
            expected.map(Value::from),
            "{plan}"
        );
        assert_eq!(plan["problem"], Value::Null);
    }
    assert_eq!(plane.get("/applications").await, json!([]));
    assert!(plane.hosts.lock().asked("images.pull").is_empty());
}

#[tokio::test]
async fn when_nothing_fits_each_server_has_its_reason() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({"name": "big", "domains": "", "replicas": 1, "limits_memory": "3g", "server_uuid": hosts[0]})).await;
    plane.deploy(json!({"name": "dns", "domains": "", "replicas": 1, "ports_mappings": "53:53", "server_uuid": hosts[1]})).await;
    plane.power(&hosts[2], false).await;
    let cause =
        plane.fail(json!({"replicas": 1, "limits_memory": "2g", "ports_mappings": "0.0.0.0:53:80"})).await;
    let expected = [
        "there is room for 0 of 1 replica",
        "one: it has 1024 MiB of memory free, and a replica needs 2048 MiB",
        "two: another application publishes its port 53",
        "three: it is not connected",
    ];
    assert!(expected.iter().all(|part| cause.contains(part)), "{cause}");
    let plan = dry_run(&plane, json!({"architecture": "arm64"})).await;
    assert_eq!(plan["servers"][0]["obstacle"], "it is amd64, not arm64");

    let world = plane.hosts.lock();
    let published = world.running().flat_map(|it| &it.ports).map(|port| json!(port)["host_ip"].clone());
    assert_eq!(Vec::from_iter(published), ["127.0.0.1"], "a port is private unless an address is given");
}
