//! Every resource of a team or of an environment, with its health and its connections.

use std::collections::HashMap;

use coolmesh_schema::network::ZONE;

use crate::{
    api::{
        applications,
        fields::Fields,
        gate::{Call, List},
        stacks,
        types::{Edge, Part, ResourceKind, Summary},
    },
    error::{Error, Result},
    store::{Application, Connection, Deployment, Stack},
};

/// Previews are left out.
pub async fn list(call: Call, mut fields: Fields) -> Result<List<Summary>> {
    let mut rows = call.read().await?;
    let home = match fields.parsed::<String>("environment_uuid") {
        Some(uuid) => {
            let found = rows.environments().await?.into_iter().find(|it| it.uuid.as_str() == uuid);
            Some(found.ok_or(Error::NotFound("Environment"))?)
        }
        None => None,
    };
    let mut apps = match &home {
        Some(home) => rows.applications_in(home).await?,
        None => rows.applications(None, 0, i64::MAX).await?,
    };
    apps.retain(|app| app.parent_uuid.is_none());
    let mut current = grouped(rows.current_deployments(&apps).await?, |it| it.application_uuid.clone());
    let mut connections = grouped(rows.all_connections().await?, |it| it.source_uuid.clone());
    let mut stacks = [rows.stacks(false).await?, rows.stacks(true).await?].concat();
    stacks.retain(|it| home.as_ref().is_none_or(|home| it.environment_uuid == home.uuid));
    drop(rows);

    let (mut all, mut services) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for app in apps {
        let own = (current.remove(&app.uuid).unwrap_or_default(), connections.remove(&app.uuid));
        let summary = of_application(&call, &app, &own.0, own.1.unwrap_or_default());
        match &app.stack_uuid {
            Some(stack) => services.entry(stack.clone()).or_default().push((stacks::counts(&app), summary)),
            None => all.push(summary),
        }
    }
    all.extend(stacks.iter().map(|stack| of_stack(stack, services.remove(&stack.uuid).unwrap_or_default())));
    all.sort_by_cached_key(|it| it.name.to_lowercase());
    fields.slice(all)
}

fn grouped<K: Eq + std::hash::Hash, T>(all: Vec<T>, key: impl Fn(&T) -> K) -> HashMap<K, Vec<T>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    all.into_iter().for_each(|it| groups.entry(key(&it)).or_default().push(it));
    groups
}

fn of_application(
    call: &Call,
    app: &Application,
    current: &[Deployment],
    connections: Vec<Connection>,
) -> Summary {
    let (status, replicas) = applications::status(call, current);
    let edge = |Connection { uuid, target_uuid, target_name, protocol, port, variable, .. }| Edge {
        uuid,
        target_uuid,
        target_name,
        protocol,
        port,
        variable,
    };
    Summary {
        uuid: app.uuid.to_string(),
        kind: ResourceKind::Application,
        name: app.name.clone(),
        environment_uuid: app.home_uuid.clone(),
        status: status.into(),
        source: Some(app.spec.source.to_string()),
        fqdn: app.spec.routing.urls(),
        is_wanted: !replicas.is_empty(),
        replicas: app.spec.scale.replicas(),
        serving: replicas.iter().filter(|it| it.serving).count() as u32,
        parts: vec![Part {
            uuid: app.uuid.clone(),
            name: app.name.clone(),
            address: app.spec.endpoint_port().map(|_| format!("{}.{}.{ZONE}", app.service, app.namespace)),
            connections: connections.into_iter().map(edge).collect(),
        }],
    }
}

/// Each service comes with whether it counts for the stack's health.
fn of_stack(stack: &Stack, services: Vec<(bool, Summary)>) -> Summary {
    let status = stacks::status(&Vec::from_iter(services.iter().map(|(counts, it)| (*counts, &*it.status))));
    let urls = Vec::from_iter(services.iter().filter_map(|(_, it)| it.fqdn.as_deref())).join(",");
    let lasting = || services.iter().map(|(_, it)| it).filter(|it| it.status != "exited:completed");
    Summary {
        uuid: stack.uuid.to_string(),
        kind: if stack.engine.is_some() { ResourceKind::Database } else { ResourceKind::Service },
        name: stack.name.clone(),
        environment_uuid: stack.environment_uuid.clone(),
        status: status.into(),
        source: stack.engine.map(|engine| engine.name().into()),
        fqdn: Some(urls).filter(|urls| !urls.is_empty()),
        is_wanted: lasting().any(|it| it.is_wanted),
        replicas: lasting().map(|it| it.replicas).sum(),
        serving: lasting().map(|it| it.serving).sum(),
        parts: services.into_iter().flat_map(|(_, it)| it.parts).collect(),
    }
}
