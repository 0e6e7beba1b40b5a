//! What a server or an application has used, from the history that each host keeps of itself.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use coolmesh_schema::{
    names::HostId,
    primitives::{HostHistory, Sample},
};
use futures_util::{StreamExt, stream};

use super::{ASKED_AT_ONCE, ask};
use crate::{
    api::{
        fields::Fields,
        gate::{Call, List},
        servers,
        types::Usage,
    },
    error::Result,
    fleet::{APP_LABEL, SharedView},
};

pub async fn of_server(call: Call, _: Fields) -> Result<Json<Usage>> {
    let server = servers::find(&mut call.read().await?).await?;
    let view = call.fleet().view(&server.cluster_uuid);
    Ok(Json(read(&call, &view, server.uuid, &HostHistory::default()).await))
}

/// Of each server that has a replica now.
pub async fn of_application(call: Call, fields: Fields) -> Result<List<Usage>> {
    let mut rows = call.read().await?;
    let app = rows.app().await?;
    let plan = rows.serving(&app).await?.map(|serving| serving.plan).unwrap_or_default();
    drop(rows);
    let hosts = fields.slice(BTreeSet::from_iter(plan.into_iter().map(|replica| replica.host)))?.0;
    let request = HostHistory { labels: [(APP_LABEL.into(), app.uuid.to_string())].into() };
    let view = call.fleet().view(&app.cluster_uuid);
    let reads = Vec::from_iter(hosts.into_iter().map(|host| read(&call, &view, host, &request)));
    Ok(List(stream::iter(reads).buffered(ASKED_AT_ONCE).collect().await))
}

async fn read(call: &Call, view: &SharedView, host: HostId, request: &HostHistory) -> Usage {
    let server_name = view.read(|view| view.name(&host).to_owned());
    match ask(call, view, &host, request).await {
        Ok(history) => {
            let samples = if request.labels.is_empty() {
                history.host
            } else {
                total(history.containers.into_values())
            };
            Usage { server_name, step_seconds: history.step_seconds, samples, error: None }
        }
        Err(error) => Usage { server_name, step_seconds: 0, samples: Vec::new(), error: Some(error) },
    }
}

fn total(containers: impl Iterator<Item = Vec<Sample>>) -> Vec<Sample> {
    let mut sums = BTreeMap::new();
    for Sample { at, cpu_millis, memory_bytes, .. } in containers.flatten() {
        let sum = sums.entry(at).or_insert(Sample { at, ..Sample::default() });
        sum.cpu_millis = sum.cpu_millis.saturating_add(cpu_millis);
        sum.memory_bytes = sum.memory_bytes.saturating_add(memory_bytes);
    }
    sums.into_values().collect()
}
