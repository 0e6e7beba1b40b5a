//! From a name that a person typed to the one thing that it means.

use anyhow::bail;
use coolmesh_control::types::{Application, Cluster, Environment, PrivateKey, Project, Server};

use crate::client::{Client, with_query};

#[derive(clap::Args)]
pub struct AppArgs {
    /// The app's name or uuid
    pub app: String,
    /// Where to look, if several environments have an app of that name
    #[arg(long, value_name = "ENVIRONMENT")]
    pub environment: Option<String>,
}

pub async fn app(client: &Client, wanted: &AppArgs) -> anyhow::Result<Application> {
    let mut apps: Vec<Application> =
        client.get(&with_query("/applications", [("name", Some(wanted.app.clone()))])).await?;
    // The whole list is read only for a uuid, or to say which apps there are.
    if apps.is_empty() {
        apps = client.get("/applications").await?;
    }
    if let Some(name) = &wanted.environment {
        let environment = environment(client, name).await?;
        apps.retain(|app| app.environment_uuid == environment.uuid);
    }
    one(
        ("app", &wanted.app),
        apps,
        |app| vec![app.name.clone(), app.uuid.to_string()],
        |app| format!("{} (--environment {}, uuid {})", app.name, app.namespace, app.uuid),
    )
}

/// The path of one of the app's routes.
pub async fn app_path(client: &Client, wanted: &AppArgs, route: &str) -> anyhow::Result<String> {
    Ok(format!("/applications/{}/{route}", app(client, wanted).await?.uuid))
}

pub async fn server(client: &Client, name: &str) -> anyhow::Result<Server> {
    named(("server", name), client.get("/servers").await?, |it: &Server| {
        [it.name.clone(), it.uuid.to_string()]
    })
}

pub async fn project(client: &Client, name: &str) -> anyhow::Result<Project> {
    named(("project", name), client.get("/projects").await?, |it: &Project| {
        [it.name.clone(), it.uuid.to_string()]
    })
}

pub async fn cluster(client: &Client, name: &str) -> anyhow::Result<Cluster> {
    named(("cluster", name), client.get("/clusters").await?, |it: &Cluster| {
        [it.name.clone(), it.uuid.to_string()]
    })
}

pub async fn environment_path(client: &Client, name: &str) -> anyhow::Result<String> {
    let Environment { project_uuid, uuid, .. } = environment(client, name).await?;
    Ok(format!("/projects/{project_uuid}/environments/{uuid}"))
}

pub async fn key(client: &Client, name: &str) -> anyhow::Result<PrivateKey> {
    named(("key", name), client.get("/security/keys").await?, |it: &PrivateKey| {
        [it.name.clone(), it.uuid.to_string()]
    })
}

/// For what has a name and a uuid.
pub fn named<T>(wanted: (&str, &str), all: Vec<T>, names: impl Fn(&T) -> [String; 2]) -> anyhow::Result<T> {
    one(wanted, all, |it| names(it).into(), |it| names(it).join(" (uuid ") + ")")
}

/// By `project/name`, name, namespace or uuid.
pub async fn environment(client: &Client, name: &str) -> anyhow::Result<Environment> {
    let projects: Vec<Project> = client.get("/projects").await?;
    let environments = projects.into_iter().flat_map(|Project { name, environments, .. }| {
        environments.into_iter().map(move |each| (format!("{name}/{}", each.name), each))
    });
    let found = one(
        ("environment", name),
        environments.collect(),
        |(path, each)| {
            vec![path.clone(), each.name.clone(), each.namespace.to_string(), each.uuid.to_string()]
        },
        |(path, each)| format!("{path} (namespace {}, uuid {})", each.namespace, each.uuid),
    );
    Ok(found?.1)
}

/// How many candidates an error lists.
const LISTED: usize = 10;

/// `names` gives all that a candidate answers to, its usual name first.
fn one<T>(
    (kind, wanted): (&str, &str),
    all: Vec<T>,
    names: impl Fn(&T) -> Vec<String>,
    describe: impl Fn(&T) -> String,
) -> anyhow::Result<T> {
    let (mut found, others): (Vec<T>, Vec<T>) =
        all.into_iter().partition(|each| names(each).iter().any(|name| name == wanted));
    match found.len() {
        1 => Ok(found.remove(0)),
        0 if (1..=LISTED).contains(&others.len()) => {
            let known: Vec<_> = others.iter().filter_map(|each| names(each).into_iter().next()).collect();
            bail!("there is no {kind} {wanted:?}, only {}", known.join(", "))
        }
        0 => bail!("there is no {kind} {wanted:?}"),
        many => {
            let candidates: Vec<_> = found.iter().take(LISTED).map(describe).collect();
            bail!("{wanted:?} could mean {many} {kind}s:\n{}", candidates.join("\n"))
        }
    }
}
