//! Connections between resources, which Laravel makes of firewall rules on both ends' hosts.

use anyhow::Result;
use serde_json::json;

use super::{containers::App, rig::Rig};
use crate::scene::eventually;

const ID: &str = "v5-resource-connection:7:1:2:tcp:80";

pub fn a_connection_opens_and_closes_by_name(rig: &Rig, source: &App, target: &App) -> Result<()> {
    let servers = [source.server, target.server];
    let rule = |port: u16| json!({"id": ID, "namespace": "default", "src": source.name, "dst": target.name, "proto": "tcp", "port": port});
    let allow = |port| {
        let mut command = rule(port);
        command["type"] = "firewall.allow".into();
        command
    };
    for server in servers {
        server.output(allow(81))?;
        assert_eq!(server.call(allow(80))?["id"], ID);
        assert_eq!(server.call(json!({"type": "firewall.list", "namespace": ""}))?, json!([rule(80)]));
        assert_eq!(server.call(json!({"type": "firewall.list", "namespace": "other"}))?, json!([]));
    }
    eventually("the connection to open", || source.fetch(&target.domain_name()))?;
    eventually("the short name to work", || source.fetch(&target.name))?;
    assert!(target.fetch(&source.domain_name()).is_err(), "the rule works backwards");

    rig.shell(target.server.node, "nft delete table inet coold")?;
    target.server.output(json!({"type": "firewall.reconcile"}))?;
    rig.shell(target.server.node, "nft list table inet coold")?;
    eventually("the connection to stay open", || source.fetch(&target.domain_name()))?;

    let revoke = json!({"type": "firewall.revoke", "id": ID});
    for server in servers {
        server.output(revoke.clone())?;
        assert_eq!(server.fails(revoke.clone(), "not found")?, format!("firewall rule not found: {ID}"));
        assert_eq!(server.call(json!({"type": "firewall.list"}))?, json!([]));
    }
    assert!(source.fetch(&target.domain_name()).is_err(), "the rule outlives its revocation");
    source.server.finds_bad(allow(0), "port")
}
