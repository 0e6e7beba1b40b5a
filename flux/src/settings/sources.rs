//! Merges the file, the variables and the flags. The first two become flags, so that one parser reads all.

use std::{error::Error, ffi::OsString, fs, path::PathBuf};

use anyhow::{Context, bail};
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches, error::ErrorKind};

use super::{Settings, file};

const PREFIX: &str = "COOLIFY_FLUX_";
/// These say what to do, and are not settings.
const NOT_SETTINGS: [&str; 2] = ["config", "print_config"];
const SECRETS: [&str; 1] = ["laravel_api_token"];

/// The value of each setting, from the source that wins.
pub struct Given(ArgMatches);

impl Given {
    /// `flags` leave out the program's name. A fault in them, `--help` and `--version` are a [`clap::Error`].
    pub fn gather(flags: &[OsString], variable: impl Fn(&str) -> Option<OsString>) -> anyhow::Result<Self> {
        let command = Settings::command().no_binary_name(true);
        let alone = command.clone().mut_args(|arg| arg.required(false)).try_get_matches_from(flags)?;
        let named = || variable(&variable_name("config")).filter(|path| !path.is_empty()).map(PathBuf::from);

        let mut merged = Vec::new();
        if let Some(path) = alone.get_one::<PathBuf>("config").cloned().or_else(named) {
            let read =
                fs::read_to_string(&path).map_err(Into::into).and_then(|text| from_file(&command, &text));
            merged = read.with_context(|| format!("cannot use {}", path.display()))?;
        }
        for setting in settings(&command) {
            let name = variable_name(setting.get_id().as_str());
            let Some(value) = variable(&name) else { continue };
            let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?;
            merged.extend(as_flag(setting, value).with_context(|| format!("cannot use {name}"))?);
        }
        match command.try_get_matches_from(merged.iter().chain(flags)) {
            Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => {
                bail!(
                    "say where hosts connect: set {PREFIX}GRPC_BIND, --grpc-bind, or grpc_bind in the --config file"
                )
            }
            matches => Ok(Self(matches?)),
        }
    }

    pub fn settings(&self) -> anyhow::Result<Settings> {
        Ok(Settings::from_arg_matches(&self.0)?)
    }

    /// A file that gives the same settings, but for the secrets.
    pub fn to_toml(&self) -> String {
        let line = |setting: &Arg| {
            let key = setting.get_id().as_str();
            let value = toml::Value::from(self.0.get_raw(key)?.next()?.to_string_lossy().as_ref());
            Some(if SECRETS.contains(&key) {
                format!("# {key} is set\n")
            } else {
                format!("{key} = {value}\n")
            })
        };
        settings(&Settings::command()).filter_map(line).collect()
    }
}

fn settings(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| !NOT_SETTINGS.contains(&arg.get_id().as_str()))
}

fn variable_name(key: &str) -> String {
    format!("{PREFIX}{}", key.to_uppercase())
}

fn from_file(command: &Command, text: &str) -> anyhow::Result<Vec<OsString>> {
    let mut flags = Vec::new();
    for file::Entry { line, key, value } in file::parse(text)? {
        let find = |key: &str| settings(command).find(|setting| setting.get_id() == key);
        let Some(setting) = find(&key) else {
            let meant = find(&key.trim_start_matches(PREFIX).to_lowercase().replace('-', "_"));
            let hint = meant.map(|setting| format!("; write {}", setting.get_id())).unwrap_or_default();
            bail!("line {line}: there is no setting {key:?}{hint}");
        };
        flags.extend(as_flag(setting, &value).with_context(|| format!("line {line}: {key}"))?);
    }
    Ok(flags)
}

/// Checked by itself, so that the error can say where the value came from. A blank one sets nothing.
fn as_flag(setting: &Arg, value: &str) -> anyhow::Result<Option<OsString>> {
    let value = value.trim();
    if value.is_empty() {
        return Ok(None);
    }
    let flag = format!("--{}={value}", setting.get_long().unwrap_or_default());
    let Err(error) = Command::new("flux").arg(setting.clone()).try_get_matches_from(["flux", &flag]) else {
        return Ok(Some(flag.into()));
    };
    // clap's own text quotes the value, and a URL may hold a password.
    if let Some(cause) = error.source() {
        bail!("{cause}");
    }
    let choices = setting.get_possible_values();
    bail!("expected {}", Vec::from_iter(choices.iter().map(|choice| choice.get_name())).join(" or "))
}
