//! `build`.

use coolmesh_schema::primitives::EnvVar;

use super::{
    files,
    merge::long_build,
    reader::{Reader, normalise},
    service::Draft,
    yaml::{Node, Value},
};
use crate::model::{Build, Git, Origin, Pack, Source};

const IDLE: &[(&str, &str)] = &[
    ("cache_from cache_to no_cache pull", "the builder keeps its own cache, and --pull builds anew"),
    ("tags labels provenance sbom", "the image goes to no registry"),
    ("platforms", "it is built for the servers that will run it"),
    ("network extra_hosts shm_size ulimits isolation", "each build runs in the builder's own sandbox"),
];

pub fn read(reader: &mut Reader, node: Node, draft: &mut Draft) {
    let node = long_build(node);
    let (mut keys, mut build) =
        (reader.keys(&node), Build { pack: Pack::Dockerfile, ..Build::new(Origin::Nothing) });
    let written = keys.take("context");
    let context = written.as_ref().and_then(|it| reader.text(it)).unwrap_or_default();
    if context.contains("://") || context.starts_with("git@") {
        reader.check(&node, repository(&context, &mut build));
    } else {
        draft.context = Some(reader.path(written.as_ref().unwrap_or(&node), &context));
    }
    build.dockerfile = keys.take("dockerfile_inline").and_then(|text| reader.text(&text));
    if let Some(file) = reader.get::<String>(&mut keys, "dockerfile") {
        match (normalise("", &file).parse(), &draft.context) {
            (Ok(within), _) => build.dockerfile_location = Some(within),
            (Err(_), Some(context)) => {
                build.dockerfile = reader.require_text(&node, &normalise(context, &file))
            }
            (Err(error), None) => reader.refuse(&node, error),
        }
    }
    build.target = reader.get(&mut keys, "target");
    for entry in reader.entries(&mut keys, "args") {
        let value = match entry.value {
            Value::Null => {
                let found = reader.variables.lookup(&entry.key);
                reader.check(&entry, found).flatten()
            }
            _ => reader.text(&entry),
        };
        build.args.extend(reader.check(&entry, entry.key.parse()).zip(value));
    }
    for item in reader.items(&mut keys, "secrets") {
        let Some((id, file)) = files::grant(reader, &item, "secrets", "/run/secrets") else { continue };
        let text = String::from_utf8(file.content.0).or(Err("a build's secret must be text".to_owned()));
        let pair = text.and_then(|text| EnvVar::new(&id, &text).map_err(|error| error.to_string()));
        draft.for_build.extend(reader.check(&item, pair));
    }
    reader.finish(keys, IDLE);
    draft.spec.source = Source::Build(build.into());
}

/// `URL[#BRANCH_OR_COMMIT[:FOLDER]]`.
fn repository(context: &str, build: &mut Build) -> Result<(), String> {
    let (url, fragment) = context.split_once('#').unwrap_or((context, ""));
    let (version, folder) = fragment.split_once(':').unwrap_or((fragment, ""));
    let mut git = Git { url: url.parse().map_err(|error| format!("{error}"))?, branch: None, commit: None };
    if version.len() == 40 {
        git.commit = version.parse().ok();
    }
    if git.commit.is_none() && !version.is_empty() {
        git.branch = Some(version.parse().map_err(|error| format!("{error}"))?);
    }
    let folder = Some(normalise("", folder)).filter(|folder| !folder.is_empty());
    build.base_directory =
        folder.map(|folder| folder.parse()).transpose().map_err(|error| format!("{error}"))?;
    build.origin = Origin::Git(git);
    Ok(())
}
