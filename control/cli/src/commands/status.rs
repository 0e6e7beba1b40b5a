//! `status`.

use coolmesh_control::types::{Application, Deployment, Server, Team};
use serde_json::json;

use super::{apps, servers};
use crate::{
    Context,
    client::Client,
    text::{Cell, Tone},
};

pub async fn run(context: &Context) -> anyhow::Result<()> {
    let client = Client::current(context)?;
    let (versions, team, servers, apps, deployments) = tokio::try_join!(
        client.get::<Vec<String>>("/versions"),
        client.get::<Team>("/team"),
        client.get::<Vec<Server>>("/servers"),
        client.get::<Vec<Application>>("/applications"),
        client.get::<Vec<Deployment>>("/deployments"),
    )?;
    let login = &client.login;
    let result = json!({
        "api": login.url,
        "local": login.local,
        "versions": {"control_plane": versions, "cli": coolmesh_schema::VERSION},
        "team": team,
        "servers": servers,
        "applications": apps,
        "deployments": deployments,
    });
    context.console.result(&result, |palette| {
        let mut parts = vec![
            palette.fields([
                ("API", Cell::plain(&login.url)),
                ("Team", Cell::plain(&team.name)),
                ("Control plane", Cell::plain(versions.join(", "))),
                ("This command", Cell::plain(coolmesh_schema::VERSION)),
            ]),
            servers::table(&servers, palette),
            apps::table(&apps, login, palette),
        ];
        if !deployments.is_empty() {
            let rows = deployments.iter().map(|deployment| {
                vec![
                    Cell::new(Tone::Strong, &deployment.application_name),
                    Cell::new(Tone::Busy, deployment.state.name()),
                    Cell::plain(deployment.release),
                    Cell::plain(&deployment.image),
                    Cell::plain(&deployment.created_at),
                ]
            });
            parts.push(palette.table(&["DEPLOYING", "STEP", "RELEASE", "IMAGE", "SINCE"], rows));
        }
        parts.join("\n\n")
    });
    Ok(())
}
