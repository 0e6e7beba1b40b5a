//! The body of a dispatch. Nothing here is checked, so that a test can send what Flux must refuse.

use std::{
    process,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use coolmesh_schema::{names::HostId, primitives::Primitive};
use serde::Serialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

#[derive(Debug, Clone, Serialize)]
pub struct Call {
    host_id: HostId,
    pub request_id: String,
    command: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fence: Option<Value>,
}

impl Call {
    /// The command holds its own `type`. The request id is a new one.
    pub fn new(host: &HostId, command: Value) -> Self {
        Self::with_command(host, to_raw_value(&command).expect("a JSON value is JSON"))
    }

    pub fn of(host: &HostId, primitive: &impl Primitive) -> Self {
        Self::with_command(host, primitive.to_command())
    }

    fn with_command(host: &HostId, command: Box<RawValue>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let request_id = format!("lab-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        Self { host_id: host.clone(), request_id, command, timeout_ms: None, fence: None }
    }

    pub fn id(self, request_id: &str) -> Self {
        Self { request_id: request_id.into(), ..self }
    }

    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout_ms: Some(limit.as_millis().try_into().unwrap_or(u64::MAX)), ..self }
    }

    pub fn fence(self, scope: &str, epoch: u64) -> Self {
        Self { fence: Some(json!({"scope": scope, "epoch": epoch})), ..self }
    }

    pub(super) fn time_limit(&self) -> Option<Duration> {
        self.timeout_ms.map(Duration::from_millis)
    }
}
