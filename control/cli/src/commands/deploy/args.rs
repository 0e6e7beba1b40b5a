//! The flags of `deploy`, and the request that they mean.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use coolmesh_control::api::types::ApplicationInput;
use coolmesh_schema::secret::Secret;

#[derive(clap::Args)]
#[command(after_help = "For an app that exists, a flag that is left out keeps its value.")]
pub struct Args {
    /// The app, and its name in DNS
    #[arg(long)]
    pub name: String,
    /// The image; needed the first time
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// A port that the app listens on. Repeat for more; the first gets the domains' traffic
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    port: Vec<u16>,
    /// How many copies to run, spread over the servers
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// A host name to serve. Repeat for more; '' removes them all
    #[arg(long)]
    domain: Vec<String>,
    /// Set a variable, and keep the others. With no '=', the value is this command's own
    #[arg(long, short, value_name = "KEY[=VALUE]")]
    env: Vec<String>,
    /// Probe with HTTP GET on this path; '' for a TCP probe
    #[arg(long, value_name = "PATH")]
    health_path: Option<String>,
    /// How long the replicas get to become healthy
    #[arg(long, value_name = "SECS")]
    health_timeout: Option<u32>,
    /// By PROJECT/NAME, name, namespace or uuid [default: the one whose namespace is `default`]
    #[arg(long)]
    pub environment: Option<String>,
    /// Queue the deployment, and do not wait for it
    #[arg(long, short)]
    pub detach: bool,
    /// Stop waiting after this long; the deployment goes on
    #[arg(long, default_value_t = 1800, value_name = "SECS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: u32,
    /// Go back to the image's own command
    #[arg(long, conflicts_with = "command")]
    image_command: bool,
    /// Replaces the image's command
    #[arg(last = true)]
    command: Vec<String>,
}

impl Args {
    /// `inherit` gives the value for an `--env KEY` that has none.
    pub fn input(&self, inherit: impl Fn(&str) -> Option<String>) -> anyhow::Result<ApplicationInput> {
        let given = |values: Vec<String>| (!values.is_empty()).then(|| values.join(","));
        let env = self.env.iter().map(|setting| variable(setting, &inherit));
        let env: BTreeMap<_, _> = env.collect::<anyhow::Result<_>>()?;
        Ok(ApplicationInput {
            name: Some(self.name.clone()),
            docker_registry_image_name: self.image.clone(),
            ports_exposes: given(self.port.iter().map(u16::to_string).collect()),
            domains: given(self.domain.clone()),
            replicas: self.replicas,
            command: (self.image_command || !self.command.is_empty()).then(|| self.command.clone()),
            env: (!env.is_empty()).then_some(env),
            health_check_path: self.health_path.clone(),
            health_deadline: self.health_timeout,
            instant_deploy: Some(true),
            ..ApplicationInput::default()
        })
    }
}

fn variable(setting: &str, inherit: impl Fn(&str) -> Option<String>) -> anyhow::Result<(String, Secret)> {
    let is_key =
        |key: &str| !key.is_empty() && key.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let (key, value) = match setting.split_once('=') {
        Some((key, value)) if !key.is_empty() => (key, value.to_owned()),
        None if is_key(setting) => {
            (setting, inherit(setting).with_context(|| format!("--env {setting}: that variable is not set"))?)
        }
        None if let Some(value) = inherit(setting) => (setting, value),
        // What was typed may be a value that has lost its key, so it is not repeated.
        _ => bail!("--env takes KEY=VALUE, or the name of a variable that is set"),
    };
    Ok((key.to_owned(), value.into()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, json};

    use crate::args::{Cli, Command};

    fn request(flags: &[&str]) -> Result<Value, String> {
        let cli = Cli::try_parse_from(["coolmesh", "deploy", "--name", "web"].iter().chain(flags)).unwrap();
        let Command::Deploy(args) = cli.command else { panic!() };
        let input = args.input(|name| (name == "SET").then(|| "inherited".into()));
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
    fn a_bad_variable_is_refused_without_showing_what_may_be_a_value() {
        assert!(request(&["-e", "UNSET"]).unwrap_err().contains("UNSET"));
        for bad in ["=canary", "canary"] {
            assert!(!request(&["-e", bad]).unwrap_err().contains("canary"));
        }
    }
}
