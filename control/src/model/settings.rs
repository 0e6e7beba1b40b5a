//! What an application has that is no part of a release, and so takes effect at once.

use coolmesh_schema::{primitives::RegistryCredentials, secret::Secret};
use globset::{Glob, GlobBuilder};
use serde::{Deserialize, Serialize};

use super::{Route, Routing};
use crate::ids::{KeyId, random_text};

const MAX_PATTERNS: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub deploys_on_push: bool,
    pub watch_paths: WatchPaths,
    pub has_previews: bool,
    pub has_fork_previews: bool,
    pub preview_url_template: String,
    /// How many of the newest releases that have served keep their images under disk pressure.
    pub images_to_keep: u32,
    pub private_key: Option<KeyId>,
    /// On a preview: its code is a stranger's, so it is given none of the team's logins.
    pub is_from_fork: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppSecrets {
    pub webhook: Secret,
    pub git: Option<RegistryCredentials>,
    /// The keys that the git server has shown over SSH.
    pub known_hosts: String,
    pub salt: Secret,
    /// What a service of a stack has in place of variables of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of_stack: Option<super::ReleaseEnv>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            deploys_on_push: true,
            watch_paths: WatchPaths::default(),
            has_previews: false,
            has_fork_previews: false,
            preview_url_template: "{{pr_id}}.{{domain}}".into(),
            images_to_keep: 5,
            private_key: None,
            is_from_fork: false,
        }
    }
}

impl AppSecrets {
    pub fn generate() -> Self {
        Self {
            webhook: random_text(40).into(),
            git: None,
            known_hosts: String::new(),
            salt: random_text(32).into(),
            of_stack: None,
        }
    }
}

impl Settings {
    /// A preview has the paths of the application's first domain, on a domain of its own.
    pub fn preview_routing(&self, own: &Routing, pull_request: i64) -> Result<Routing, String> {
        let mut routing = Routing {
            forces_https: own.forces_https,
            strips_prefix: own.strips_prefix,
            ..Routing::default()
        };
        let Some(first) = own.routes.first() else { return Ok(routing) };
        let template = &self.preview_url_template;
        let host = template
            .replace("{{pr_id}}", &pull_request.to_string())
            .replace("{{domain}}", first.host.as_str());
        let host: super::Domain = host.parse().map_err(|error| format!("{error}"))?;
        let paths = own.routes.iter().filter(|route| route.host == first.host);
        routing.routes = paths.map(|route| Route { host: host.clone(), ..route.clone() }).collect();
        Ok(routing)
    }
}

/// Globs from the repository's root, one a line. The last that matches a file decides, and `!` says no.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct WatchPaths(Vec<String>);

impl WatchPaths {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let patterns: Vec<_> = lines.map(String::from).collect();
        if patterns.len() > MAX_PATTERNS || patterns.iter().any(|pattern| pattern.len() > 255) {
            return Err(format!("give at most {MAX_PATTERNS} patterns of 255 bytes"));
        }
        patterns.iter().try_for_each(|pattern| glob(pattern).map(drop).map_err(|error| error.to_string()))?;
        Ok(Self(patterns))
    }

    pub fn text(&self) -> String {
        self.0.join("\n")
    }

    pub fn watches_any<'a>(&self, files: impl IntoIterator<Item = &'a String>) -> bool {
        let rule =
            |pattern: &String| Some((glob(pattern).ok()?.compile_matcher(), !pattern.starts_with('!')));
        let rules: Vec<_> = self.0.iter().filter_map(rule).collect();
        let otherwise = rules.iter().all(|(_, is_watched)| !is_watched);
        let watches = |file: &String| {
            let is_within = |(glob, _): &&(globset::GlobMatcher, bool)| {
                std::path::Path::new(file).ancestors().any(|path| glob.is_match(path))
            };
            rules.iter().rfind(is_within).map_or(otherwise, |(_, is_watched)| *is_watched)
        };
        rules.is_empty() || files.into_iter().any(watches)
    }
}

fn glob(pattern: &str) -> Result<Glob, globset::Error> {
    let path = pattern.trim_start_matches('!').trim_start_matches("./").trim_matches('/');
    GlobBuilder::new(path).literal_separator(true).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_pattern_that_matches_a_file_or_its_folder_decides() {
        let watches =
            |patterns: &str, file: &str| WatchPaths::parse(patterns).unwrap().watches_any([&file.to_owned()]);
        let patterns = "# ours\r\n/web/\r\n*.json\r\n!**/*.md\r\n";
        let files = ["web/src/a.js", "package.json", "web/README.md", "api/package.json", "website/a.js"];
        assert_eq!(files.map(|file| watches(patterns, file)), [true, true, false, false, false]);
        assert_eq!(["docs/a", "src/a"].map(|file| watches("!docs", file)), [false, true]);
        assert!(WatchPaths::parse("[").is_err());
    }
}
