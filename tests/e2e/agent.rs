//! Commands to one host through Flux's socket, written as the JSON that a caller would send.

use anyhow::{Context, Result, bail, ensure};
use coolmesh_lab::{Answer, Call, Flux, Streamed};
use coolmesh_schema::{failure::FailureKind, names::HostId, primitives::Primitive};
use serde_json::Value;

use crate::scene::Scene;

pub struct Agent {
    pub name: String,
    pub id: HostId,
    pub flux: Flux,
}

impl Scene {
    pub fn agent(&self, name: &str) -> Result<Agent> {
        Ok(Agent::new(name, self.manifest()?.host(name)?.id()?.clone(), self.flux()?))
    }
}

impl Agent {
    pub fn new(name: &str, id: HostId, flux: Flux) -> Self {
        Self { name: name.into(), id, flux }
    }

    /// Not yet sent, so that it can be given an id, a timeout or a fence.
    pub fn command(&self, command: Value) -> Call {
        Call::new(&self.id, command)
    }

    pub fn send(&self, command: Value) -> Result<Answer> {
        self.flux.send(&self.command(command))
    }

    /// The reply to a command that must succeed.
    pub fn ok(&self, command: Value) -> Result<Value> {
        let what = format!("{} on {}", command["type"], self.name);
        self.send(command)?.data().context(what)
    }

    /// The command must fail with this kind, and with these words in its cause.
    pub fn rejects(&self, command: Value, kind: FailureKind, cause: &str) -> Result<()> {
        let what = format!("{:.300} on {}", command.to_string(), self.name);
        self.send(command)?.refused(kind, cause).context(what)
    }

    /// Flux itself must turn the command away, and name this field.
    pub fn finds_bad(&self, command: Value, field: &str) -> Result<()> {
        let answer = self.send(command)?;
        ensure!(answer.status == 422 && answer.message().contains(&format!(": {field}: ")), "{answer:?}");
        Ok(())
    }

    pub fn stream(&self, command: Value) -> Result<Streamed> {
        self.flux.stream(&self.command(command))
    }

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
