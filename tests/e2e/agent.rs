//! Commands to one host through Flux's socket, written as the JSON that a caller would send.

use anyhow::{Result, bail, ensure};
use coolmesh_lab::Flux;
use coolmesh_schema::{names::HostId, primitives::Primitive};
use serde_json::Value;

use crate::scene::Scene;

pub struct Agent {
    pub name: String,
    pub id: HostId,
    flux: Flux,
}

impl Scene {
    pub fn agent(&self, name: &str) -> Result<Agent> {
        Ok(Agent { name: name.into(), id: self.manifest()?.host(name)?.id()?.clone(), flux: self.flux()? })
    }
}

impl Agent {
    pub fn call<P: Primitive>(&self, fields: Value) -> Result<P::Reply> {
        self.flux.dispatch(&self.id, &serde_json::from_value::<P>(fields)?)
    }

    /// The command must fail, with these words in its cause.
    pub fn refuses<P: Primitive>(&self, fields: Value, cause: &str) -> Result<()> {
        let Err(error) = self.call::<P>(fields) else { bail!("{} was not refused", P::VERB) };
        ensure!(error.to_string().contains(cause), "not {cause:?}: {error:#}");
        Ok(())
    }
}
