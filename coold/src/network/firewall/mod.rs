//! The firewall primitives: saved rules, kept in one nftables table that is always replaced whole.

mod ruleset;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use coolmesh_mesh::SharedView;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::{ContainerName, RuleId},
    primitives::{Allowed, FirewallAllow, FirewallList, FirewallRevoke, Output},
};
use tokio::sync::Mutex;

use super::Overlay;
use crate::{data_dir::Stored, process};

const MAX_RULES: usize = 10_000;

pub struct Firewall {
    overlay: Overlay,
    view: SharedView,
    state: Mutex<State>,
}

struct State {
    rules: Stored<BTreeMap<RuleId, FirewallAllow>>,
    /// The TCP ports that running containers have on the host.
    published: BTreeMap<ContainerName, Vec<u16>>,
    /// The script that the kernel last accepted.
    applied: String,
}

impl Firewall {
    pub(super) fn open(folder: &Path, overlay: Overlay, view: SharedView) -> Result<Self> {
        let state = State {
            rules: Stored::open(folder.join("firewall.json"))?,
            published: BTreeMap::new(),
            applied: String::new(),
        };
        Ok(Self { overlay, view, state: Mutex::new(state) })
    }

    pub async fn allow(&self, rule: &FirewallAllow) -> Result<Allowed> {
        let mut state = self.state.lock().await;
        if state.rules.get().len() >= MAX_RULES && !state.rules.get().contains_key(&rule.id) {
            return Err(
                Failure::new(FailureKind::Invalid, format!("a host may hold {MAX_RULES} rules")).into()
            );
        }
        state.rules.update(|rules| rules.insert(rule.id.clone(), rule.clone())).await?;
        self.apply(&mut state).await?;
        Ok(Allowed { id: rule.id.clone(), output: String::new() })
    }

    pub async fn revoke(&self, request: &FirewallRevoke) -> Result<Output> {
        let mut state = self.state.lock().await;
        let removed = state.rules.update(|rules| rules.remove(&request.id)).await?;
        // Applied either way: "not found" must mean that the kernel does not have it.
        self.apply(&mut state).await?;
        let missing =
            || Failure::new(FailureKind::NotFound, format!("firewall rule not found: {}", request.id));
        Ok(removed.map(|_| Output::default()).ok_or_else(missing)?)
    }

    pub async fn list(&self, filter: &FirewallList) -> Vec<FirewallAllow> {
        let matches = |rule: &&FirewallAllow| {
            filter.namespace.is_empty() || rule.namespace.as_str() == filter.namespace
        };
        self.state.lock().await.rules.get().values().filter(matches).cloned().collect()
    }

    pub async fn set_published(&self, container: &ContainerName, ports: Vec<u16>) -> Result<()> {
        let mut state = self.state.lock().await;
        let before = if ports.is_empty() {
            state.published.remove(container)
        } else {
            state.published.insert(container.clone(), ports.clone())
        };
        if before.unwrap_or_default() == ports { Ok(()) } else { self.apply(&mut state).await }
    }

    /// Resolves the rules against the present facts.
    pub(super) async fn sync(&self) -> Result<()> {
        self.apply(&mut *self.state.lock().await).await
    }

    /// Loads the table even if nothing changed, in case it was flushed or edited.
    pub(super) async fn reapply(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        state.applied.clear();
        self.apply(&mut state).await
    }

    async fn apply(&self, state: &mut State) -> Result<()> {
        let published = state.published.values().flatten().copied();
        let script = ruleset::render(self.overlay, state.rules.get().values(), published, &self.view.read());
        if script != state.applied {
            nft(&script).await?;
            state.applied = script;
        }
        Ok(())
    }
}

pub async fn remove_table() -> Result<()> {
    // Declaring it first makes deleting it succeed when it is not there.
    nft(&format!("table {0}\ndelete table {0}\n", ruleset::TABLE)).await
}

async fn nft(script: &str) -> Result<()> {
    process::run("nft", &["-f", "-"], script).await.map(drop).context("cannot load the firewall")
}
