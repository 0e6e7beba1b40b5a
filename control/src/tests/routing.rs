//! Domains, certificates and connections, as hosts are given them.

use serde_json::json;

use super::{
    harness::{Plane, eventually, text},
    shortcuts::self_signed,
};

#[tokio::test]
async fn no_application_changes_the_proxys_configuration() {
    let (plane, hosts) = Plane::with_hosts().await;
    plane.deploy(json!({})).await;
    plane.hosts.lock().received.clear();
    plane.ok("POST /certificates", self_signed("*.shop.test")).await;
    let fields = json!({
        "name": "api", "domains": "web.test/api/v1,https://a.shop.test,https://www.a.shop.test", "redirect": "non-www",
        "redirects": {"old.test": "https://a.shop.test"},
    });
    plane.deploy(fields).await;
    let world = plane.hosts.lock();
    assert!(world.asked("ingress.apply").is_empty());
    for host in hosts.map(|host| &world.hosts[&host]) {
        let expected = [
            "a.shop.test/@proxy,https,0,api.default",
            "old.test/@redirect,https,a.shop.test",
            "web.test/@proxy,any,0,web.default",
            "web.test/_api/_v1/@proxy,any,2,api.default",
            "www.a.shop.test/@redirect,https,a.shop.test",
        ];
        assert_eq!(host.routes(), expected);
        let certificates = host.files.keys().filter(|name| name.starts_with("certificates/"));
        assert_eq!(Vec::from_iter(certificates), ["certificates/a.shop.test.pem"]);
    }
}

#[tokio::test]
async fn a_domain_and_a_certificate_are_one_teams_and_a_failed_order_says_why() {
    let (plane, hosts) = Plane::with_hosts().await;
    let other = plane.other_team().await;
    assert_eq!(plane.send_as(&other, "POST /certificates", self_signed("web.test")).await.0, 201);
    let deployed = plane.deploy(json!({"domains": "https://web.test/app"})).await;
    assert!(deployed.logs.contains("web.test has no certificate yet"), "{}", deployed.logs);
    assert!(text(&plane.get("/certificates").await["orders"][0]["error"]).contains("ACME directory"));
    assert_eq!(plane.hosts.lock().hosts[&hosts[0]].files.len(), 1);
    for claim in [json!({"domains": "web.test/other"}), json!({"redirects": {"WEB.test.": "mine.test"}})] {
        let body =
            super::harness::merged(json!({"docker_registry_image_name": "x", "ports_exposes": 80}), &claim);
        assert_eq!(plane.send_as(&other, "POST /applications/dockerimage", body).await.0, 409);
    }

    let mut mismatched = self_signed("web.test");
    mismatched["private_key"] = self_signed("web.test")["private_key"].take();
    assert!(plane.send("POST /certificates", mismatched).await.1["errors"]["private_key"].is_array());
    plane.ok("POST /certificates", self_signed("web.test")).await;
    eventually("nothing is on order", async || plane.get("/certificates").await["orders"] == json!([])).await;
}

#[tokio::test]
async fn a_connection_is_a_rule_for_each_replica_until_it_is_deleted() {
    let (plane, hosts) = Plane::with_hosts().await;
    let project = plane.ok("POST /projects", json!({"name": "data"})).await;
    let web = plane.deploy(json!({})).await.application_uuid;
    let db = plane
        .deploy(json!({"name": "db", "domains": "", "project_uuid": project["uuid"]}))
        .await
        .application_uuid;
    let rules = || {
        let world = plane.hosts.lock();
        let own =
            world.hosts[&hosts[0]].rules.values().filter(|rule| rule.id.as_str().contains("connection"));
        Vec::from_iter(own.map(|rule| json!([rule.namespace, rule.dst, rule.port])))
    };
    let made = plane
        .ok(&format!("POST /applications/{web}/connections"), json!({"target_uuid": db, "port": 5432}))
        .await;
    assert_eq!(made["address"], "db.data-production.coolify.internal");
    eventually("the rules are there", async || {
        rules() == vec![json!(["data-production", "service:db", 5432]); 3]
    })
    .await;
    plane.ok(&format!("DELETE /applications/{web}/connections/{}", text(&made["uuid"])), "").await;
    eventually("they are gone", async || rules().is_empty()).await;
}

#[tokio::test]
async fn a_certificate_that_is_not_valid_yet_does_not_replace_one_that_is() {
    let plane = Plane::new().await;
    let (key, mut later) =
        (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::new(["a.test".into()]).unwrap());
    later.not_before = rcgen::date_time_ymd(3000, 1, 1);
    let upload =
        json!({"certificate": later.self_signed(&key).unwrap().pem(), "private_key": key.serialize_pem()});
    assert_eq!(
        plane.send("POST /certificates", upload).await.1["errors"]["certificate"],
        json!(["it is not valid yet"])
    );
}
