use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{EnvVar, FieldError, Limits, RegistryCredentials, Validate, containers::is_default, require};
use crate::{
    checked_string,
    egress::Egress,
    git::{Commit, GitRef, GitUrl},
    image::ImageRef,
    names::RelativePath,
    secret::Secret,
};

pub const MAX_DOCKERFILE_BYTES: usize = 256 << 10;
pub const MAX_BUILD_SECONDS: u32 = 6 * 3600;
/// The secret that each step of a Nixpacks build reads as a script before its own command.
pub const ENV_SCRIPT: &str = "env.sh";
const MAX_ENTRIES: usize = 1024;

/// Builds an image, and leaves it on this host. The call must be streamed; cancelling it ends the build.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildsRun {
    /// The `localhost/` tag that it gets.
    pub image: ImageRef,
    pub source: BuildSource,
    /// The folder of the source that is built, if not all of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context: Option<RelativePath>,
    #[serde(default)]
    pub recipe: Recipe,
    /// They show in the image's history and in the host's process list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<EnvVar>,
    /// For `RUN --mount=type=secret,id=...`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: BTreeMap<BuildName, Secret>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<BuildName>,
    /// Logins for base images, by registry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registries: BTreeMap<String, RegistryCredentials>,
    /// Builds with one cache share base images and layers. Others share nothing.
    pub cache: BuildName,
    #[serde(default)]
    pub no_cache: bool,
    /// They can only lower the host's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// What its source, its base images and its steps may reach. Without it, all that a container may.
    #[serde(default, skip_serializing_if = "is_default")]
    pub egress: Option<Egress>,
    /// From its turn. 0 is an hour.
    #[serde(default)]
    pub timeout_seconds: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BuildSource {
    Git(GitSource),
    /// A gzipped tar, which comes as the call's input.
    Input,
    Empty,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitSource {
    pub url: GitUrl,
    /// By default, the repository's default branch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reference: Option<GitRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit: Option<Commit>,
    /// For HTTPS. It goes to this server and no other.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: Option<RegistryCredentials>,
    /// For SSH.
    #[serde(default, skip_serializing_if = "is_default")]
    pub private_key: Option<Secret>,
    /// A server that it names must show that key. Any other is believed, and added to it in the reply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known_hosts: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recipe {
    /// `Dockerfile`, else `Containerfile`, else Nixpacks.
    #[default]
    Detect,
    /// A Dockerfile, by its path from the context.
    File(RelativePath),
    /// A Dockerfile.
    Text(String),
    Nixpacks,
}

checked_string!(
    /// A build's cache, one of its secrets, or one of its stages.
    BuildName,
    "name",
    "use 1 to 128 letters, digits, '.', '_' or '-', starting with neither '.' nor '-'",
    |text| {
        (1..=128).contains(&text.len())
            && !text.starts_with(['.', '-'])
            && crate::names::is_word(text)
    }
);

impl Validate for BuildsRun {
    fn validate(&self) -> Result<(), FieldError> {
        require(self.image.is_local() && self.image.tag().is_some(), "image", "give localhost/<name>:<tag>")?;
        for (field, count) in [
            ("args", self.args.len()),
            ("secrets", self.secrets.len()),
            ("registries", self.registries.len()),
        ] {
            require(count <= MAX_ENTRIES, field, &format!("give at most {MAX_ENTRIES}"))?;
        }
        let are_names = self.args.iter().all(|arg| arg.key().parse::<BuildName>().is_ok());
        require(are_names, "args", "a key is letters, digits, '.', '_' or '-'")?;
        let fits = !matches!(&self.recipe, Recipe::Text(text) if text.len() > MAX_DOCKERFILE_BYTES);
        require(fits, "recipe", &format!("a Dockerfile may take {MAX_DOCKERFILE_BYTES} bytes"))?;
        if let BuildSource::Git(git) = &self.source {
            let is_safe = git.credentials.is_none() || git.url.scheme() == "https";
            require(is_safe, "source.git.credentials", "they are sent only over HTTPS")?;
        }
        let in_time = self.timeout_seconds <= MAX_BUILD_SECONDS;
        require(in_time, "timeout_seconds", &format!("give at most {MAX_BUILD_SECONDS}"))?;
        require(self.limits.pids.is_none(), "limits.pids", "Podman cannot limit a build's processes")?;
        self.limits.validate()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Built {
    /// As from `images.pull`.
    pub digest: String,
    pub commit: Option<Commit>,
    pub known_hosts: String,
}

/// Removes build caches whole, but none that a build is using.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildsPrune {
    /// Those that have been used more lately stay.
    #[serde(default)]
    pub unused_seconds: u64,
}

impl Validate for BuildsPrune {}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::primitives::tests::parse;

    fn run(fields: &Value) -> Result<String, String> {
        let mut command =
            json!({"type": "builds.run", "image": "localhost/a:1", "source": "input", "cache": "c"});
        command.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        parse(command).map(|read| format!("{read:?}"))
    }

    #[test]
    fn nothing_leads_out_of_the_source_or_into_an_option_and_no_secret_is_shown() {
        assert!(!run(&json!({"secrets": {"A": "canary"}, "args": ["B=canary"]})).unwrap().contains("canary"));
        let login = json!({"username": "u", "password": "canary"});
        for (field, fields) in [
            ("image", json!({"image": "docker.io/library/caddy:2"})),
            ("context", json!({"context": "../etc"})),
            ("recipe.file", json!({"recipe": {"file": "/etc/shadow"}})),
            ("cache", json!({"cache": ".."})),
            ("target", json!({"target": "--network=host"})),
            ("secrets", json!({"secrets": {"a,src=/etc/shadow": "canary"}})),
            ("args", json!({"args": ["--x=canary"]})),
            ("source.git.url", json!({"source": {"git": {"url": "https://u:canary@git.test/a"}}})),
            (
                "source.git.credentials",
                json!({"source": {"git": {"url": "http://git.test/a", "credentials": login}}}),
            ),
            ("timeout_seconds", json!({"timeout_seconds": 1_000_000})),
        ] {
            let error = run(&fields).unwrap_err();
            assert!(
                error.starts_with(&format!("builds.run: {field}")) && !error.contains("canary"),
                "{error}"
            );
        }
    }
}
