//! Finds or makes a build's Dockerfile. The source's links are its author's, so none may lead out of it.

use std::{
    collections::BTreeMap,
    fs,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use coolmesh_schema::primitives::{BuildsRun, ENV_SCRIPT, MAX_DOCKERFILE_BYTES, Recipe};
use serde::Deserialize;

use super::{
    sandbox::User,
    site::{SOURCE, Site, inside},
};
use crate::process;

/// Podman is given copies of the files, so it never opens one by a name that the source chose.
pub struct Prepared {
    /// As the sandbox names it.
    pub context: String,
    pub dockerfile: String,
    pub ignored: String,
    /// `KEY=value`.
    pub args: Vec<String>,
}

pub async fn prepare(site: &Site<'_>, request: &BuildsRun) -> Result<Prepared> {
    let (source, folder) = (site.outside(SOURCE), request.context.as_ref().map_or(".", |it| it.as_str()));
    let root = resolve(&source, folder)?.filter(|found| found.is_dir());
    let root = root.with_context(|| format!("the source has no folder {folder}"))?;
    let context = inside(&format!("{SOURCE}/{folder}"));
    let read = |name: &str| read_within(&source, Path::new(folder).join(name));
    let mut args: Vec<_> = request.args.iter().map(|arg| format!("{}={}", arg.key(), arg.value())).collect();

    let named = match &request.recipe {
        Recipe::File(path) => Some(path.as_str()),
        Recipe::Detect => ["Dockerfile", "Containerfile"].into_iter().find(|name| root.join(name).exists()),
        Recipe::Text(_) | Recipe::Nixpacks => None,
    };
    let dockerfile = match (named, &request.recipe) {
        (Some(name), _) => read(name)?.with_context(|| format!("the source has no {name} in {folder}"))?,
        (_, Recipe::Text(text)) => text.clone(),
        _ => {
            args = run_nixpacks(site, &context, &args).await?;
            let made = read(".nixpacks/Dockerfile")?.context("Nixpacks made no Dockerfile")?;
            if request.secrets.contains_key(ENV_SCRIPT) { with_env_script(&made) } else { made }
        }
    };
    for key in request.secrets.keys().filter(|key| takes_arg(&dockerfile, key.as_str())) {
        if !request.args.iter().any(|arg| arg.key() == key.as_str()) {
            site.say(format!(
                "{key} is a secret, so `ARG {key}` does not get it: use RUN --mount=type=secret,id={key}"
            ))
            .await?;
        }
    }
    let lists = named.map(|name| format!("{name}.dockerignore")).into_iter();
    let mut lists = lists.chain([".containerignore".into(), ".dockerignore".into()]);
    let ignored = lists.find_map(|name| read(&name).transpose()).transpose()?.unwrap_or_default();
    Ok(Prepared { context, dockerfile, ignored, args })
}

/// Gives the arguments that its Dockerfile takes.
async fn run_nixpacks(site: &Site<'_>, context: &str, args: &[String]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Plan {
        #[serde(default)]
        variables: BTreeMap<String, String>,
    }
    if process::find("nixpacks").is_none() {
        bail!("with no Dockerfile the build needs Nixpacks, which is not installed on this host");
    }
    let with_args = |words: &[&str]| {
        words
            .iter()
            .map(ToString::to_string)
            .chain(args.iter().map(|arg| format!("--env={arg}")))
            .collect::<Vec<_>>()
    };
    let build = with_args(&["build", context, "--out", context, "--cache-key", "build"]);
    site.run(User::Nobody, "nixpacks", &build).await.context("Nixpacks cannot build this source")?;
    let plan = site.capture("nixpacks", &with_args(&["plan", context, "--format", "json"])).await?;
    let plan: Plan = serde_json::from_str(&plan).ok().context("Nixpacks's plan cannot be read")?;
    Ok(plan.variables.iter().map(|(key, value)| format!("{key}={value}")).collect())
}

/// Nixpacks itself would put variables in the image.
fn with_env_script(dockerfile: &str) -> String {
    let line = |line: &str| {
        let Some(mut command) = line.strip_prefix("RUN ").map(str::trim_start) else {
            return format!("{line}\n");
        };
        let mut flags = String::new();
        while let Some((flag, rest)) = command.split_once(' ').filter(|_| command.starts_with("--")) {
            (flags, command) = (format!("{flags}{flag} "), rest.trim_start());
        }
        format!(
            "RUN --mount=type=secret,id={ENV_SCRIPT},mode=0444 {flags}. /run/secrets/{ENV_SCRIPT}; {command}\n"
        )
    };
    dockerfile.lines().map(line).collect()
}

fn takes_arg(dockerfile: &str, key: &str) -> bool {
    dockerfile.lines().map(str::split_whitespace).any(|mut words| {
        words.next().is_some_and(|word| word.eq_ignore_ascii_case("ARG"))
            && words.any(|word| word.split('=').next() == Some(key))
    })
}

/// Where `name` leads, if anywhere.
fn resolve(root: &Path, name: impl AsRef<Path>) -> Result<Option<PathBuf>> {
    let found = match root.join(&name).canonicalize() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        found => found?,
    };
    ensure!(
        found.starts_with(root.canonicalize()?),
        "{} is a link out of the source",
        name.as_ref().display()
    );
    Ok(Some(found))
}

/// Without a byte-order mark or CRLF, which Podman takes for parts of words.
pub fn read_within(root: &Path, name: impl AsRef<Path>) -> Result<Option<String>> {
    let Some(path) = resolve(root, &name)?.filter(|path| path.is_file()) else { return Ok(None) };
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(MAX_DOCKERFILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let name = name.as_ref().display();
    ensure!(bytes.len() <= MAX_DOCKERFILE_BYTES, "{name} is over {MAX_DOCKERFILE_BYTES} bytes");
    let text = coolmesh_schema::text::decode(&bytes).with_context(|| format!("{name} is not text"))?;
    Ok(Some(text.replace("\r\n", "\n")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_is_followed_only_within_the_source() {
        let temp = tempfile::tempdir().unwrap();
        let source = temp.path().join("source");
        fs::create_dir(&source).unwrap();
        fs::write(temp.path().join("key"), "canary").unwrap();
        fs::write(source.join("real"), "\u{feff}FROM a\r\n").unwrap();
        for (link, target) in [("near", "real"), ("up", "../key"), ("out", "..")] {
            symlink(target, source.join(link)).unwrap();
        }

        assert_eq!(read_within(&source, "near").unwrap().unwrap(), "FROM a\n");
        assert_eq!(read_within(&source, "none").unwrap(), None);
        for name in ["up", "out/key"] {
            assert!(read_within(&source, name).unwrap_err().to_string().contains("out of the source"));
        }
    }

    #[test]
    fn each_step_of_a_nixpacks_build_reads_the_script_and_keeps_its_mounts() {
        assert_eq!(
            with_env_script("FROM a\nRUN  --mount=type=cache,target=/c npm ci\n"),
            "FROM a\nRUN --mount=type=secret,id=env.sh,mode=0444 --mount=type=cache,target=/c . /run/secrets/env.sh; npm ci\n"
        );
    }
}
