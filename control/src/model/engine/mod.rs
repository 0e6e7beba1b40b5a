//! The database engines, and the scripts that probe, dump and restore each inside its own container.

use std::str::FromStr;

use coolmesh_schema::{image::ImageRef, primitives::EnvVar};
use serde::{Deserialize, Serialize};

use super::ReleaseEnv;

/// What a dump's script prints last, so that output which was cut short cannot pass for a dump.
pub const END_OF_DUMP: &str = "coolmesh: end of dump";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Postgresql,
    Mysql,
    Mariadb,
    Redis,
    Valkey,
    Mongodb,
}

impl Engine {
    pub const ALL: [Self; 6] =
        [Self::Postgresql, Self::Mysql, Self::Mariadb, Self::Redis, Self::Valkey, Self::Mongodb];

    pub fn name(self) -> &'static str {
        ["postgresql", "mysql", "mariadb", "redis", "valkey", "mongodb"][self as usize]
    }

    pub fn port(self) -> u16 {
        [5432, 3306, 3306, 6379, 6379, 27017][self as usize]
    }

    /// By the last part of its repository's name.
    pub fn of_image(image: &ImageRef) -> Option<Self> {
        let names = [
            "postgres postgresql postgis pgvector timescaledb",
            "mysql",
            "mariadb",
            "redis",
            "valkey",
            "mongo mongodb",
        ];
        let own = image.repository().rsplit('/').next()?;
        Self::ALL.into_iter().find(|engine| names[*engine as usize].split(' ').any(|name| name == own))
    }

    /// Whether the same tools read the dumps of both.
    pub fn is_kin_of(self, other: Self) -> bool {
        self.port() == other.port()
    }

    /// Of what its dump tool writes.
    pub fn extension(self) -> &'static str {
        ["dump", "sql", "sql", "rdb", "rdb", "archive"][self as usize]
    }

    /// It signs in and asks something, at an address where the server that only sets things up does not listen.
    pub fn probe(self, host: &str) -> String {
        self.script(&format!("probe {host}"))
    }

    pub fn dump(self) -> Vec<String> {
        self.command(&format!("dump\nprintf %s '{END_OF_DUMP}'"))
    }

    /// It takes so many bytes on its input. Into another database, the dump's own users are left out.
    pub fn restore(self, bytes: u64, is_its_own: bool) -> Vec<String> {
        self.command(&format!("bytes={bytes} own={}\nrestore", if is_its_own { "yes" } else { "no" }))
    }

    /// What the scripts cannot find among the container's own variables.
    pub fn variables(self, env: &ReleaseEnv, database: Option<&str>) -> Vec<EnvVar> {
        let words = env.container.iter().flat_map(|it| &it.command).flat_map(|word| {
            match word.contains(" --requirepass") {
                true => shlex::split(word).unwrap_or_default(),
                false => vec![word.clone()],
            }
        });
        let password =
            words.skip_while(|word| word != "--requirepass").nth(1).filter(|it| !it.starts_with('$'));
        let pairs = [("REDIS_PASSWORD", password.as_deref()), ("COOLMESH_DATABASE", database)];
        pairs.into_iter().filter_map(|(key, value)| EnvVar::new(key, value?).ok()).collect()
    }

    fn command(self, call: &str) -> Vec<String> {
        vec!["/bin/sh".into(), "-c".into(), self.script(call)]
    }

    fn script(self, call: &str) -> String {
        let own = match self {
            Self::Postgresql => include_str!("postgresql.sh"),
            Self::Mysql | Self::Mariadb => include_str!("mysql.sh"),
            Self::Redis | Self::Valkey => include_str!("redis.sh"),
            Self::Mongodb => include_str!("mongodb.sh"),
        };
        let lines = [include_str!("common.sh"), own, call].into_iter().flat_map(str::lines).map(str::trim);
        Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#'))).join("\n")
    }
}

impl FromStr for Engine {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = match &*text.to_ascii_lowercase() {
            "postgres" => "postgresql".into(),
            "mongo" => "mongodb".into(),
            name => name.to_owned(),
        };
        let found = Self::ALL.into_iter().find(|engine| engine.name() == name);
        found.ok_or("give postgresql, mysql, mariadb, redis, valkey or mongodb")
    }
}
