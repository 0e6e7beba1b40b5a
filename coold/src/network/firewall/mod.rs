//! The firewall primitives: saved rules, resolved against the facts again whenever either changes.

mod chains;
mod grants;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::OnceLock,
};

use anyhow::{Result, bail};
use coolmesh_mesh::{Mesh, View};
use coolmesh_schema::{
    facts::MemberState,
    failure::{Failure, FailureKind},
    names::ContainerName,
    primitives::{Allowed, FirewallAllow, FirewallList, FirewallRevoke, Output, PortMapping},
};
use ipnet::Ipv4Net;
use tokio::sync::Mutex;

use super::{
    Overlay,
    rules::{self, Rules, SharedRules},
    table::{Family, Table},
};
use crate::data_dir::Stored;

const MAX_RULES: usize = 10_000;

pub struct Firewall {
    pub(super) table: Table,
    overlay: Overlay,
    mesh: Mesh,
    state: Mutex<State>,
    shared: OnceLock<SharedRules>,
}

struct State {
    rules: Stored<Rules>,
    /// The host's ports that running containers have. Saved, so that none closes while coold starts.
    published: Stored<BTreeMap<ContainerName, Vec<PortMapping>>>,
    /// The subnets of hosts whose tunnels did not answer when they were last tried.
    silent: BTreeSet<Ipv4Net>,
}

impl Firewall {
    pub(super) fn open(folder: &Path, overlay: Overlay, mesh: &Mesh) -> Result<Self> {
        let state = Mutex::new(State {
            rules: Stored::open(rules::file(folder))?,
            published: Stored::open(folder.join("published.json"))?,
            silent: BTreeSet::new(),
        });
        Ok(Self {
            table: Table::open(Family::INET)?,
            overlay,
            mesh: mesh.clone(),
            state,
            shared: OnceLock::new(),
        })
    }

    /// Keeps `rules` up to date from now on.
    pub fn share(&self, rules: SharedRules) {
        self.shared.get_or_init(|| rules);
    }

    pub async fn allow(&self, rule: &FirewallAllow) -> Result<Allowed> {
        let mut state = self.state.lock().await;
        if state.rules.get().len() >= MAX_RULES && !state.rules.get().contains_key(&rule.id) {
            bail!(Failure::new(FailureKind::Invalid, format!("a host may hold {MAX_RULES} rules")));
        }
        self.change(&mut state, |rules| rules.insert(rule.id.clone(), rule.clone())).await?;
        Ok(Allowed { id: rule.id.clone(), output: grants::remark(rule, &self.mesh.view().read()) })
    }

    pub async fn revoke(&self, request: &FirewallRevoke) -> Result<Output> {
        // The table is loaded either way: "not found" must mean that the kernel does not have it.
        if self.change(&mut *self.state.lock().await, |rules| rules.remove(&request.id)).await?.is_none() {
            bail!(Failure::new(FailureKind::NotFound, format!("firewall rule not found: {}", request.id)));
        }
        Ok(Output::default())
    }

    pub async fn list(&self, filter: &FirewallList) -> Vec<FirewallAllow> {
        let matches = |rule: &&FirewallAllow| {
            filter.namespace.is_empty() || rule.namespace.as_str() == filter.namespace
        };
        self.state.lock().await.rules.get().values().filter(matches).cloned().collect()
    }

    pub(super) async fn count(&self) -> usize {
        self.state.lock().await.rules.get().len()
    }

    pub(super) async fn set_published(&self, container: &ContainerName, ports: &[PortMapping]) -> Result<()> {
        let mut state = self.state.lock().await;
        if state.published.get().get(container).map_or(&[][..], Vec::as_slice) == ports {
            return Ok(());
        }
        let set = |all: &mut BTreeMap<_, _>| match ports {
            [] => all.remove(container),
            _ => all.insert(container.clone(), ports.to_vec()),
        };
        state.published.update(set).await?;
        self.apply(&state).await
    }

    pub(super) async fn set_silent(&self, subnets: BTreeSet<Ipv4Net>) -> Result<()> {
        let mut state = self.state.lock().await;
        if state.silent == subnets {
            return Ok(());
        }
        state.silent = subnets;
        self.apply(&state).await
    }

    /// Resolves the rules against the present facts.
    pub(super) async fn sync(&self) -> Result<()> {
        self.apply(&*self.state.lock().await).await
    }

    async fn change<T>(&self, state: &mut State, change: impl FnOnce(&mut Rules) -> T) -> Result<T> {
        let result = state.rules.update(change).await?;
        // DNS comes second, so that it gives out no name that cannot be reached yet.
        let applied = self.apply(state).await;
        if let Some(shared) = self.shared.get() {
            shared.set(state.rules.get().values().cloned());
        }
        applied.map(|()| result)
    }

    async fn apply(&self, state: &State) -> Result<()> {
        let chains = {
            let view = self.mesh.view().read();
            let grants = grants::resolve(state.rules.get().values(), &view, self.overlay.subnet);
            let address = |name: &ContainerName| Some(view.container(self.mesh.id(), name.as_str())?.address);
            let published = state.published.get().iter();
            let published: Vec<_> =
                published.filter_map(|(name, ports)| Some((address(name)?, &ports[..]))).collect();
            let gone = &down_subnets(&view) & &state.silent;
            drop(view);
            chains::render(self.overlay, &grants, &published, &gone)
        };
        self.table.load(chains).await
    }
}

/// Of the hosts that run containers and are down in the mesh.
pub(super) fn down_subnets(view: &View) -> BTreeSet<Ipv4Net> {
    let down = view.members().filter(|member| member.state == MemberState::Down);
    down.filter_map(|member| view.host(&member.id))
        .filter(|host| host.wireguard.is_some())
        .map(|host| host.subnet)
        .collect()
}
