//! A database is a stack of one service, whose compose file is written here. Its variables are those that
//! the engine's official image documents.

use std::num::NonZeroU16;

use coolmesh_schema::{image::ImageRef, names::Namespace, network::ZONE};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Engine, Limits};
use crate::compose::Values;

const SERVICE: &str = "db";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub engine: Engine,
    pub image: ImageRef,
    pub limits: Limits,
    pub public_port: Option<NonZeroU16>,
    /// In the engine's own syntax.
    pub configuration: Option<String>,
}

impl Database {
    pub fn new(engine: Engine) -> Self {
        let image = match engine {
            Engine::Postgresql => "postgres:17",
            Engine::Mysql => "mysql:8.4",
            Engine::Mariadb => "mariadb:11.4",
            Engine::Redis => "redis:7.4",
            Engine::Valkey => "valkey/valkey:8",
            Engine::Mongodb => "mongo:8.0",
        };
        let image = image.parse().expect("it is a reference");
        Self { engine, image, limits: Limits::default(), public_port: None, configuration: None }
    }

    /// The variables of its user, its password and its database, and then any other password.
    pub fn variables(&self) -> [Option<&'static str>; 4] {
        match self.engine {
            Engine::Postgresql => ["POSTGRES_USER", "POSTGRES_PASSWORD", "POSTGRES_DB", ""],
            Engine::Mysql => ["MYSQL_USER", "MYSQL_PASSWORD", "MYSQL_DATABASE", "MYSQL_ROOT_PASSWORD"],
            Engine::Mariadb => {
                ["MARIADB_USER", "MARIADB_PASSWORD", "MARIADB_DATABASE", "MARIADB_ROOT_PASSWORD"]
            }
            Engine::Redis | Engine::Valkey => ["", "REDIS_PASSWORD", "", ""],
            Engine::Mongodb => {
                ["MONGO_INITDB_ROOT_USERNAME", "MONGO_INITDB_ROOT_PASSWORD", "MONGO_INITDB_DATABASE", ""]
            }
        }
        .map(|name| Some(name).filter(|name| !name.is_empty()))
    }

    /// As a linked application reaches it.
    pub fn url(&self, namespace: &Namespace, values: &Values) -> String {
        const ESCAPED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
        let [user, password, name, _] = self.variables().map(|name| {
            let value = name.and_then(|name| values.get(name));
            value.map(|value| utf8_percent_encode(value.expose(), ESCAPED).to_string())
        });
        let (scheme, query) = match self.engine {
            Engine::Postgresql => ("postgresql", ""),
            Engine::Mysql | Engine::Mariadb => ("mysql", ""),
            Engine::Redis | Engine::Valkey => ("redis", ""),
            Engine::Mongodb => ("mongodb", "?authSource=admin"),
        };
        let (user, name) = (user.unwrap_or("default".into()), name.unwrap_or("0".into()));
        let (password, port) = (password.unwrap_or_default(), self.engine.port());
        format!("{scheme}://{user}:{password}@{SERVICE}.{namespace}.{ZONE}:{port}/{name}{query}")
    }

    /// The variable that a link sets, unless it is given another.
    pub fn usual_variable(&self) -> &'static str {
        match self.engine {
            Engine::Redis | Engine::Valkey => "REDIS_URL",
            Engine::Mongodb => "MONGODB_URL",
            _ => "DATABASE_URL",
        }
    }

    /// In JSON, which is YAML too.
    pub fn compose_file(&self) -> String {
        const FILE: &str = "/etc/coolmesh/database.conf";
        let own = self.configuration.as_ref().map(|text| text.replace('$', "$$"));
        let mut environment = Vec::from_iter(self.variables().into_iter().flatten());
        let (folder, command, place, content) = match self.engine {
            Engine::Postgresql => {
                environment.push("PGDATA=/var/lib/postgresql/data/pgdata");
                let command = own.as_ref().map(|_| format!("postgres -c config_file={FILE}"));
                (
                    "/var/lib/postgresql/data",
                    command,
                    FILE,
                    own.map(|own| format!("listen_addresses = '*'\n{own}\n")),
                )
            }
            Engine::Mysql | Engine::Mariadb => {
                ("/var/lib/mysql", None, "/etc/mysql/conf.d/coolmesh.cnf", own)
            }
            // In a file, the password shows in no list of processes.
            Engine::Redis | Engine::Valkey => {
                let content = format!(
                    "appendonly yes\n{}\ndir /data\nrequirepass \"${{REDIS_PASSWORD}}\"\n",
                    own.unwrap_or_default()
                );
                ("/data", Some(format!("{}-server {FILE}", self.engine.name())), FILE, Some(content))
            }
            Engine::Mongodb => {
                ("/data/db", own.as_ref().map(|_| format!("mongod --config {FILE}")), FILE, own)
            }
        };
        let port = self.engine.port();
        let service = json!({
            "image": self.image, "command": command, "environment": environment,
            "volumes": [format!("data:{folder}")],
            "configs": content.as_ref().map(|_| [json!({"source": "own", "target": place})]),
            "expose": [port], "ports": self.public_port.map(|public| [format!("{public}:{port}")]),
            "mem_limit": self.limits.memory.to_string(), "cpus": self.limits.cpus.to_string(),
            "shm_size": "256m", "stop_grace_period": "60s",
            "healthcheck": {
                "test": ["CMD-SHELL", self.engine.probe(SERVICE).replace('$', "$$")],
                "interval": "10s", "timeout": "10s", "retries": 5, "start_period": "10m",
            },
        });
        let configs = content.map(|content| json!({"own": {"content": content}}));
        format!("{:#}\n", json!({"services": {SERVICE: service}, "configs": configs}))
    }
}
