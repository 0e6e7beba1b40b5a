//! The fields that say where an application's image comes from.

use coolmesh_schema::{
    image::ImageRef,
    names::RelativePath,
    primitives::{MAX_BUILD_SECONDS, MAX_DOCKERFILE_BYTES},
};
use serde_json::{Value, json};

use super::login;
use crate::{
    api::fields::{Fields, set, unless_base64},
    model::{AppSecrets, BUILT_IMAGES, Build, Git, Origin, Pack, Source},
};

pub const IMAGE: &str = "docker_registry_image_name";
const TAG: &str = "docker_registry_image_tag";
const REPOSITORY: &str = "git_repository";
const NOT_BUILT: &str = "an application that is given an image is not built";
/// What Coolify's clients send for an application that is not built.
const UNBUILT: &[(&str, &str)] = &[
    ("base_directory", "/"),
    ("build_pack", "dockerimage"),
    ("git_commit_sha", "HEAD"),
    ("static_image", "nginx:alpine"),
];

pub fn read(fields: &mut Fields, current: Option<&Source>, secrets: &mut AppSecrets) -> Option<Source> {
    let (image, upload) = (fields.parsed::<String>(IMAGE), fields.parsed("upload_uuid"));
    let (repository, dockerfile) = (fields.parsed::<String>(REPOSITORY), dockerfile(fields));
    if [image.is_some(), upload.is_some(), repository.is_some()].into_iter().filter(|it| *it).count() > 1 {
        fields.refuse(
            IMAGE,
            "give one of this, git_repository and upload_uuid; a built image is pushed nowhere",
        );
    }
    let (earlier, mut pasted) = (current.and_then(Source::git), login::Pasted::default());
    let origin = match (repository, upload) {
        (Some(url), _) => {
            let (url, login) = fields.check(REPOSITORY, login::split(&url))?;
            pasted = login;
            let same = earlier.filter(|git| git.url == url).cloned();
            Some(Origin::Git(same.unwrap_or(Git { url, branch: None, commit: None })))
        }
        (None, Some(upload)) => Some(Origin::Upload(upload)),
        (None, None) if image.is_some() => None,
        (None, None) => {
            let own = current.and_then(Source::build).map(|build| build.origin.clone());
            own.or(matches!(dockerfile, Some(Some(_))).then_some(Origin::Nothing))
        }
    };
    let source = match origin {
        Some(origin) => {
            let mut build = current.and_then(Source::build).cloned().unwrap_or(Build::new(Origin::Nothing));
            build.origin = origin;
            set(&mut build.dockerfile, dockerfile);
            read_build(fields, &mut build);
            Source::Build(build.into())
        }
        None => {
            fields.ignore_defaults(UNBUILT);
            if dockerfile.flatten().is_some() {
                fields.refuse("dockerfile", NOT_BUILT);
            }
            let own = current.and_then(|it| if let Source::Image(image) = it { Some(image) } else { None });
            Source::Image(read_image(fields, image, own)?)
        }
    };
    // Or whoever may edit the application could have the token sent to a server of their own.
    if earlier.map(|git| git.url.host()) != source.git().map(|git| git.url.host()) {
        (secrets.git, secrets.known_hosts) = (None, String::new());
    }
    if let Some(git) = source.git() {
        login::read(fields, git, pasted, secrets);
    }
    fields.refuse_unread(
        |name| name.starts_with("git_"),
        "it needs a git_repository, and git_username a git_token",
    );
    if source.build().is_none() {
        let of_builds = write(&Source::Build(Build::new(Origin::Nothing).into()));
        fields.refuse_unread(|name| of_builds.iter().any(|part| part.get(name).is_some()), NOT_BUILT);
    }
    Some(source)
}

pub fn write(source: &Source) -> Vec<Value> {
    let build = match source {
        Source::Image(image) => {
            let version = image.digest().or(image.tag());
            return vec![json!({"build_pack": "dockerimage", IMAGE: image.repository(), TAG: version})];
        }
        Source::Build(build) => build,
    };
    let folder = |path: &Option<RelativePath>| path.as_ref().map(|path| format!("/{path}"));
    let origin = match &build.origin {
        Origin::Git(Git { url, branch, commit }) => {
            let commit = commit.as_ref().map_or("HEAD", |commit| commit.as_str());
            json!({REPOSITORY: url, "git_branch": branch, "git_commit_sha": commit})
        }
        Origin::Upload(upload) => json!({"upload_uuid": upload}),
        Origin::Nothing => json!({}),
    };
    let own = json!({
        "build_pack": build.pack.name(),
        "base_directory": folder(&build.base_directory).unwrap_or("/".into()),
        "dockerfile": build.dockerfile,
        "dockerfile_location": folder(&build.dockerfile_location),
        "dockerfile_target_build": build.target,
        "build_args": build.args,
        "base_image": build.base_image,
        "install_command": build.install,
        "build_command": build.build,
        "start_command": build.start,
        "publish_directory": folder(&build.publish_directory),
        "static_image": build.static_image,
        "static_root": build.static_root,
        "build_limits_memory": build.limits.memory.to_string(),
        "build_limits_cpus": build.limits.cpus.to_string(),
        "build_timeout": build.timeout_secs,
    });
    vec![origin, own]
}

/// The name is a whole reference, so with no version in it or beside it, it means `latest`.
fn read_image(fields: &mut Fields, name: Option<String>, current: Option<&ImageRef>) -> Option<ImageRef> {
    let image = match name {
        Some(name) => fields.check(IMAGE, name.parse::<ImageRef>())?,
        None => current?.clone(),
    };
    if image.repository().starts_with(BUILT_IMAGES) {
        fields.refuse(IMAGE, "a built image belongs to its own application");
    }
    let Some(tag) = fields.parsed::<String>(TAG) else { return Some(image) };
    // Coolify writes a digest as the tag `sha256-<hex>`.
    let digest = tag.strip_prefix("sha256:").or(tag.strip_prefix("sha256-")).filter(|hex| hex.len() == 64);
    let tagged = match digest {
        Some(hex) => image.at_digest(&format!("sha256:{hex}")),
        None => format!("{}:{tag}", image.repository()).parse(),
    };
    match fields.check(TAG, tagged) {
        Some(tagged) if tagged.repository() != image.repository() => {
            fields.refuse(TAG, "give only a tag or a digest");
            Some(image)
        }
        tagged => tagged.or(Some(image)),
    }
}

fn read_build(fields: &mut Fields, build: &mut Build) {
    if let Origin::Git(git) = &mut build.origin {
        set(&mut git.branch, fields.clearable("git_branch"));
        let commit = match fields.text("git_commit_sha").map(|text| text.to_ascii_lowercase()).as_deref() {
            Some("" | "head") => Some(None),
            given => given.and_then(|commit| fields.check("git_commit_sha", commit.parse())).map(Some),
        };
        set(&mut git.commit, commit);
    }
    let (pack, is_static) = (fields.parsed("build_pack"), fields.flag("is_static"));
    if is_static == Some(false) && build.pack == Pack::Static {
        build.pack = Pack::Auto;
    }
    set(&mut build.pack, pack);
    if is_static == Some(true) {
        if build.pack == Pack::Nixpacks {
            fields.refuse("is_static", "for a site that is built, give build_pack static with a base_image");
        }
        build.pack = Pack::Static;
    }
    set(&mut build.base_directory, path(fields, "base_directory"));
    set(&mut build.dockerfile_location, path(fields, "dockerfile_location"));
    set(&mut build.target, fields.clearable("dockerfile_target_build"));
    set(&mut build.args, fields.map("build_args"));
    set(&mut build.base_image, fields.clearable("base_image"));
    set(&mut build.install, fields.clearable("install_command"));
    set(&mut build.build, fields.clearable("build_command"));
    set(&mut build.start, fields.clearable("start_command"));
    set(&mut build.publish_directory, path(fields, "publish_directory"));
    set(&mut build.static_image, fields.parsed("static_image"));
    set(&mut build.static_root, fields.parsed("static_root"));
    set(&mut build.limits.memory, fields.parsed("build_limits_memory"));
    set(&mut build.limits.cpus, fields.parsed("build_limits_cpus"));
    set(&mut build.timeout_secs, fields.number("build_timeout", 1..=MAX_BUILD_SECONDS));
    if let Err((name, problem)) = build.check() {
        fields.refuse(name, problem);
    }
}

/// Coolify starts a path in a repository with `/`, and people start one with `./`.
fn path(fields: &mut Fields, name: &str) -> Option<Option<RelativePath>> {
    let text = fields.text(name)?;
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.is_empty() { Some(None) } else { fields.check(name, parts.join("/").parse()).map(Some) }
}

fn dockerfile(fields: &mut Fields) -> Option<Option<String>> {
    let text = unless_base64(fields.text("dockerfile")?);
    let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
    let fits = text.len() <= MAX_DOCKERFILE_BYTES;
    let text = fits.then_some(text).ok_or(format!("it may take {MAX_DOCKERFILE_BYTES} bytes"));
    fields.check("dockerfile", text).map(|text| Some(text).filter(|text| !text.is_empty()))
}
