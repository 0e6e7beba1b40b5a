//! One service, key by key.

use std::{collections::BTreeMap, num::NonZeroU16};

use coolmesh_schema::{image::ImageRef, names::ServiceName, primitives::EnvVar};

use super::{
    build, host,
    magic::Magic,
    mounts,
    plan::Want,
    ports,
    reader::{Keys, Reader},
    running,
    variables::Layer,
    yaml::{Node, Value},
};
use crate::model::{Container, Life, MountName, Source, Spec, Stacked, Strategy, unique_label};

const IDLE: &[(&str, &str)] = &[
    ("labels label_file annotations", "nothing here reads labels, and domains are the stack's own setting"),
    ("logging", "the server keeps each container's log, which `coolmesh logs` reads"),
    ("init", "every container has an init"),
    ("dns dns_search dns_opt domainname external_links", "names are resolved by the server's own DNS"),
    ("pull_policy pull_refresh_after", "an image is pulled when its name changes, and with --pull"),
    ("develop attach", "it is for a developer's own machine"),
    ("mac_address", "the server gives out addresses"),
    (
        "mem_reservation mem_swappiness memswap_limit oom_kill_disable oom_score_adj cpu_shares cpu_count cpu_percent
        cpu_period cpu_quota cpu_rt_period cpu_rt_runtime cpuset blkio_config cgroup_parent storage_opt",
        "the limits here are those of memory, cores and processes",
    ),
];

/// A service as far as its own keys tell.
pub struct Draft {
    pub node: Node,
    pub label: ServiceName,
    pub spec: Spec,
    pub stacked: Stacked,
    pub container: Container,
    pub variables: Vec<EnvVar>,
    pub for_build: Vec<EnvVar>,
    pub secrets: Vec<String>,
    /// Absent while a variable is wanting, or if it only builds.
    pub image: Option<ImageRef>,
    /// The folder that it is built from.
    pub context: Option<String>,
    pub restart: Option<Life>,
    pub after: Vec<After>,
    /// Other services' further names.
    pub links: Vec<(Node, String, String)>,
    pub volumes_from: Vec<(Node, String, bool)>,
    /// Where it listens, the likeliest for HTTP first.
    pub listens: Vec<NonZeroU16>,
    /// The container's port that the file publishes as the server's port 80.
    pub web_port: Option<NonZeroU16>,
    /// The project's folders that became volumes.
    pub folders: Vec<(Node, String)>,
}

pub struct After {
    pub node: Node,
    pub service: String,
    pub must_end: bool,
    pub is_required: bool,
    pub restarts: bool,
}

pub fn label(name: &str) -> ServiceName {
    let label = unique_label(&name.to_ascii_lowercase(), "", |_| false);
    label.parse().expect("it is made to be a label")
}

impl Draft {
    fn new(node: &Node) -> Self {
        let nothing = "localhost/not-given".parse().expect("it is a reference");
        let (stacked, container, variables, for_build, secrets, after, links, volumes_from, listens, folders) =
            Default::default();
        Self {
            node: node.with(Value::Null),
            label: label(&node.key),
            spec: Spec::new(Source::Image(nothing)),
            stacked,
            container,
            variables,
            for_build,
            secrets,
            after,
            links,
            volumes_from,
            listens,
            folders,
            image: None,
            context: None,
            restart: None,
            web_port: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.node.key
    }

    /// Says whether the name is one that DNS can give out.
    pub fn add_alias(&mut self, name: &str) -> bool {
        let Ok(name) = name.to_ascii_lowercase().parse() else { return false };
        if name != self.label && self.stacked.aliases.iter().all(|known| known.name != name) {
            self.stacked.aliases.push(crate::model::Alias { name, port: None });
        }
        true
    }

    pub fn holds(&mut self, data: &MountName) {
        if !self.stacked.data.contains(data) {
            self.stacked.data.push(data.clone());
        }
    }
}

pub fn read(reader: &mut Reader, node: &Node) -> Draft {
    let (mut draft, mut keys) = (Draft::new(node), reader.keys(node));
    if node.key.len() > 63 || !coolmesh_schema::names::is_word(&node.key) {
        reader.refuse(node, "a service's name is 1 to 63 letters, digits, '.', '_' or '-'");
    } else if !draft.label.as_str().eq_ignore_ascii_case(&node.key) {
        reader.note(node, format!("its name in DNS is {}", draft.label));
    }
    keys.take("profiles");
    reader.variables.used.clear();
    // First, since the other keys may refer to its variables.
    draft.variables = environment(reader, &mut keys);
    let image = keys.take("image");
    draft.image = image.as_ref().and_then(|node| reader.parse(node, |text| text.trim().parse()));
    draft.spec.source = draft.image.clone().map_or(draft.spec.source, Source::Image);
    match keys.take("build") {
        Some(build) => build::read(reader, build, &mut draft),
        None if image.is_none() => reader.refuse(node, "give it an `image` or a `build`"),
        None => {}
    }
    draft.container.entrypoint = keys.take("entrypoint").and_then(|node| words(reader, &node));
    draft.container.command = keys.take("command").and_then(|node| words(reader, &node)).unwrap_or_default();
    draft.container.user = reader.get(&mut keys, "user");
    draft.container.working_dir = reader.get(&mut keys, "working_dir");
    running::read(reader, &mut keys, &mut draft);
    host::read(reader, &mut keys, &mut draft);
    ports::read(reader, &mut keys, &mut draft);
    mounts::read(reader, &mut keys, &mut draft);
    neighbours(reader, &mut keys, &mut draft);
    reader.finish(keys, IDLE);
    draft.secrets.extend(std::mem::take(&mut reader.variables.used));
    draft
}

/// A list as it is, and a text split as a shell would, though none runs it.
pub fn words(reader: &mut Reader, node: &Node) -> Option<Vec<String>> {
    if node.raw().is_none() {
        return node.items().into_iter().map(|item| reader.text(item)).collect();
    }
    // `shlex` would take a `#` for the start of a comment. No argument can hold a NUL.
    let split = |text: &str| shlex::split(&text.replace('#', "\0")).ok_or("a quote is never closed");
    let words = reader.parse(node, split)?;
    if words.iter().any(|word| ["&&", "||", "|", ";", ">"].contains(&&**word)) {
        reader.note(
            node,
            "no shell reads this, so its operators are plain arguments; wrap it in `sh -c` to use them",
        );
    }
    Some(words.into_iter().map(|word| word.replace('\0', "#")).collect())
}

fn environment(reader: &mut Reader, keys: &mut Keys) -> Vec<EnvVar> {
    let (files, entries) = (reader.items(keys, "env_file"), reader.entries(keys, "environment"));
    let own = entries.iter().filter_map(|entry| Some((entry.key.to_string(), entry.raw()?.into())));
    reader.variables.templates[Layer::Own as usize] = own.collect();
    let mut all = BTreeMap::new();
    let mut add = |reader: &mut Reader, node: &Node, key: &str, value: Result<Option<String>, String>| {
        let pair = value
            .and_then(|value| value.map(|it| EnvVar::new(key, &it).map_err(|it| it.to_string())).transpose());
        all.extend(reader.check(node, pair).flatten().map(|pair| (key.to_owned(), pair)));
    };
    for file in &files {
        let templates = env_file(reader, file).unwrap_or_default();
        reader.variables.templates[Layer::EnvFile as usize].extend(templates.clone());
        for key in templates.keys() {
            let value =
                reader.variables.define(Layer::EnvFile, key).map_err(|problem| format!("{key}: {problem}"));
            add(reader, file, key, value);
        }
    }
    reader.variables.templates[Layer::EnvFile as usize].clear();
    for entry in &entries {
        let Some(key) = reader.text(&entry.with(Value::Text(entry.key.to_string()))) else { continue };
        let is_declaration =
            super::domains::declares(entry) || entry.raw() == Some("") && Magic::of(&key).is_some();
        let value = match &entry.value {
            Value::Text(_) if !is_declaration => reader.variables.define(Layer::Own, &entry.key),
            Value::Text(_) | Value::Null => reader.variables.lookup(&key),
            _ => Err("give one value; quote it if it holds brackets or `: `".into()),
        };
        if value == Ok(None) {
            reader.variables.want(&key, Want::Empty, "");
        }
        add(reader, entry, &key, value);
    }
    all.into_values().collect()
}

fn env_file(reader: &mut Reader, node: &Node) -> Option<super::variables::Templates> {
    let (mut path, mut is_required, mut is_raw) = (None, true, false);
    if node.is_map() {
        let mut keys = reader.keys(node);
        path = reader.get(&mut keys, "path").or(path);
        is_required = reader.flag(&mut keys, "required").unwrap_or(true);
        is_raw = reader
            .with(&mut keys, "format", |it| (it == "raw").then_some(()).ok_or("the only one is raw"))
            .is_some();
        reader.finish(keys, &[]);
        reader.check(node, path.as_ref().ok_or("give its `path`"))?;
    }
    let path = path.or_else(|| reader.text(node))?;
    let path = reader.path(node, &path);
    let text = match reader.read_text(node, &path)? {
        Some(text) => text,
        // It is seldom in a repository, and Coolify writes one.
        None if path == ".env" => {
            reader.note(node, "there is no .env, so the stack's variables stand in for it");
            return Some(
                reader
                    .variables
                    .given
                    .keys()
                    .map(|key| (key.clone(), reader.variables.given[key].expose().replace('$', "$$")))
                    .collect(),
            );
        }
        None if is_required => reader.require_text(node, &path)?,
        None => return None,
    };
    Some(reader.dotenv(&path, &text, is_raw))
}

/// Its names, and the services that it names.
fn neighbours(reader: &mut Reader, keys: &mut Keys, draft: &mut Draft) {
    let after = |node: &Node, service: &str| After {
        node: node.clone(),
        service: service.into(),
        must_end: false,
        is_required: true,
        restarts: false,
    };
    for entry in reader.entries(keys, "depends_on") {
        let mut terms = reader.keys(&entry);
        let must_end = reader.with(&mut terms, "condition", |text| match text {
            "service_started" | "service_healthy" => Ok(false),
            "service_completed_successfully" => Ok(true),
            _ => Err("give service_started, service_healthy or service_completed_successfully"),
        });
        draft.after.push(After {
            must_end: must_end.unwrap_or(false),
            is_required: reader.flag(&mut terms, "required").unwrap_or(true),
            restarts: reader.flag(&mut terms, "restart").unwrap_or(false),
            ..after(&entry, &entry.key)
        });
        reader.finish(terms, &[]);
    }
    for (key, is_link) in [("links", true), ("volumes_from", false)] {
        for item in reader.items(keys, key) {
            let Some(text) = reader.text(&item) else { continue };
            let (service, rest) = text.split_once(':').unwrap_or((&text, ""));
            draft.after.push(after(&item, service));
            match is_link {
                true if rest.is_empty() => {}
                true => draft.links.push((item, service.into(), rest.into())),
                false => draft.volumes_from.push((item, service.into(), rest == "ro")),
            }
        }
    }
    if let Some(name) = reader.get::<String>(keys, "container_name") {
        draft.add_alias(&name);
        // There is only ever one container of a name.
        draft.spec.strategy = Strategy::StopFirst;
    }
    for network in reader.entries(keys, "networks") {
        let mut terms = reader.keys(&network);
        for alias in reader.list(&mut terms, "aliases", str::parse::<String>) {
            if !draft.add_alias(&alias) {
                reader.note(&network, format!("the alias {alias} has no effect: it is not one DNS label"));
            }
        }
        let fixed = "ipv4_address ipv6_address link_local_ips mac_address priority gw_priority driver_opts interface_name";
        reader.finish(terms, &[(fixed, "the server gives out addresses, so reach the service by its name")]);
    }
}
