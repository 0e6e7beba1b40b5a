//! Turns an application's build settings into what a builder is told.
//!
//! A user's command is one argument in a Dockerfile's JSON form, so it can end no line and start no instruction.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_schema::{
    pki::Fingerprint,
    primitives::{BuildName, ENV_SCRIPT, EnvVar, Recipe},
    secret::Secret,
};

use super::{Build, Pack, Script};

/// No secret is part of a layer's identity, so this argument changes with them.
const VARIABLES_ARG: &str = "COOLMESH_VARIABLES";

pub struct Instructions {
    pub recipe: Recipe,
    pub args: Vec<EnvVar>,
    pub secrets: BTreeMap<BuildName, Secret>,
}

/// `salt` keeps whoever has the image from guessing the variables by their hash.
pub fn instructions(build: &Build, variables: &[EnvVar], salt: &Secret) -> Instructions {
    let mut args: BTreeMap<_, _> =
        build.args.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    let named =
        variables.iter().filter_map(|it| Some((it.key().parse().ok()?, it.value().to_owned().into())));
    let mut secrets: BTreeMap<BuildName, Secret> = named.collect();
    let script = env_script(variables);
    if !variables.is_empty() {
        let hash = Fingerprint::of(format!("{}{script}", salt.expose()).as_bytes());
        args.insert(VARIABLES_ARG.into(), hash.to_string());
    }
    secrets.insert(ENV_SCRIPT.parse().expect("it is a name"), script.into());

    let recipe = match (build.pack(), &build.dockerfile) {
        (Pack::Dockerfile, Some(text)) => Recipe::Text(text.clone()),
        (Pack::Dockerfile, None) => Recipe::File(
            build.dockerfile_location.clone().unwrap_or("Dockerfile".parse().expect("it is a path")),
        ),
        (Pack::Static | Pack::Commands, _) => Recipe::Text(dockerfile(build, args.keys())),
        (pack, _) => {
            // These steer Nixpacks itself, which reads no secret.
            let steering =
                variables.iter().filter(|it| it.key().starts_with("NIXPACKS_") && is_identifier(it.key()));
            args.extend(steering.map(|it| (it.key().into(), it.value().into())));
            for (name, command) in ["INSTALL", "BUILD", "START"].into_iter().zip(build.commands()) {
                args.extend(
                    command.as_ref().map(|command| (format!("NIXPACKS_{name}_CMD"), on_one_line(command))),
                );
            }
            if pack == Pack::Nixpacks { Recipe::Nixpacks } else { Recipe::Detect }
        }
    };
    let args = args.iter().filter_map(|(key, value)| EnvVar::new(key, value).ok()).collect();
    Instructions { recipe, args, secrets }
}

fn dockerfile<'a>(build: &Build, args: impl Iterator<Item = &'a String>) -> String {
    let mut lines = Vec::new();
    if let Some(base) = &build.base_image {
        lines.extend([format!("FROM {base}"), "WORKDIR /app".into(), "COPY . .".into()]);
        lines.extend(args.map(|key| format!("ARG {key}")));
        let with_variables = format!(". /run/secrets/{ENV_SCRIPT} && exec /bin/sh -c \"$0\"");
        for command in [&build.install, &build.build].into_iter().flatten() {
            let words = json(&["/bin/sh", "-c", &with_variables, command.as_str()]);
            lines.push(format!("RUN --mount=type=secret,id={ENV_SCRIPT},mode=0444 {words}"));
        }
    }
    if build.pack() == Pack::Static {
        let folder = build.publish_directory.as_ref().map_or(".", |folder| folder.as_str());
        let (from, root) = if build.base_image.is_some() { ("--from=0 ", "/app") } else { ("", ".") };
        let paths = json(&[&format!("{root}/{folder}/"), &format!("{}/", build.static_root)]);
        lines.extend([format!("FROM {}", build.static_image), format!("COPY {from}{paths}")]);
    } else if let Some(start) = &build.start {
        lines.extend(["ENTRYPOINT []".into(), format!("CMD {}", json(&["/bin/sh", "-c", start.as_str()]))]);
    }
    lines.join("\n") + "\n"
}

/// `<<` would begin a here-document.
fn json(words: &[&str]) -> String {
    serde_json::Value::from(words).to_string().replace('<', "\\u003c")
}

fn env_script(variables: &[EnvVar]) -> String {
    let export = |it: &EnvVar| format!("export {}='{}'\n", it.key(), it.value().replace('\'', r"'\''"));
    variables.iter().filter(|it| is_identifier(it.key())).map(export).collect()
}

fn is_identifier(key: &str) -> bool {
    !key.starts_with(|c: char| c.is_ascii_digit())
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// Nixpacks pastes a command into its Dockerfile as it is, and chooses tools by the words that it sees there.
fn on_one_line(command: &Script) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " _-./:=@%+,&|;$".contains(c);
    match command.as_str() {
        text if text.chars().all(is_plain) && !text.starts_with('-') => text.into(),
        text => format!("eval \"$(echo {} | base64 -d)\"", STANDARD.encode(text)),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::model::Origin;

    const HOSTILE: &str = "cat <<EOF\n\"it's\" $A \\\\\nEOF\n# FROM evil";

    fn told(build: &Build, value: &str) -> Instructions {
        instructions(build, &[EnvVar::new("A", value).unwrap()], &"salt".to_owned().into())
    }

    fn shell(script: &str) -> String {
        String::from_utf8(Command::new("sh").args(["-c", script]).output().unwrap().stdout).unwrap()
    }

    #[test]
    fn a_command_is_one_argument_of_one_instruction() {
        let (base_image, script) = ("node:22".parse().ok(), HOSTILE.parse().ok());
        let build = Build { base_image, build: script.clone(), start: script, ..Build::new(Origin::Nothing) };

        let Recipe::Text(text) = told(&build, "canary").recipe else { panic!() };

        let instructions: Vec<_> = text.lines().map(|line| line.split(' ').next().unwrap()).collect();
        assert_eq!(instructions, ["FROM", "WORKDIR", "COPY", "ARG", "RUN", "ENTRYPOINT", "CMD"]);
        let words: Vec<String> = serde_json::from_str(text.rsplit_once("CMD ").unwrap().1).unwrap();
        assert_eq!(words, ["/bin/sh", "-c", HOSTILE]);
        assert!(!text.contains("<<") && !text.contains("canary"), "{text}");
    }

    #[test]
    fn a_variable_reaches_a_command_byte_for_byte_and_its_change_reaches_the_cache() {
        let build = Build { start: HOSTILE.parse().ok(), ..Build::new(Origin::Nothing) };
        let value = "pw$rest'\"`id`\\n日本\n";
        let Instructions { recipe, args, secrets } = told(&build, value);
        let script = secrets[ENV_SCRIPT].expose();

        assert_eq!(shell(&format!("{script}printf %s \"$A\"")), value);
        assert_eq!(
            (recipe, args[1].key(), args[1].value().lines().count()),
            (Recipe::Nixpacks, "NIXPACKS_START_CMD", 1)
        );
        assert_eq!(shell(&format!("{script}{}", args[1].value())), format!("\"it's\" {value} \\\n"));
        assert_ne!(told(&build, "other").args[0], args[0]);
    }
}
