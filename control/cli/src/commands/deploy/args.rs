//! The flags of `deploy`, and the request that they mean.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Wait;
use crate::{
    dotenv::{self, Inherit},
    files,
};

#[derive(clap::Args)]
#[command(after_help = "For an app that exists, a flag that is left out keeps its value, and '' clears it.")]
pub struct Args {
    /// A folder to upload and build, such as `.`
    #[arg(conflicts_with_all = ["image", "git"])]
    pub folder: Option<PathBuf>,
    /// The app, and its name in DNS [default: the folder's]
    #[arg(long, required_unless_present = "folder")]
    name: Option<String>,
    /// By PROJECT/NAME, name, namespace or uuid [default: the one whose namespace is `default`]
    #[arg(long)]
    pub environment: Option<String>,
    /// Print where the replicas would go, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub wait: Wait,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub build: Build,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    pub placement: Placement,
    /// Replaces the image's command
    #[arg(last = true)]
    command: Vec<String>,
}

// In these four, a flag that is serialised is sent as it is, under the API's name for it.

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Source")]
pub struct Source {
    /// An image to run as it is
    #[arg(long, value_name = "REF", conflicts_with = "git")]
    #[serde(rename = "docker_registry_image_name")]
    image: Option<String>,
    /// A repository to build, by HTTPS or SSH
    #[arg(long, value_name = "URL")]
    #[serde(rename = "git_repository")]
    git: Option<String>,
    /// A branch or a tag [default: the repository's own]
    #[arg(long)]
    #[serde(rename = "git_branch")]
    branch: Option<String>,
    /// Stay at this commit
    #[arg(long, value_name = "SHA")]
    #[serde(rename = "git_commit_sha")]
    commit: Option<String>,
    /// A file with the token for HTTPS; - for standard input
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    git_token_file: Option<PathBuf>,
    /// The token's user, where the forge wants one
    #[arg(long, value_name = "NAME")]
    git_username: Option<String>,
    /// The key for SSH, from `coolmesh keys`
    #[arg(long, value_name = "KEY")]
    #[serde(skip)]
    pub deploy_key: Option<String>,
    /// Whether a push to the branch deploys [default: true]
    #[arg(long, value_name = "BOOL")]
    #[serde(rename = "is_auto_deploy_enabled")]
    auto_deploy: Option<bool>,
    /// Deploy on a push only if it changes a match; `!` excludes. Repeat for more
    #[arg(long, value_name = "GLOB")]
    #[serde(skip)]
    watch: Vec<String>,
    /// Whether pull requests get previews [default: false]
    #[arg(long, value_name = "BOOL")]
    #[serde(rename = "is_preview_deployments_enabled")]
    previews: Option<bool>,
    /// Whether those from forks do too [default: false]
    #[arg(long, value_name = "BOOL")]
    #[serde(rename = "is_pr_deployments_public_enabled")]
    fork_previews: Option<bool>,
    /// A preview's domain [default: {{pr_id}}.{{domain}}]
    #[arg(long, value_name = "TEMPLATE")]
    #[serde(rename = "preview_url_template")]
    preview_domain: Option<String>,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Build")]
pub struct Build {
    /// dockerfile, static, commands or nixpacks [default: auto, by the other flags and then by the source]
    #[arg(long, value_name = "PACK")]
    build_pack: Option<String>,
    /// The subfolder of the source that is built
    #[arg(long, value_name = "DIR")]
    pub base_directory: Option<String>,
    /// The Dockerfile, from that folder
    #[arg(long, value_name = "PATH")]
    #[serde(rename = "dockerfile_location")]
    pub dockerfile: Option<String>,
    /// The Dockerfile's stage
    #[arg(long, value_name = "STAGE")]
    #[serde(rename = "dockerfile_target_build")]
    target: Option<String>,
    /// A build argument, which shows in the image. Repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(skip)]
    build_arg: Vec<String>,
    /// Set a variable that only the build gets, and that reaches no layer
    #[arg(long, value_name = "KEY[=VALUE]")]
    #[serde(skip)]
    build_secret: Vec<String>,
    /// The image that the next three commands run in
    #[arg(long, value_name = "REF")]
    base_image: Option<String>,
    #[arg(long, value_name = "SHELL")]
    install_command: Option<String>,
    #[arg(long, value_name = "SHELL")]
    build_command: Option<String>,
    #[arg(long, value_name = "SHELL")]
    start_command: Option<String>,
    /// Serve this folder as a static site
    #[arg(long, value_name = "DIR")]
    publish_directory: Option<String>,
    /// A static site's web server [default: nginx:alpine]
    #[arg(long, value_name = "REF")]
    static_image: Option<String>,
    /// The folder that it serves [default: /usr/share/nginx/html]
    #[arg(long, value_name = "DIR")]
    static_root: Option<String>,
    /// Less memory than the builder allows, such as 1g
    #[arg(long, value_name = "SIZE")]
    #[serde(rename = "build_limits_memory")]
    build_memory: Option<String>,
    /// Fewer cores than the builder allows
    #[arg(long, value_name = "N")]
    #[serde(rename = "build_limits_cpus")]
    build_cpus: Option<String>,
    /// [default: 3600]
    #[arg(long, value_name = "SECS")]
    build_timeout: Option<u32>,
    /// Use no cached layer this time
    #[arg(long)]
    #[serde(rename = "force", skip_serializing_if = "std::ops::Not::not")]
    no_cache: bool,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Running")]
struct Running {
    /// A port that the app listens on. Repeat for more; the first gets the domains' traffic
    #[arg(long, value_delimiter = ',')]
    #[serde(rename = "ports_exposes")]
    port: Vec<String>,
    /// NAME[/PATH] to serve; with https:// it gets a certificate. Repeat for more
    #[arg(long)]
    #[serde(skip)]
    domain: Vec<String>,
    /// Send one domain's visitors to another. Repeat for more
    #[arg(long, value_name = "FROM=TO")]
    #[serde(skip)]
    redirect: Vec<String>,
    /// Whether HTTP is redirected, on an https:// domain [default: true]
    #[arg(long, value_name = "BOOL")]
    #[serde(rename = "is_force_https_enabled")]
    force_https: Option<bool>,
    /// Whether a domain's path is taken off requests [default: true]
    #[arg(long, value_name = "BOOL")]
    #[serde(rename = "is_stripprefix_enabled")]
    strip_prefix: Option<bool>,
    /// Set a variable, and keep the others. With no '=', the value is this command's own
    #[arg(long, short, value_name = "KEY[=VALUE]")]
    #[serde(skip)]
    env: Vec<String>,
    /// Set the variables of a .env file
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    env_file: Vec<PathBuf>,
    /// Keep a folder across releases. Repeat for more
    #[arg(long, value_name = "NAME:/PATH")]
    #[serde(rename = "volumes")]
    volume: Vec<String>,
    /// Publish a port on each replica's server: on its loopback, or with 0.0.0.0 to everyone
    #[arg(long, value_name = "[IP:]PORT:PORT[/udp]")]
    #[serde(rename = "ports_mappings")]
    publish: Vec<String>,
    /// Each replica's limit, such as 512m
    #[arg(long, value_name = "SIZE")]
    #[serde(rename = "limits_memory")]
    memory: Option<String>,
    /// Each replica's limit, such as 0.5
    #[arg(long, value_name = "N")]
    #[serde(rename = "limits_cpus")]
    cpus: Option<String>,
    /// Probe with HTTP GET on this path, and not by TCP
    #[arg(long, value_name = "PATH")]
    #[serde(rename = "health_check_path")]
    health_path: Option<String>,
    /// Probe by running this in the container
    #[arg(long, value_name = "SHELL")]
    #[serde(rename = "health_check_command")]
    health_command: Option<String>,
    /// How long the replicas get to become healthy [default: 60]
    #[arg(long, value_name = "SECS")]
    #[serde(rename = "health_deadline")]
    health_timeout: Option<u32>,
    /// Between SIGTERM and SIGKILL [default: 10]
    #[arg(long, value_name = "SECS")]
    #[serde(rename = "stop_grace_period")]
    stop_grace: Option<u32>,
    /// rolling, blue-green or stop-first [default: rolling]
    #[arg(long)]
    strategy: Option<String>,
    /// Run this in the new release before it starts; a failure stops the deployment
    #[arg(long, value_name = "SHELL")]
    #[serde(rename = "pre_deployment_command")]
    pre_deploy: Option<String>,
    /// Run this in the new release once it serves
    #[arg(long, value_name = "SHELL")]
    #[serde(rename = "post_deployment_command")]
    post_deploy: Option<String>,
    /// Go back to the image's own command
    #[arg(long, conflicts_with = "command")]
    #[serde(skip)]
    image_command: bool,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Placement")]
pub struct Placement {
    /// How many copies to run, spread over servers and regions
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// So many in this region, and none in a region that is not named. Repeat for more
    #[arg(long, value_name = "REGION=N")]
    #[serde(skip)]
    region: Vec<String>,
    /// Only on servers with this label. Repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    #[serde(skip)]
    label: Vec<String>,
    /// Only on this kind of processor, such as arm64
    #[arg(long, value_name = "ARCH")]
    architecture: Option<String>,
    /// Only on this server
    #[arg(long)]
    #[serde(skip)]
    pub server: Option<String>,
}

impl Args {
    pub fn name(&self) -> anyhow::Result<String> {
        let of_folder = || Some(self.folder.as_ref()?.canonicalize().ok()?.file_name()?.to_str()?.to_owned());
        self.name.clone().or_else(of_folder).context("that folder is not there, or has no name; give --name")
    }

    pub fn input(&self, inherit: Inherit) -> anyhow::Result<Map<String, Value>> {
        let Self { source, build, running, placement, command, .. } = self;
        let joined = |values: &[String], by| (!values.is_empty()).then(|| values.join(by));
        let variables = |paths, settings| {
            dotenv::gather(paths, settings, inherit).map(|it| Some(it).filter(|it| !it.is_empty()))
        };
        let token = source
            .git_token_file
            .as_deref()
            .map(|path| if path == "" { Ok(String::new()) } else { files::read_text(path) });
        let own = json!({
            "name": self.name()?,
            "domains": joined(&running.domain, ","),
            "watch_paths": joined(&source.watch, "\n"),
            "git_token": token.transpose()?,
            "env": variables(&running.env_file, &running.env)?,
            "build_env": variables(&[], &build.build_secret)?,
            "build_args": pairs("--build-arg", &build.build_arg)?,
            "redirects": pairs("--redirect", &running.redirect)?,
            "replicas_by_region": pairs("--region", &placement.region)?,
            "server_labels": pairs("--label", &placement.label)?,
            if self.dry_run { "dry_run" } else { "instant_deploy" }: true,
        });
        let parts = [own, json!(source), json!(build), json!(running), json!(placement)];
        let mut input: Map<_, _> = parts.iter().filter_map(Value::as_object).flat_map(Map::clone).collect();
        input.retain(|_, value| !value.is_null() && *value != json!([]));
        if running.image_command || !command.is_empty() {
            input.insert("command".into(), json!(command));
        }
        Ok(input)
    }
}

/// `KEY=VALUE` flags as an object, which a lone `''` leaves empty.
pub fn pairs(flag: &str, values: &[String]) -> anyhow::Result<Option<Map<String, Value>>> {
    let mut object = Map::new();
    for value in values.iter().filter(|value| !value.is_empty()) {
        let (key, value) = value.split_once('=').unwrap_or_default();
        ensure!(!key.is_empty(), "{flag} takes two parts with '=' between them");
        object.insert(key.into(), value.into());
    }
    Ok((!values.is_empty()).then_some(object))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, json};

    use crate::args::{Cli, Command};

    fn request(flags: &[&str]) -> Result<Value, String> {
        let cli = Cli::try_parse_from(["coolmesh", "deploy", "--name", "web"].iter().chain(flags)).unwrap();
        let Command::Deploy(args) = cli.command else { panic!() };
        let input = args.input(&|name| (name == "SET").then(|| "inherited".into()));
        input.map(|input| json!(input)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_flag_that_is_left_out_is_not_sent() {
        assert_eq!(request(&[]), Ok(json!({"name": "web", "instant_deploy": true})));
    }

    #[test]
    fn an_empty_value_is_sent_so_that_it_clears() {
        let sent = request(&["--domain", "", "--health-path", "", "--image-command"]).unwrap();
        assert_eq!(json!([sent["domains"], sent["health_check_path"], sent["command"]]), json!(["", "", []]));
    }

    #[test]
    fn values_and_the_command_keep_their_bytes() {
        let sent =
            request(&["-e", "A=pw$rest=,\n日本", "-e", "B=", "-e", "SET", "--", "sh", "-c", "a --json"]);
        let sent = sent.unwrap();
        assert_eq!(sent["env"], json!({"A": "pw$rest=,\n日本", "B": "", "SET": "inherited"}));
        assert_eq!(sent["command"], json!(["sh", "-c", "a --json"]));
    }

    #[test]
    fn flags_are_sent_under_the_apis_names() {
        let sent = request(&[
            "--dry-run",
            "--git",
            "u",
            "--region",
            "eu=2",
            "--label",
            "",
            "--volume",
            "a:/b",
            "--previews",
            "false",
        ]);
        let expected = json!({
            "name": "web", "dry_run": true, "git_repository": "u", "replicas_by_region": {"eu": "2"},
            "server_labels": {}, "volumes": ["a:/b"], "is_preview_deployments_enabled": false,
        });
        assert_eq!(sent, Ok(expected));
    }

    #[test]
    fn a_bad_variable_is_refused_without_showing_what_may_be_a_value() {
        assert!(request(&["-e", "UNSET"]).unwrap_err().contains("UNSET"));
        for bad in ["=canary", "canary"] {
            assert!(!request(&["-e", bad]).unwrap_err().contains("canary"));
        }
    }
}
