//! A real stack across hosts, and what becomes of its data.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{NET, Run, WEB_IMAGE};
use serde_json::{Value, json};

use super::{folder, hosts, text, until};
use crate::scene::{Scene, conda, eventually, in_lab};

const SHOP: &str = r#"name: shop
x-clients: &clients
  PGHOST: postgres
  PGUSER: shop
  PGPASSWORD: ${SERVICE_PASSWORD_DB}
x-data: &data
  deploy: {placement: {constraints: ["node.labels.name == ${DATA}"]}}
services:
  app:
    build: {context: app, args: [POSTGRES]}
    environment:
      <<: *clients
      SERVICE_URL_APP_80:
    volumes: [uploads:/var/lib/postgresql/data]
    deploy: {placement: {constraints: [node.labels.name == host1]}}
    depends_on:
      migrate: {condition: service_completed_successfully}
  migrate:
    image: $POSTGRES
    entrypoint: [psql, -c, CREATE TABLE IF NOT EXISTS orders (item text)]
    environment: *clients
    depends_on:
      postgres: {condition: service_healthy}
  worker:
    image: $REDIS
    entrypoint: /work.sh
    environment: {REDISCLI_AUTH: $SERVICE_PASSWORD_REDIS, ROUND: "${ROUND:-1}"}
    volumes:
      - ./work.sh:/work.sh:ro
      - {type: bind, source: ./last, target: /last, content: ""}
    deploy: {placement: {constraints: [node.labels.name == host1]}}
    depends_on: [app, redis]
  postgres:
    <<: *data
    image: $POSTGRES
    environment: {POSTGRES_USER: shop, POSTGRES_PASSWORD: $SERVICE_PASSWORD_DB, TUNED: "${TUNED:-no}"}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck: {test: pg_isready -h postgres, interval: 5s}
  redis:
    <<: *data
    image: $REDIS
    container_name: queue
    command: redis-server --appendonly yes --appendfsync always --requirepass $SERVICE_PASSWORD_REDIS
    volumes: [cache:/data]
    healthcheck: {test: [CMD, redis-cli, -a, $SERVICE_PASSWORD_REDIS, ping], interval: 5s}
"#;
const CONTAINERFILE: &str = r#"ARG POSTGRES
FROM $POSTGRES
COPY orders /www/cgi-bin/
ENTRYPOINT ["httpd", "-f", "-p", "0.0.0.0:80", "-h", "/www"]
"#;
const ORDERS: &str = r#"#!/bin/sh
echo
[ -z "$QUERY_STRING" ] || psql -qc "INSERT INTO orders VALUES ('$QUERY_STRING')"
psql -Atc "SELECT string_agg(item, ',' ORDER BY item) FROM orders"
"#;
/// It copies the orders from the app to Redis.
const WORK: &str = r#"#!/bin/sh
while sleep 0.5; do
    all=$(wget -qO- http://app/cgi-bin/orders) && [ -n "$all" ] && redis-cli -h queue setnx "seen:$all" yes
done
"#;

#[test]
fn a_stacks_data_survives_a_redeploy_a_power_cut_a_move_and_the_loss_of_its_host() -> Result<()> {
    in_lab(&hosts(3), |scene| {
        let [postgres, redis] = ["postgres", "redis"].map(|name| scene.add_engine(name, &conda()?));
        let dotenv = format!("POSTGRES={}\r\nREDIS={}\r\n", postgres?, redis?);
        let files = [
            ("compose.yaml", SHOP),
            (".env", &dotenv),
            ("app/Dockerfile", CONTAINERFILE),
            ("app/orders", ORDERS),
            ("work.sh", WORK),
        ];
        let project = folder(&files)?;
        Command::new("chmod").arg("+x").arg(project.path().join("app/orders")).run()?;
        for host in &scene.manifest.hosts {
            scene.cli(&format!("servers update {0} --label name={0}", host.name))?;
        }
        let shop = Shop { scene, folder: project.path() };
        assert_eq!(
            shop.up("-e DATA=host2 --domain app=shop.test")?,
            ["app", "migrate", "postgres", "redis", "worker"]
        );
        assert_eq!(scene.page("shop.test", "/cgi-bin/orders?apple")?, "apple\n");
        shop.inside("app", "cd /var/lib/postgresql/data; head -c 3000000 /dev/urandom >photo; ln photo twin; md5sum photo >sum")?;
        shop.inside("worker", "echo kept >/last")?;
        shop.holds("apple", "host2")?;
        shop.import_templates()?;
        shop.meets_no_other_stack()?;

        fs::write(project.path().join("app/orders"), ORDERS)?;
        assert_eq!(shop.up("")?, [""; 0]);
        assert_eq!(shop.up("-e TUNED=yes -e ROUND=2")?, ["postgres", "worker"]);
        assert_eq!(shop.inside("worker", "cat /last")?, "kept\n");
        shop.holds("apple", "host2")?;

        scene.off("host2")?;
        scene.boot("host2")?;
        shop.holds("apple", "host2")?;

        let backups = shop.back_up()?;
        shop.inside("app", "rm /var/lib/postgresql/data/photo")?;
        scene.cli("compose stop shop")?;
        scene.cli(&format!("backups restore {}", backups[2]))?;
        shop.move_data_to("host3")?;
        shop.inside("app", "cd /var/lib/postgresql/data; md5sum -c sum; [ $(stat -c %h%u twin) = 2999 ]")?;

        scene.off("host3")?;
        scene.cli("servers remove host3 --force")?;
        shop.up("-e DATA=host2")?;
        let tables = "psql -U shop -Atc \"SELECT COUNT(*) FROM pg_tables WHERE tablename = 'orders'\"";
        assert_eq!(shop.inside("postgres", tables)?, "0\n");
        for backup in &backups[..2] {
            scene.cli(&format!("backups restore {backup}"))?;
        }
        assert_eq!(shop.redis("get only-in-redis")?, "yes\n");
        shop.holds("apple", "host2")
    })
}

struct Shop<'a> {
    scene: &'a Scene,
    folder: &'a Path,
}

impl Shop<'_> {
    /// Gives the services that were deployed.
    fn up(&self, more: &str) -> Result<Vec<String>> {
        let mut command = self.scene.coolmesh(&["--json", "compose", "up"])?;
        let report: Value =
            serde_json::from_str(&command.args(more.split_whitespace()).current_dir(self.folder).run()?)?;
        let services = report["services"].as_object().context("it names no services")?;
        Ok(services.iter().filter(|(_, state)| *state != "unchanged").map(|(name, _)| name.clone()).collect())
    }

    fn inside(&self, service: &str, script: &str) -> Result<String> {
        self.scene.coolmesh(&["exec", &format!("shop-{service}"), "--", "sh", "-ec", script])?.run()
    }

    fn redis(&self, command: &str) -> Result<String> {
        self.inside("worker", &format!("redis-cli -h redis {command}"))
    }

    /// The orders have gone from the app through PostgreSQL and the worker to Redis, and both run on `host`.
    fn holds(&self, orders: &str, host: &str) -> Result<()> {
        until("the app to show the orders", || {
            Ok(self.scene.page("shop.test", "/cgi-bin/orders")?.trim() == orders)
        })?;
        until("Redis to have the orders", || Ok(self.redis(&format!("get seen:{orders}"))? == "yes\n"))?;
        let mut names = Vec::from_iter(self.scene.containers_on(host)?.into_iter().map(|it| it.name));
        names.retain(|name| name.starts_with("redis-") || name.starts_with("postgres-"));
        ensure!(names.len() == 2, "{host} has {names:?}");
        Ok(())
    }

    /// From a repository, where git is told to find it on this disk, and then from a folder.
    fn import_templates(&self) -> Result<()> {
        let small = format!("# slogan: Little\nservices: {{postgres: {{image: '{WEB_IMAGE}'}}}}");
        let files = [
            ("all/small/compose.yaml", &*small),
            ("all/broken.yaml", "services: {a: {}}"),
            ("all/old.yml", "# ignore: true"),
            ("more/second.yml", &small),
        ];
        let repository = folder(&files)?;
        let commit =
            "git init -q; git add .; git -c user.name=lab -c user.email=lab@example.com commit -qm all";
        Command::new("sh").args(["-ec", commit]).current_dir(repository.path()).run()?;
        let (path, url) = (repository.path().display(), "https://127.0.0.1:9/stacks.git");
        let mut import = self.scene.coolmesh(&["--json", "templates", "import", url, "--path", "all"])?;
        let output =
            import.env("GIT_CONFIG_PARAMETERS", format!("'url.file://{path}.insteadOf={url}'")).finish()?;
        let report: Value = serde_json::from_str(&output.stdout)?;
        assert_eq!(
            (report, output.status.code()),
            (json!({"imported": ["small"], "refused": ["broken"]}), Some(1))
        );
        assert_eq!(self.scene.cli(&format!("templates import {path}/more"))?["imported"], json!(["second"]));
        self.scene.cli("templates delete second").map(drop)
    }

    fn meets_no_other_stack(&self) -> Result<()> {
        self.scene.cli("compose up --template small --name other --server host1")?;
        assert_ne!(self.scene.cli("events other --of stack")?, json!([]));
        let all = self.scene.containers()?;
        let find = |start: &str, host: &str| {
            all.iter().find(|it| it.name.starts_with(start) && it.host == host).context("it is not there")
        };
        let (app, own, theirs) =
            (find("app-", "host1")?, find("postgres-", "host2")?, find("postgres-", "host1")?);
        assert_eq!(self.scene.resolve(app, "postgres")?, [own.address()?].into());
        assert_eq!(self.scene.resolve(theirs, "postgres")?, [theirs.address()?].into());
        assert!(
            self.scene.resolve(theirs, "redis")?.is_empty()
                && self.scene.is_dropped(app, theirs.address()?)?
        );
        self.rolls_the_other_back()?;
        self.scene.cli("compose down other").map(drop)
    }

    fn rolls_the_other_back(&self) -> Result<()> {
        let file = format!("services: {{postgres: {{image: '{WEB_IMAGE}', environment: [EDITION=second]}}}}");
        let changed = folder(&[("compose.yaml", &file)])?;
        let edition =
            || self.scene.coolmesh(&["exec", "other-postgres", "--", "sh", "-c", "echo $EDITION"])?.run();
        self.scene.cli(&format!("compose up -f {}/compose.yaml --name other", changed.path().display()))?;
        assert_eq!(edition()?, "second\n");
        self.scene.cli("compose rollback other")?;
        assert_eq!(edition()?, "\n");
        Ok(())
    }

    /// Gives the backups of PostgreSQL, of Redis and of the app's volume.
    fn back_up(&self) -> Result<Vec<String>> {
        let scene = self.scene;
        scene.add_s3()?;
        self.redis("set only-in-redis yes")?;
        let subjects = ["shop-postgres", "shop-redis", "shop-app --volume uploads"];
        let backups =
            subjects.iter().map(|it| scene.cli(&format!("backups run {it}"))).collect::<Result<Vec<_>>>()?;

        // With the key and two common tools, and nothing of ours.
        scene.ask_s3(&["-o", "/var/lib/backup"], &format!("/lab/{}", text(&backups[0]["filename"])))?;
        fs::write(scene.path(NET, "/var/lib/key")?, text(&scene.cli("storages key s3")?["key"]))?;
        let script = format!(
            "cd /var/lib; {}/bin/age -d -i key backup | gunzip >dump; head -c 5 dump; sha256sum <dump",
            conda()?.display()
        );
        assert_eq!(scene.shell(NET, &script)?, format!("PGDMP{}  -\n", text(&backups[0]["sha256"])));
        Ok(backups.iter().map(|backup| text(&backup["uuid"]).into()).collect())
    }

    fn move_data_to(&self, host: &str) -> Result<()> {
        let scene = self.scene;
        let on = |host: &str| {
            let all = scene.cli("volumes")?.as_array().cloned().unwrap_or_default();
            anyhow::Ok(Vec::from_iter(all.into_iter().filter(|it| it["server_name"] == json!(host))))
        };
        scene.refuses("servers remove host2", "holds data")?;
        for volume in on("host2")? {
            scene.cli(&format!("volumes move {} {host}", text(&volume["uuid"])))?;
        }
        self.up(&format!("-e DATA={host}"))?;
        self.holds("apple", host)?;
        eventually("the old copies to go", || {
            ensure!(
                on("host2")?.is_empty()
                    && !scene.run("host2", &["podman", "volume", "ls", "-q"])?.contains("database")
            );
            Ok(())
        })
    }
}
