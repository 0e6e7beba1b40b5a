//! `projects` and `clusters`.

use coolmesh_control::types::{Cluster, Environment, Project, TeamId};
use serde_json::json;

use super::find;
use crate::{
    Context,
    client::{Client, given},
    text::{self, Cell},
};

#[derive(clap::Subcommand)]
pub enum Projects {
    /// List the projects and their environments (the default)
    #[command(alias = "ls")]
    List,
    /// Make a project, with an environment `production`
    #[command(alias = "add")]
    Create { name: String },
    /// Delete a project that has no apps
    #[command(aliases = ["rm", "remove"])]
    Delete { name: String },
    /// Add an environment to a project
    AddEnvironment {
        project: String,
        name: String,
        /// [default: the first that has a server]
        #[arg(long)]
        cluster: Option<String>,
    },
    /// Delete an environment that has no apps
    DeleteEnvironment { environment: String },
    /// Let only admins, and members with a grant on it, change an environment
    Protect { environment: String },
    /// Undo `protect`
    Unprotect { environment: String },
}

#[derive(clap::Subcommand)]
pub enum Clusters {
    /// List the team's clusters, and those shared with it (the default)
    #[command(alias = "ls")]
    List,
    /// Make a cluster
    #[command(alias = "add")]
    Create {
        name: String,
        /// Its containers' addresses [default: 10.210.0.0/16]
        #[arg(long, value_name = "NETWORK")]
        pool: Option<String>,
    },
    /// Let exactly these other teams run apps in a cluster
    Share {
        cluster: String,
        #[arg(value_name = "TEAM_ID")]
        teams: Vec<TeamId>,
    },
}

pub async fn projects(command: Option<Projects>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let path = async |name: &str| find::environment_path(&client, name).await;
    let protect = async |name: &str, is_protected: bool| {
        let saved: Environment =
            client.patch(&path(name).await?, &json!({"is_protected": is_protected})).await?;
        console.result(&saved, |_| {
            if is_protected { "It is protected." } else { "It is not protected." }.into()
        });
        anyhow::Ok(())
    };
    match command.unwrap_or(Projects::List) {
        Projects::List => {
            let projects: Vec<Project> = client.get("/projects").await?;
            console.list(&projects, &["PROJECT", "ENVIRONMENTS"], |project| {
                let names = project
                    .environments
                    .iter()
                    .map(|it| it.name.clone() + if it.is_protected { " (protected)" } else { "" });
                vec![Cell::plain(&project.name), Cell::plain(Vec::from_iter(names).join(", "))]
            });
        }
        Projects::Create { name } => {
            let made: Project = client.post("/projects", &json!({"name": name})).await?;
            console.result(&made, |_| {
                text::line(&format!("Made {}, with the environment production.", made.name))
            });
        }
        Projects::Delete { name } => console.message(
            &client.delete(&format!("/projects/{}", find::project(&client, &name).await?.uuid)).await?,
        ),
        Projects::AddEnvironment { project, name, cluster: wanted } => {
            let (project, mut body) = (find::project(&client, &project).await?, json!({"name": name}));
            if let Some(wanted) = wanted {
                body["cluster_uuid"] = json!(find::cluster(&client, &wanted).await?.uuid);
            }
            let made: Environment =
                client.post(&format!("/projects/{}/environments", project.uuid), &body).await?;
            console.result(&made, |_| {
                text::line(&format!("Made {}, in the namespace {}.", made.name, made.namespace))
            });
        }
        Projects::DeleteEnvironment { environment } => {
            console.message(&client.delete(&path(&environment).await?).await?)
        }
        Projects::Protect { environment } => protect(&environment, true).await?,
        Projects::Unprotect { environment } => protect(&environment, false).await?,
    }
    Ok(())
}

pub async fn clusters(command: Option<Clusters>, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let clusters: Vec<Cluster> = match command.unwrap_or(Clusters::List) {
        Clusters::List => client.get("/clusters").await?,
        Clusters::Create { name, pool } => {
            vec![client.post("/clusters", &given(json!({"name": name, "pool": pool}))).await?]
        }
        Clusters::Share { cluster: name, teams } => {
            vec![
                client
                    .patch(
                        &format!("/clusters/{}", find::cluster(&client, &name).await?.uuid),
                        &json!({"shared_with": teams}),
                    )
                    .await?,
            ]
        }
    };
    console.list(&clusters, &["CLUSTER", "UUID", "POOL", "OWNER", "SHARED WITH"], |it| {
        let others = Vec::from_iter(it.shared_with.iter().map(TeamId::to_string)).join(",");
        [it.name.clone(), it.uuid.to_string(), it.pool.to_string(), it.team_id.to_string(), others]
            .map(Cell::plain)
            .into()
    });
    Ok(())
}
