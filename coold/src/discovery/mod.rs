//! What this host tells the mesh about itself, and what it can be asked about the others.

mod comeback;
pub mod probe;
mod registry;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
pub use comeback::withhold_superseded;
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    facts::Table,
    primitives::{CorrosionTables, HostedEndpoint, MeshWatch, Output, ServicesEndpoints, WatchPage},
    stream::Item,
};
pub use registry::{Observed, Registry};
use serde_json::json;

use crate::call::Call;

/// A streamed watch sends a page this often even if nothing changes, with fresh round trips and lags.
const QUIET_PAGE_INTERVAL: Duration = Duration::from_secs(10);

/// Read-only questions to the replica.
pub struct Replica {
    pub mesh: Mesh,
    pub folder: PathBuf,
}

impl Replica {
    pub fn endpoints(&self, filter: &ServicesEndpoints) -> Vec<HostedEndpoint> {
        let view = self.mesh.view().read();
        let mut found: Vec<_> = view
            .endpoints()
            .filter(|(_, endpoint)| filter.namespace.as_ref().is_none_or(|name| *name == endpoint.namespace))
            .filter(|(_, endpoint)| filter.service.as_ref().is_none_or(|name| *name == endpoint.service))
            .map(|(host, endpoint)| HostedEndpoint {
                host_id: host.clone(),
                host_alive: view.is_alive(host),
                endpoint: endpoint.clone(),
            })
            .collect();
        drop(view);
        found.sort_unstable_by(|a, b| (&a.host_id, &a.endpoint.id).cmp(&(&b.host_id, &b.endpoint.id)));
        found
    }

    /// A plain call gets one page. A streamed one gets each page as an item, until it is cancelled.
    pub async fn watch(&self, request: &MeshWatch, call: &Call) -> Result<WatchPage> {
        let mut page = self.mesh.watch(request.cursor.clone(), Duration::from_millis(request.wait_ms)).await;
        while call.is_streamed() {
            let cursor = page.cursor.clone();
            call.emit(Item::Page(page)).await?;
            page = self.mesh.watch(Some(cursor), QUIET_PAGE_INTERVAL).await;
        }
        Ok(page)
    }

    pub async fn tables(&self, request: &CorrosionTables) -> Result<Output> {
        let (folder, limit) = (self.folder.clone(), request.limit.clamp(1, 1000) as usize);
        let dump = move |table: Table| {
            let found = coolmesh_mesh::query(
                &folder,
                &format!("SELECT * FROM {} LIMIT {limit}", table.name()),
                limit,
            )?;
            Ok(json!({"name": table.name(), "columns": found.columns, "rows": found.rows}))
        };
        let tables =
            tokio::task::spawn_blocking(|| Table::ALL.into_iter().map(dump).collect::<Result<Vec<_>>>());
        Ok(Output { output: json!({"limit": limit, "tables": tables.await??}).to_string() })
    }
}
