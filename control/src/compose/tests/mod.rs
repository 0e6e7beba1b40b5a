//! Compose files, and what they come to.

mod keys;
mod syntax;
mod variables;

use coolmesh_schema::stream::Data;

use super::{Compiled, Files, Project, Service, Values, compile};
use crate::model::Container;

/// The first file is the compose file, as is any other at the top whose name starts with `compose`.
fn attempt(files: &[(&str, &[u8])], values: &[(&str, &str)], project: Project) -> Result<Compiled, String> {
    let folder = Files::from_iter(files.iter().map(|(path, bytes)| (path.to_string(), Data(bytes.to_vec()))));
    let files =
        files.iter().map(|(path, _)| path.to_string()).filter(|path| path.starts_with("compose")).collect();
    let values =
        Values::from_iter(values.iter().map(|(key, value)| (key.to_string(), value.to_string().into())));
    compile(&Project { files, ..project }, &folder, values, &|id| {
        format!("https://{}.test", super::host_label(id))
    })
    .map_err(|problems| Vec::from_iter(problems.iter().map(ToString::to_string)).join("\n"))
}

fn project(files: &[(&str, &str)], values: &[(&str, &str)]) -> Compiled {
    let files = Vec::from_iter(files.iter().map(|(path, text)| (*path, text.as_bytes())));
    attempt(&files, values, Project::default()).unwrap_or_else(|problems| panic!("{problems}"))
}

fn stack(text: &str) -> Compiled {
    project(&[("compose.yaml", text)], &[])
}

fn refusal(text: &str) -> String {
    attempt(&[("compose.yaml", text.as_bytes())], &[], Project::default())
        .err()
        .unwrap_or_else(|| panic!("it passed: {text}"))
}

impl Compiled {
    fn service(&self, name: &str) -> &Service {
        self.services.iter().find(|service| service.name == name).unwrap()
    }

    fn notes(&self) -> String {
        Vec::from_iter(self.plan.notes.iter().map(ToString::to_string)).join("\n")
    }
}

impl Service {
    fn container(&self) -> &Container {
        self.env.container.as_ref().unwrap()
    }

    fn environment(&self) -> Vec<String> {
        self.env.variables.iter().map(|it| format!("{}={}", it.key(), it.value())).collect()
    }

    fn value(&self, key: &str) -> &str {
        self.env.variables.iter().find(|it| it.key() == key).unwrap().value()
    }
}

#[test]
fn each_template_of_the_catalogue_needs_nothing_and_has_one_domain() {
    for (name, text) in crate::api::CATALOGUE {
        let plan = stack(text).plan;
        assert!(plan.notes.is_empty() && plan.privileges.is_empty(), "{name}: {plan:?}");
        assert!(plan.variables.iter().all(|it| it.want >= super::Want::Default), "{name}: {plan:?}");
        assert_eq!(plan.services.iter().flat_map(|it| &it.domains).count(), 1, "{name}");
        assert!(super::header(text, "slogan").is_some(), "{name}");
    }
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/stacks")).unwrap();
    assert_eq!(folder.count(), crate::api::CATALOGUE.len());
}

#[test]
fn each_engines_file_keeps_its_settings_as_text_and_its_password_out_of_commands() {
    for engine in crate::model::Engine::ALL {
        let own = "a = '$x ${y' # \"日本\"\n\tb";
        let database =
            crate::model::Database { configuration: Some(own.into()), ..crate::model::Database::new(engine) };
        let values =
            Vec::from_iter(database.variables().into_iter().flatten().map(|name| (name, "canary$1")));
        let compiled = project(&[("compose.yaml", &database.compose_file())], &values);
        let (db, container) = (compiled.service("db"), compiled.service("db").container());
        assert!(String::from_utf8_lossy(&container.files[0].content.0).contains(own), "{engine:?}");
        assert!(values.iter().all(|(name, value)| db.value(name) == *value), "{engine:?}");
        assert!(
            !format!("{:?}{:?}{:?}", container.command, container.health_command, db.spec).contains("canary")
        );
        assert_eq!(container.health_command[2], engine.probe("db"));
        assert!(compiled.plan.notes.is_empty() && compiled.plan.privileges.is_empty() && db.spec.has_data());
    }
}
