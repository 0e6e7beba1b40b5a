//! Turns compose files into the services of a stack. It does no I/O but through a [`Folder`], so the server and
//! `coolmesh compose check` run the same code. `docs/compose.md` says what each key comes to.

mod build;
mod domains;
pub mod dotenv;
mod files;
mod host;
mod load;
mod magic;
mod merge;
mod mounts;
mod plan;
mod ports;
mod reader;
mod relations;
mod running;
mod service;
mod template;
#[cfg(test)]
mod tests;
mod variables;
mod yaml;

use std::{collections::BTreeMap, fmt};

use coolmesh_schema::{names::ServiceName, primitives::ContainersCreate, secret::Secret, stream::Data};
use serde::{Deserialize, Serialize};

use self::{
    domains::{Domains, Namer},
    reader::Reader,
    service::Draft,
    variables::Variables,
};
pub use self::{
    plan::{Plan, Planned, Want},
    reader::normalise,
    variables::Values,
};
pub use crate::model::Life;
use crate::model::{BUILT_IMAGES, MAX_ROUTES, Redactor, ReleaseEnv, Scale, Source, Spec};

/// Of all the files of a project together, apart from the folders that are built.
pub const MAX_PROJECT_BYTES: usize = 512 << 10;
pub const MAX_PROJECT_FILES: usize = 256;
/// As for an application.
const MAX_VARIABLE_BYTES: usize = 256 << 10;

/// Paths are from the folder of the first file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// Each over those before it.
    pub files: Vec<String>,
    /// With none, `.env` if it is there.
    pub env_files: Vec<String>,
    pub profiles: Vec<String>,
    /// By service, with commas between.
    pub urls: BTreeMap<String, String>,
}

pub trait Folder {
    fn read(&self, path: &str) -> Result<Option<Entry>, String>;
}

pub enum Entry {
    File(Vec<u8>),
    /// Every file below it, by its path from there.
    Folder(Vec<(String, Vec<u8>)>),
}

/// A project's files, as they are sent and stored.
pub type Files = BTreeMap<String, Data>;

impl Folder for Files {
    fn read(&self, path: &str) -> Result<Option<Entry>, String> {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let below = self
            .iter()
            .filter_map(|(file, bytes)| Some((file.strip_prefix(&prefix)?.to_owned(), bytes.0.clone())));
        let below =
            Vec::from_iter(below.filter(|(file, _)| !file.starts_with("../") && !file.starts_with('/')));
        Ok(self
            .get(path)
            .map(|bytes| Entry::File(bytes.0.clone()))
            .or((!below.is_empty()).then_some(Entry::Folder(below))))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Remark {
    pub file: String,
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}

pub(crate) struct Compiled {
    /// Each after those that it depends on. They are of no use while a variable is [`Want::Required`].
    pub services: Vec<Service>,
    /// The caller keeps these, and gives them among the values next time.
    pub generated: Values,
    pub plan: Plan,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Service {
    pub name: String,
    pub label: ServiceName,
    /// With a `context`, its build has yet to be given the upload.
    pub spec: Spec,
    pub env: ReleaseEnv,
    pub context: Option<String>,
    pub after: Vec<Dependency>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependency {
    pub service: String,
    pub is_required: bool,
    /// This one is replaced whenever that one is.
    pub restarts: bool,
}

/// Says what the project would come to, with made-up domains.
pub fn check(project: &Project, folder: &dyn Folder, values: Values) -> Result<Plan, Vec<Remark>> {
    compile(project, folder, values, &|id| format!("http://{}.example", host_label(id)))
        .map(|compiled| compiled.plan)
}

/// A value from the comments at the top of a Coolify template, such as `# slogan: ...`.
pub fn header<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let comments =
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map_while(|line| line.strip_prefix('#'));
    comments
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

/// For a [`Namer`]: an id as part of a domain, with room left in the label.
pub(crate) fn host_label(id: &str) -> String {
    service::label(&id.replace(['_', '-'], " ").chars().take(40).collect::<String>()).to_string()
}

pub(crate) fn compile(
    project: &Project,
    folder: &dyn Folder,
    values: Values,
    namer: Namer,
) -> Result<Compiled, Vec<Remark>> {
    let mut reader = Reader::new(folder, Variables::new(values));
    let read = load::load(&mut reader, project)
        .map(|loaded| (services(&mut reader, project, &loaded, namer), loaded.name));
    let Reader { variables, mut problems, mut notes, .. } = reader;
    let dotenv = variables.templates[variables::Layer::Dotenv as usize].values().map(String::as_str);
    let given = variables.given.iter().filter(|(name, _)| !name.starts_with("SERVICE_URL_")).map(|it| it.1);
    let redactor = Redactor::new(given.chain(variables.generated.values()).map(Secret::expose).chain(dotenv));
    problems.iter_mut().for_each(|problem| problem.message = hide_quoted(&problem.message, &redactor));
    problems.sort();
    notes.sort();
    let Some((services, name)) = read.filter(|_| problems.is_empty()) else { return Err(problems) };
    let plan = Plan {
        name,
        services: services.iter().map(Service::planned).collect(),
        variables: variables.wanted.into_values().collect(),
        privileges: services.iter().flat_map(Service::privileges).collect(),
        notes,
    };
    Ok(Compiled { services, generated: variables.generated, plan })
}

/// Values stand only in quotes. A variable that happens to hold one of our own words must not garble the rest.
fn hide_quoted(message: &str, redactor: &Redactor) -> String {
    match (message.find('"'), message.rfind('"')) {
        (Some(start), Some(end)) => {
            format!("{}{}{}", &message[..start], redactor.redact(&message[start..end]), &message[end..])
        }
        _ => message.into(),
    }
}

fn services(reader: &mut Reader, project: &Project, loaded: &load::Loaded, namer: Namer) -> Vec<Service> {
    for node in &loaded.services {
        reader.variables.collect_defaults(node);
        mounts::collect_contents(reader, node);
        let name = format!("SERVICE_NAME_{}", magic::identifier(&node.key));
        reader.variables.derived.insert(name, service::label(&node.key).to_string());
    }
    if let Some(networks) = reader.declared.get("networks").cloned().filter(|it| !it.children().is_empty()) {
        reader.note(&networks, "they have no effect: a stack is one network, on which each service reaches every other and the internet");
    }
    let (mut domains, mut drafts) = (Domains::settle(reader, project, &loaded.services, namer), Vec::new());
    for node in &loaded.services {
        if !reader.has_given_up() {
            let mut draft = service::read(reader, node);
            domains.route(reader, &mut draft, loaded.usual_port, namer);
            drafts.push(draft);
        }
    }
    relations::relate(reader, drafts, &loaded.dormant)
        .into_iter()
        .map(|draft| finish(reader, draft))
        .collect()
}

fn finish(reader: &mut Reader, draft: Draft) -> Service {
    let Draft {
        node,
        label,
        mut spec,
        mut stacked,
        mut container,
        variables,
        for_build,
        secrets,
        context,
        after,
        ..
    } = draft;
    if stacked.life == Life::Job {
        (spec.scale, spec.command_timeout_secs, spec.routing) =
            (Scale::Anywhere(1), 3600, Default::default());
    }
    // DNS gives it out only once it is healthy, and it may need its own name for that.
    if spec.scale.replicas() == 1 && !stacked.is_on_host_network {
        let names = [&label]
            .into_iter()
            .chain(stacked.aliases.iter().filter(|it| it.port.is_none()).map(|it| &it.name));
        container.tuning.extra_hosts.extend(names.filter_map(|name| format!("{name}:self").parse().ok()));
    }
    stacked.has_host_access = !container.host_access().is_empty();
    spec.stacked = Some(stacked);
    let after = after.into_iter().map(|it| {
        (
            it.service.clone(),
            Dependency { service: it.service, is_required: it.is_required, restarts: it.restarts },
        )
    });
    let after = BTreeMap::from_iter(after.rev()).into_values().collect();
    let shared = secrets.into_iter().map(Into::into).collect();
    let env = ReleaseEnv { variables, for_build, shared, container: Some(container.into()) };
    let service = Service { name: node.key.to_string(), label, spec, env, context, after };
    reader.check(&node, service.check());
    service
}

impl Service {
    /// Finds now what a server would refuse later.
    fn check(&self) -> Result<(), String> {
        let (Self { spec, env, .. }, sample) = (self, "sample");
        spec.validate().map_err(|(_, problem)| problem)?;
        if spec.routing.routes.len() > MAX_ROUTES {
            return Err(format!("a service may have {MAX_ROUTES} domains"));
        }
        if matches!(&spec.source, Source::Image(image) if image.to_string().starts_with(BUILT_IMAGES)) {
            return Err("an image that was built here cannot be asked for by name".into());
        }
        if env.variables.iter().map(|it| it.key().len() + it.value().len()).sum::<usize>()
            > MAX_VARIABLE_BYTES
        {
            return Err(format!("its variables take over {MAX_VARIABLE_BYTES} bytes"));
        }
        let mut request = ContainersCreate::new(
            sample.parse().expect("it is a name"),
            sample.parse().expect("it is a reference"),
        );
        request.volumes = spec
            .volumes
            .iter()
            .map(|mount| mount.of(sample))
            .collect::<Result<_, _>>()
            .map_err(|it| it.to_string())?;
        env.container.iter().for_each(|container| container.apply(&mut request));
        spec.equip(env, &mut request);
        request.check().map_err(|error| error.to_string())
    }
}
