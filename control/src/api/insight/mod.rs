//! Routes that only look: at the fleet, at what it uses, and at why it answers as it does.

pub mod dns;
pub mod inventory;
pub mod reach;
pub mod report;
pub mod topology;
pub mod usage;

use std::time::Duration;

use coolmesh_schema::{names::HostId, primitives::Primitive};

use super::gate::Call;
use crate::fleet::SharedView;

/// Somebody is watching, so a host that is slow to answer is left out.
const ASK_TIMEOUT: Duration = Duration::from_secs(3);
const ASKED_AT_ONCE: usize = 32;

async fn ask<P: Primitive>(
    call: &Call,
    view: &SharedView,
    host: &HostId,
    request: &P,
) -> Result<P::Reply, String> {
    if !view.read(|view| view.answers(host)) {
        return Err("it does not answer the control plane".into());
    }
    call.flux().ask(host, request, ASK_TIMEOUT).await.map_err(|error| error.to_string())
}
