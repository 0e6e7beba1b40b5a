//! Images and containers: Laravel's deployment, and the verbs that it does not call yet.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{WEB_IMAGE, WEB_PAGE};
use serde_json::{Value, json};

use super::{client::Server, rig::Rig, tokens::uuid};
use crate::scene::eventually;

pub struct App<'a> {
    pub server: &'a Server,
    pub name: String,
    pub id: String,
}

impl App<'_> {
    pub fn domain_name(&self) -> String {
        format!("{}.default.coolify.internal", self.name)
    }

    pub fn exec(&self, script: &str) -> Value {
        json!({"type": "containers.exec", "id": self.id, "command": ["sh", "-c", script]})
    }

    /// Fails unless this app gets the lab's page from that name.
    pub fn fetch(&self, name: &str) -> Result<()> {
        let ran = self.server.call(self.exec(&format!("timeout 1 wget -qO- http://{name}/")))?;
        ensure!(ran["exit_code"] == 0 && ran["output"] == WEB_PAGE, "{ran}");
        Ok(())
    }

    fn command(&self, verb: &str) -> Value {
        json!({"type": format!("containers.{verb}"), "id": self.id})
    }

    fn state(&self) -> Result<Value> {
        Ok(self.server.listed(&self.id)?.context("it is not listed")?["state"].take())
    }
}

/// Pull, create, start, and one immediate inspect.
pub fn deploy<'a>(rig: &Rig, server: &'a Server) -> Result<App<'a>> {
    let name = format!("coolify-v5-nginx-01{}", &uuid().replace('-', "")[..24]);
    let pulled = server.call(json!({"type": "images.pull", "reference": WEB_IMAGE}))?;
    ensure!(
        pulled["digest"].as_str().is_some_and(|it| it.starts_with("sha256:")) && pulled["output"].is_string(),
        "{pulled}"
    );

    rig.laravel.track(&server.id, &name, None);
    let created = server.call(json!({"type": "containers.create", "name": name, "image": WEB_IMAGE,
        "networks": ["coolify-default-mesh"], "network_aliases": [name],
        "dns_search": ["default.coolify.internal"], "restart_policy": "unless-stopped"}))?;
    let id = created["id"].as_str().filter(|id| !id.is_empty()).context("there is no id")?.to_owned();
    rig.laravel.track(&server.id, &name, Some(&id));
    let app = App { server, name, id };

    server.output(app.command("start"))?;
    assert_eq!(server.call(app.command("inspect"))?["State"]["Running"], true);
    rig.laravel.await_status(&server.id, &app.name, "running")?;
    Ok(app)
}

pub fn a_running_app_can_be_read(app: &App) -> Result<()> {
    let server = app.server;
    let row = server.listed(&app.id)?.context("it is not listed")?;
    assert_eq!(
        ["name", "image", "state", "networks"].map(|field| row[field].clone()),
        [json!(app.name), json!(WEB_IMAGE), json!("running"), json!(["coolify-default-mesh"])]
    );

    eventually("the app to listen", || app.fetch("127.0.0.1"))?;
    let logs = json!({"type": "containers.logs", "id": app.id, "tail": 200, "stdout": true, "stderr": true});
    eventually("the request to be logged", || {
        server.output(logs.clone())?.contains("response:200").then_some(()).context("it is not")
    })?;
    // httpd logs to standard error, which is left out by default.
    assert_eq!(server.output(app.command("logs"))?, "");

    let ran = server.call(app.exec("echo 日本/é; exit 3"))?;
    assert_eq!((&ran["exit_code"], &ran["output"]), (&json!(3), &json!("日本/é\n")));
    server.finds_bad(json!({"type": "containers.exec", "id": app.id, "command": []}), "command")?;
    server.fails(app.command("healthcheck.run"), "health check")?;

    let images = server.call(json!({"type": "images.list"}))?;
    let image = images.as_array().and_then(|all| all.iter().find(|it| it["repo_tags"] == json!([WEB_IMAGE])));
    let image = image.with_context(|| format!("the image is not in {images}"))?;
    assert!(image["id"].is_string() && image["repo_digests"].is_array(), "{image}");
    assert!(image["size"].is_u64() && image["created"].is_string(), "{image}");
    Ok(())
}

pub fn ways_out_of_a_container_are_refused(server: &Server) -> Result<()> {
    let create = |field: &str, value: Value| {
        let mut create = json!({"type": "containers.create", "name": "refused", "image": WEB_IMAGE});
        create[field] = value;
        create
    };
    for (field, value) in [
        ("privileged", json!(true)),
        ("capabilities", json!(["NET_ADMIN"])),
        ("networks", json!(["host"])),
        ("network_mode", json!("host")),
        ("network_mode", json!("container:other")),
        ("network_mode", json!("ns:/proc/1/ns/net")),
        ("volumes", json!(["/etc:/host"])),
    ] {
        let response = server.send(create(field, value))?;
        ensure!(response.exception().is_some() && response.body["kind"] == "denied", "{field}: {response:?}");
    }
    server.finds_bad(create("name", json!("two words")), "name")?;
    server.finds_bad(create("image", json!("web\n")), "image")?;
    assert_eq!(server.listed("refused")?, None);
    Ok(())
}

/// Every field that the contract gives `containers.create`, and one that it does not.
pub fn a_create_takes_every_field(server: &Server) -> Result<()> {
    let port = json!({"host_ip": "", "host_port": 8088, "container_port": 80, "protocol": ""});
    let created = server.call(json!({"type": "containers.create", "name": "whole", "image": WEB_IMAGE,
        "command": ["sleep", "600"], "env": ["A=b=c"], "networks": ["coolify-other-mesh"], "volumes": ["data:/data"],
        "ports": [port], "dns": ["198.51.100.53"], "dns_search": [], "network_aliases": [], "restart_policy": "",
        "privileged": false, "network_mode": "", "capabilities": [], "colour": "blue", "health_check": {"command": ["true"]}}))?;
    let app = App { server, name: "whole".into(), id: serde_json::from_value(created["id"].clone())? };
    assert_eq!(app.state()?, "created");
    server.output(app.command("start"))?;
    server.output(app.command("healthcheck.run"))?;
    let seen = server.output(app.exec("echo $A; ls -d /data; cat /etc/resolv.conf"))?;
    for line in ["b=c\n/data\n", "nameserver 198.51.100.53", "search other.coolify.internal"] {
        assert!(seen.contains(line), "{line:?} is not in {seen}");
    }
    server.output(json!({"type": "containers.delete", "id": app.id, "force": true})).map(drop)
}

pub fn an_app_is_restarted_stopped_and_removed(rig: &Rig, app: &App) -> Result<()> {
    let server = app.server;
    let started_at =
        || Ok::<_, anyhow::Error>(server.call(app.command("inspect"))?["State"]["StartedAt"].take());
    let first = started_at()?;
    server.output(app.command("restart"))?;
    assert_ne!(started_at()?, first);
    assert_eq!(app.state()?, "running");

    server.output(json!({"type": "containers.stop", "id": app.id, "timeout_seconds": 10}))?;
    assert_eq!(app.state()?, "exited");
    rig.laravel.await_status(&server.id, &app.name, "exited")?;

    server.output(json!({"type": "containers.delete", "id": app.id, "force": true}))?;
    assert_eq!(server.listed(&app.id)?, None);
    rig.laravel.await_status(&server.id, &app.name, "removed")?;
    server.fails(app.command("inspect"), "not found")?;

    server.output(json!({"type": "images.delete", "reference": WEB_IMAGE}))?;
    assert_eq!(server.call(json!({"type": "images.list"}))?, json!([]));
    server
        .fails(json!({"type": "images.pull", "reference": format!("{WEB_IMAGE}-absent")}), "absent")
        .map(drop)
}

pub fn the_agents_log_and_tables_can_be_read(apps: [&App; 2]) -> Result<()> {
    let server = apps[0].server;
    assert_eq!(server.probe()?.lines().count(), 1);
    assert_eq!(server.output(json!({"type": "coold.logs", "tail": 0}))?.lines().count(), 1);
    assert!(server.output(json!({"type": "coold.logs", "tail": 5000}))?.lines().count() > 1);

    let tables = |limit: u32| {
        Ok::<Value, anyhow::Error>(
            server.output(json!({"type": "corrosion.tables", "limit": limit}))?.parse()?,
        )
    };
    eventually("both hosts' containers to be in one host's tables", || {
        let all = tables(200)?.to_string();
        ensure!(apps.iter().all(|app| all.contains(&app.name)), "{all}");
        Ok(())
    })?;
    assert_eq!(tables(5000)?["limit"], 1000);
    let short = tables(0)?;
    assert_eq!(short["limit"], 1);
    for table in short["tables"].as_array().filter(|all| !all.is_empty()).context("there are no tables")? {
        assert!(table["name"].is_string() && table["columns"][0].is_string(), "{table}");
        assert!(
            table["rows"].as_array().is_some_and(|rows| rows.len() <= 1 && rows.iter().all(Value::is_array)),
            "{table}"
        );
    }
    Ok(())
}
