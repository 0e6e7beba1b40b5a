//! What the CLI and the agent say about a cluster agrees with what runs on it.

use anyhow::{Result, ensure};
use coolmesh_lab::{Options, Run};
use serde_json::Value;

use crate::{
    scene::{HOSTS, eventually, in_lab},
    user::column,
};

#[test]
fn the_commands_describe_the_cluster_and_delete_an_app() -> Result<()> {
    in_lab(&Options { regions: vec!["eu".parse()?, "us".parse()?], ..Options::default() }, |scene| {
        let replicas = scene.deploy("hello")?;
        let mut names: Vec<_> = replicas.iter().map(|replica| &*replica.name).collect();
        names.sort_unstable();

        let servers = scene.json(&["servers"])?;
        assert_eq!(column(&servers, "name"), HOSTS);
        assert_eq!(column(&servers, "region"), ["eu", "eu", "us"]);
        assert_eq!(column(&servers, "mesh_state"), ["alive"; 3]);
        for host in &scene.manifest.hosts {
            assert!(column(&servers, "uuid").contains(&host.id()?.as_str()));
        }

        assert_eq!(column(&scene.json(&["apps"])?, "name"), ["web"]);
        let app = scene.json(&["apps", "show", "web"])?;
        assert_eq!(app["status"], "running:healthy");
        assert_eq!(column(&app["replica_status"], "container"), names);
        assert_eq!(column(&app["replica_status"], "server_name"), HOSTS);

        let status = scene.json(&["status"])?;
        assert_eq!(column(&status["servers"], "name"), HOSTS);
        assert_eq!(column(&status["applications"], "status"), ["running:healthy"]);

        for replica in &replicas {
            let say = format!("echo said on {} >/proc/1/fd/1", replica.host);
            scene.exec(replica, &["sh", "-c", &say])?.checked()?;
        }
        eventually("the lines to be in the logs", || {
            let (logs, text) = (scene.json(&["logs", "web"])?, scene.coolmesh(&["logs", "web"])?.run()?);
            ensure!(column(&logs["replicas"], "container") == names, "{logs:#}");
            ensure!(HOSTS.iter().all(|host| text.contains(&format!("said on {host}"))), "{text}");
            Ok(())
        })?;

        // A host answers for the whole mesh by itself.
        let members: Value = serde_json::from_str(&scene.run("host2", &["coold", "members", "--json"])?)?;
        assert_eq!(column(&members, "id"), column(&servers, "uuid"));
        let rows =
            scene.run("host2", &["coold", "sql", "SELECT address FROM endpoints WHERE service = 'web'"])?;
        for replica in &replicas {
            assert!(rows.contains(&replica.address()?.to_string()), "{rows}");
        }

        scene.json(&["apps", "delete", "web"])?;
        eventually("the app to be gone", || {
            ensure!(scene.containers()?.is_empty(), "it has containers");
            ensure!(HOSTS.iter().all(|host| scene.visit(host).is_err()), "its domain answers");
            ensure!(column(&scene.json(&["apps"])?, "name").is_empty(), "it is listed");
            Ok(())
        })
    })
}
