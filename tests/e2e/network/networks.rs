use anyhow::Result;
use coolmesh_schema::failure::FailureKind::{Conflict, Invalid, NotFound};
use serde_json::json;

use super::Site;
use crate::user::column;

pub fn are_listed_while_created_or_used(site: &Site) -> Result<()> {
    let host = &site.hosts[0];
    let command = |verb: &str, name: &str| json!({"type": format!("networks.{verb}"), "name": name});
    let list = || host.ok(json!({"type": "networks.list"}));
    let in_use = ["coolify-default-mesh", "coolify-other-mesh", "coolify-shop-mesh"];
    assert_eq!(column(&list()?, "name"), in_use);

    let made = host.ok(command("create", "coolify-spare-mesh"))?;
    assert_eq!(host.ok(command("create", "coolify-spare-mesh"))?, made);
    assert_eq!(list()?[3], made);
    let subnet = format!("{}/24", site.near.gateway).replace(".1/", ".0/");
    assert_eq!(
        host.ok(command("create", "coolify-shop-mesh"))?,
        json!({"name": "coolify-shop-mesh", "namespace": "shop", "subnet": subnet, "containers": ["friend", "near"]})
    );

    for bad in ["host", "coolify-Shop-mesh", "coolify--mesh"] {
        host.finds_bad(command("create", bad), "name")?;
    }
    host.rejects(command("delete", "coolify-shop-mesh"), Conflict, "in use by friend")?;
    host.rejects(command("delete", "coolify-default-mesh"), Invalid, "default network")?;
    host.ok(command("delete", "coolify-spare-mesh"))?;
    host.rejects(command("delete", "coolify-spare-mesh"), NotFound, "not found")?;
    assert_eq!(column(&list()?, "name"), in_use);
    Ok(())
}
