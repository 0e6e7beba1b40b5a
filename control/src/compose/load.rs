//! From a project's files to the services that are to run, each with what it extends merged in.

use std::collections::BTreeMap;

use super::{
    Project, Remark,
    merge::merge,
    reader::{Reader, normalise},
    variables::Layer,
    yaml::{self, Node, Value},
};

const MAX_SERVICES: usize = 100;
const MAX_EXTENSIONS: usize = 10;

pub struct Loaded {
    pub name: Option<String>,
    pub services: Vec<Node>,
    /// The names of those that no active profile has.
    pub dormant: Vec<String>,
    /// From Coolify's header comment, `# port: 3000`.
    pub usual_port: Option<std::num::NonZeroU16>,
}

pub fn load(reader: &mut Reader, project: &Project) -> Option<Loaded> {
    let (mut root, mut usual_port) = (None, None);
    for path in &project.files {
        let text = reader.require_text(&whole(path), path)?;
        usual_port = usual_port.or(super::header(&text, "port").and_then(|port| port.parse().ok()));
        root = root.into_iter().chain([document(reader, path, &text)?]).reduce(merge);
    }
    let root = root?;
    read_dotenv(reader, project);
    let mut keys = reader.keys(&root);
    let name = reader.get(&mut keys, "name");
    for kind in ["volumes", "secrets", "configs", "networks"] {
        if let Some(node) = keys.take(kind) {
            reader.keys(&node);
            let entries = reader.bounded(&node, node.children().into());
            reader.declared.insert(kind.into(), node.with(Value::Map(entries)));
        }
    }
    // It was always only for people.
    keys.take("version");
    let all = keys
        .take("services")
        .filter(|all| all.is_map() && (1..=MAX_SERVICES).contains(&all.children().len()));
    if let Some(include) = keys.take("include") {
        reader.refuse(&include, "it is not supported; give each file with -f");
    }
    reader.finish(keys, &[]);
    let all = reader.check(&root, all.ok_or(format!("give `services`, a map of 1 to {MAX_SERVICES}")))?;
    let mut others = BTreeMap::new();
    let extended =
        Vec::from_iter(all.children().iter().filter_map(|it| extend(reader, it, &all, &mut others, 0)));

    let from_variable = reader.variables.set_by_user("COMPOSE_PROFILES").ok().flatten().unwrap_or_default();
    let mut active = Vec::from_iter(project.profiles.iter().map(String::as_str));
    if active.is_empty() {
        active.extend(from_variable.split(',').map(str::trim));
    }
    let (mut services, mut dormant) = (Vec::new(), Vec::new());
    for service in extended {
        let profiles = service.get("profiles").map(Node::items).unwrap_or_default();
        let profiles = Vec::from_iter(profiles.into_iter().filter_map(|it| reader.text(it)));
        if profiles.is_empty()
            || active.iter().any(|name| *name == "*" || profiles.iter().any(|it| it == name))
        {
            services.push(service);
        } else {
            reader.note(&service, format!("it is left out, without the profile {}", profiles.join(" or ")));
            dormant.push(service.key.to_string());
        }
    }
    if services.is_empty() && reader.problems.is_empty() {
        reader.refuse(&all, "each has a profile, and none of those is active");
    }
    Some(Loaded { name, services, dormant, usual_port })
}

/// For a remark on a file as a whole.
fn whole(path: &str) -> Node {
    Node { key: "".into(), file: path.into(), line: 1, replaces: false, value: Value::Null }
}

fn document(reader: &mut Reader, path: &str, text: &str) -> Option<Node> {
    let documents =
        yaml::parse(path, text, &mut reader.budget).map_err(|problem| reader.report(problem)).ok()?;
    if documents.len() > MAX_EXTENSIONS {
        reader.refuse(&whole(path), format!("a file may hold {MAX_EXTENSIONS} documents"));
        return None;
    }
    reader.check(&whole(path), documents.into_iter().reduce(merge).ok_or("the file is empty"))
}

fn read_dotenv(reader: &mut Reader, project: &Project) {
    let mut read = |path: &str, is_required| {
        let text = if is_required {
            reader.require_text(&whole(path), path)
        } else {
            reader.read_text(&whole(path), path).flatten()
        };
        let templates = reader.dotenv(path, &text.unwrap_or_default(), false);
        reader.variables.templates[Layer::Dotenv as usize].extend(templates);
    };
    match &project.env_files[..] {
        [] => read(".env", false),
        paths => paths.iter().for_each(|path| read(path, true)),
    }
}

/// `siblings` is the `services` of its own file, and `others` has that of each file that has been read for this.
fn extend(
    reader: &mut Reader,
    service: &Node,
    siblings: &Node,
    others: &mut BTreeMap<String, Node>,
    depth: usize,
) -> Option<Node> {
    let Some(extends) = service.get("extends") else { return Some(service.clone()) };
    if depth == MAX_EXTENSIONS {
        reader
            .refuse(extends, format!("it goes in a circle, or through more than {MAX_EXTENSIONS} services"));
        return None;
    }
    let (name, file) = if extends.is_map() {
        let mut keys = reader.keys(extends);
        let named = (reader.get::<String>(&mut keys, "service"), reader.get::<String>(&mut keys, "file"));
        reader.finish(keys, &[]);
        named
    } else {
        (reader.text(extends), None)
    };
    let other;
    let siblings = match file.map(|file| reader.path(extends, &file)) {
        None => siblings,
        Some(path) => {
            if !others.contains_key(&path) {
                let text = reader.require_text(extends, &path)?;
                let root = document(reader, &path, &text)?;
                reader.bases.insert(path.clone(), normalise(&path, ".."));
                others.insert(path.clone(), root.get("services").cloned().unwrap_or(whole(&path)));
            }
            other = others[&path].clone();
            &other
        }
    };
    let base =
        reader.check(extends, name.and_then(|name| siblings.get(&name)).ok_or("there is no such service"))?;
    let spent: Result<(), Remark> = reader.budget.spend(siblings.get(&base.key)?);
    spent.map_err(|problem| reader.report(problem)).ok()?;
    let base = extend(reader, base, siblings, others, depth + 1)?;
    let mut own = service.children().to_vec();
    own.retain(|it| *it.key != *"extends");
    let anonymous = |value| Node { key: "".into(), ..service.with(value) };
    Some(service.with(merge(anonymous(base.value), anonymous(Value::Map(own))).value))
}
