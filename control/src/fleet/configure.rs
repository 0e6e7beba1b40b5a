//! Keeps one part of one connected host's configuration as wanted.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coolmesh_schema::{
    names::HostId,
    primitives::{FirewallList, FirewallRevoke, IngressApply},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    Part, SharedView,
    view::Applied,
    wanted::{RULE_PREFIX, Wanted},
};
use crate::{
    flux::{CallError, Flux, or_gone},
    serve::Context,
    timing::CALL,
};

/// The first apply may pull Caddy's image, or make it.
const INGRESS_TIMEOUT: Duration = Duration::from_secs(600);
/// A failed apply may be a failed pull, and registries count those.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Configurer {
    pub context: Context,
    pub view: SharedView,
    pub wanted: watch::Receiver<Arc<Wanted>>,
    pub host: HostId,
    pub part: Part,
}

impl Configurer {
    pub async fn run(mut self) {
        let timing = self.context.timing;
        // What the host is known to have. It is forgotten at `recheck`, and when an attempt fails.
        let mut has: Option<Arc<Wanted>> = None;
        let (mut recheck, mut pause) = (Instant::now(), timing.poll);
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            let mut result = Ok(());
            if recheck <= Instant::now() || has.as_ref().is_none_or(|has| self.differs(has, &wanted)) {
                result = self.apply(&wanted).await;
                pause = if result.is_ok() { timing.poll } else { (pause * 2).min(LONGEST_PAUSE) };
                recheck = Instant::now() + if result.is_ok() { timing.slow_tick } else { pause };
            }
            has = result.is_ok().then(|| wanted.clone());
            self.report(result.map(|()| wanted.intent.revision));
            if let Ok(Err(_)) = timeout_at(recheck, self.wanted.changed()).await {
                return;
            }
        }
    }

    fn differs(&self, a: &Wanted, b: &Wanted) -> bool {
        match self.part {
            Part::Firewall => a.rules != b.rules,
            Part::Ingress => a.ingress != b.ingress,
        }
    }

    async fn apply(&self, wanted: &Wanted) -> Result<(), CallError> {
        let (flux, host) = (&self.context.flux, &self.host);
        match self.part {
            Part::Firewall => apply_rules(flux, host, wanted).await,
            Part::Ingress => {
                let request = IngressApply::json(wanted.ingress.clone());
                flux.call(host, &request, INGRESS_TIMEOUT).await.map(drop)
            }
        }
    }

    fn report(&self, result: Result<i64, CallError>) {
        self.view.update(|view| {
            let before = view.applied(&self.host, self.part);
            let now = match result {
                Ok(revision) => Applied { revision, error: None },
                Err(error) => Applied { revision: before.revision, error: Some(error.to_string()) },
            };
            if now == before || !view.is_connected(&self.host) {
                return false;
            }
            if let Some(error) = &now.error {
                tracing::warn!(host = view.name(&self.host), error, "cannot apply the {}", self.part.name());
            }
            view.applied.insert((self.host.clone(), self.part), now);
            true
        });
    }
}

async fn apply_rules(flux: &Flux, host: &HostId, wanted: &Wanted) -> Result<(), CallError> {
    let mut missing: BTreeMap<_, _> = wanted.rules.iter().collect();
    for rule in flux.call(host, &FirewallList::default(), CALL).await? {
        match wanted.rules.get(&rule.id) {
            Some(same) if *same == rule => drop(missing.remove(&same.id)),
            None if rule.id.as_str().starts_with(RULE_PREFIX) => {
                or_gone(flux.call(host, &FirewallRevoke { id: rule.id }, CALL).await)?;
            }
            _ => {}
        }
    }
    for rule in missing.into_values() {
        flux.call(host, rule, CALL).await?;
    }
    Ok(())
}
