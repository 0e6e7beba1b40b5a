use RecordType::{A, PTR, SRV};
use coolmesh_schema::network::OPEN_INGRESS_LABEL;
use serde_json::{Value, json};

use super::*;

const MISSING: &str = "NXDomain | coolify.internal.";
const STRANGER: [u8; 4] = [10, 210, 1, 7];
const INGRESS: [u8; 4] = [10, 210, 1, 2];

/// `web-2` serves `web` on port 80 and `admin` on 9000, in `prod`. `stranger` serves `job` in `test`.
fn cluster() -> Cluster {
    let cluster = Cluster::new(&["eu"; 2]);
    let (_, web) = cluster.run_replica(2, "web");
    let admin = EndpointFact { container: web.container, ..endpoint("admin", web.address, 9000) };
    let test = "test".parse().unwrap();
    let job = EndpointFact { namespace: test, ..endpoint("job", STRANGER.into(), 80) };
    let stranger =
        ContainerFact { namespace: Some(job.namespace.clone()), ..container("stranger", STRANGER) };
    cluster.put(2, Fact::Endpoint(admin));
    cluster.put(1, Fact::Endpoint(job));
    cluster.put(1, Fact::Container(stranger));
    cluster.put(1, Fact::Container(ingress()));
    cluster
}

fn ingress() -> ContainerFact {
    ContainerFact { namespace: None, ..container("coolify-v5-caddy", INGRESS) }
}

impl Cluster {
    fn allow(&self, namespace: &str, mut rule: Value) {
        (rule["id"], rule["namespace"]) = ("r".into(), namespace.into());
        self.rules.set([serde_json::from_value(rule).unwrap()]);
    }

    fn ask_as(&self, source: [u8; 4], name: &str, record: RecordType) -> String {
        summary(&self.ask_from(source, &format!("{name}.coolify.internal."), record).unwrap())
    }

    /// Which of `prod`'s names exist for the asker. `ptr` stands for the address of `web-2`.
    fn visible_to(&self, source: [u8; 4]) -> String {
        let names = ["prod", "web.prod", "nearest.web.prod", "admin.prod", "web-2.prod"];
        let mut visible: Vec<_> =
            names.into_iter().filter(|name| self.ask_as(source, name, A) != MISSING).collect();
        for name in names {
            assert_eq!(self.ask_as(source, name, SRV) != MISSING, visible.contains(&name), "SRV of {name}");
        }
        let pointer = self.ask_from(source, "10.2.210.10.in-addr.arpa.", PTR).unwrap();
        visible.extend((!pointer.answers.is_empty()).then_some("ptr"));
        visible.join(" ")
    }
}

const ALL: &str = "prod web.prod nearest.web.prod admin.prod web-2.prod ptr";
const WEB: &str = "prod web.prod nearest.web.prod web-2.prod ptr";

#[test]
fn with_no_rule_a_container_sees_its_own_namespace_and_the_host_sees_all() {
    let cluster = cluster();
    assert_eq!(cluster.ask_as(STRANGER, "job.test", A), "10.210.1.7");
    for unknown_or_apart in [STRANGER, INGRESS, [10, 210, 1, 99]] {
        assert_eq!(cluster.visible_to(unknown_or_apart), "");
    }
    for host in [[127, 0, 0, 1], [10, 210, 1, 1], [192, 0, 2, 9]] {
        assert_eq!(cluster.visible_to(host), ALL);
    }
}

#[test]
fn a_rule_shows_its_source_what_it_may_reach_and_no_more() {
    let cluster = cluster();
    for (namespace, rule, visible) in [
        ("prod", json!({"src": "stranger", "dst": "service:web"}), WEB),
        ("prod", json!({"src": "namespace:test", "dst": "web-2", "port": 80}), WEB),
        ("prod", json!({"src": "10.210.1.4/30", "dst": "10.210.2.10", "port": 80}), WEB),
        ("test", json!({"src": "service:job", "dst": "namespace:prod", "proto": "any"}), ALL),
        ("prod", json!({"src": "stranger", "dst": "web-2", "port": 22}), "prod web-2.prod ptr"),
        ("test", json!({"src": "stranger", "dst": "service:web"}), ""),
        ("prod", json!({"src": "web-2", "dst": "stranger", "proto": "any"}), ""),
    ] {
        cluster.allow(namespace, rule.clone());
        assert_eq!([cluster.visible_to(STRANGER), cluster.visible_to(INGRESS)], [visible, ""], "{rule}");
    }
    cluster.allow("prod", json!({"src": "stranger", "dst": "service:web"}));
    assert_eq!(cluster.ask_as(STRANGER, "web-2.prod", SRV), "1 1 80 web-2.prod.coolify.internal.");
}

#[test]
fn the_ingress_sees_by_its_rules_unless_it_is_open_which_no_other_container_can_be() {
    let cluster = cluster();
    cluster.allow("prod", json!({"src": "coolify-v5-caddy", "dst": "service:web"}));
    assert_eq!(cluster.visible_to(INGRESS), WEB);

    for mut labelled in [ingress(), ContainerFact { namespace: None, ..container("stranger", STRANGER) }] {
        labelled.labels.insert(OPEN_INGRESS_LABEL.into(), "true".into());
        cluster.put(1, Fact::Container(labelled));
    }
    assert_eq!([cluster.visible_to(INGRESS), cluster.visible_to(STRANGER)], [ALL, ""]);
}
