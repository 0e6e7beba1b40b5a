//! Keeps one part of one connected host's configuration as wanted.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use coolmesh_schema::{
    names::HostId,
    pki::Fingerprint,
    primitives::{FirewallList, FirewallRevoke, IngressApply, IngressFiles, MAX_INGRESS_FILE_CHANGES},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    Part, SharedView, caddy,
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
/// Of files in one command, well inside what Flux takes.
const BYTES_AT_ONCE: usize = 1 << 20;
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
            Part::Ingress => false,
            Part::Routes => a.files != b.files,
        }
    }

    async fn apply(&self, wanted: &Wanted) -> Result<(), CallError> {
        let (flux, host) = (&self.context.flux, &self.host);
        match self.part {
            Part::Firewall => apply_rules(flux, host, wanted).await,
            Part::Ingress => {
                let request = IngressApply { tls: true, ..IngressApply::json(caddy::config()) };
                flux.call(host, &request, INGRESS_TIMEOUT).await.map(drop)
            }
            Part::Routes => apply_files(flux, host, wanted).await,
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

/// A route that changes has its new file before it loses its old one, so no request finds none.
async fn apply_files(flux: &Flux, host: &HostId, wanted: &Wanted) -> Result<(), CallError> {
    let mut has = flux.call(host, &IngressFiles { list: true, ..IngressFiles::default() }, CALL).await?.files;
    let (mut request, mut bytes) = (IngressFiles::default(), 0);
    for (name, content) in
        wanted.files.iter().filter(|(name, it)| has.remove(*name) != Some(Fingerprint::of(&it.0)))
    {
        request.put.insert(name.clone(), content.clone());
        bytes += name.as_str().len() + content.0.len();
        if bytes > BYTES_AT_ONCE || request.put.len() == MAX_INGRESS_FILE_CHANGES {
            flux.call(host, &std::mem::take(&mut request), CALL).await?;
            bytes = 0;
        }
    }
    if !request.put.is_empty() {
        flux.call(host, &request, CALL).await?;
    }
    for names in Vec::from_iter(has.into_keys()).chunks(MAX_INGRESS_FILE_CHANGES / 2) {
        flux.call(host, &IngressFiles { delete: names.into(), ..IngressFiles::default() }, CALL).await?;
    }
    Ok(())
}
