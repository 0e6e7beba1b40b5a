//! Keeps a certificate for every domain that is held for HTTPS.
//!
//! The control plane is the only ACME client, so a certificate is ordered once, however many hosts serve it.

mod order;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use tokio::sync::Mutex;

use crate::{
    clock::Timestamp,
    drivers::{Drivers, Due},
    error::Result,
    ids::{CertificateId, ClusterId, TeamId},
    model::Domain,
    serve::Context,
    store::{Order, Tx},
};

pub const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

#[derive(Debug, Clone)]
pub struct AcmeOptions {
    pub directory: String,
    /// For the authority's notices.
    pub email: Option<String>,
    /// A file with the CA of the directory's own certificate, in place of the system's.
    pub ca: Option<PathBuf>,
}

struct Authority {
    options: AcmeOptions,
    /// So that orders which begin together make one account.
    signing_up: Mutex<()>,
}

/// How the orders differ from those that there should be.
#[derive(Default)]
struct Changes {
    missing: Vec<(TeamId, Domain)>,
    needless: Vec<Order>,
    expired: Vec<(TeamId, CertificateId)>,
    due: Vec<Domain>,
    next: Option<Timestamp>,
}

pub async fn keep_certificates(context: Context, options: AcmeOptions) {
    let authority = Arc::new(Authority { options, signing_up: Mutex::default() });
    let drivers = Drivers { what: "certificate orders", most_at_once: 8, pause: context.timing.poll };
    drivers.run(context, due, |context, domain| order::drive(context, authority.clone(), domain)).await;
}

async fn due(context: Context) -> Result<Due<Domain>> {
    let Changes { missing, needless, expired, due, next } =
        changes(&context, &mut context.store.read().await?).await?;
    if !(missing.is_empty() && needless.is_empty() && expired.is_empty()) {
        let mut tx = context.store.write().await?;
        let Changes { missing, needless, expired, .. } = changes(&context, &mut tx).await?;
        for order in needless {
            tx.close_order(&order).await?;
        }
        for (team, domain) in missing {
            let key = rcgen::KeyPair::generate().context("cannot make a key")?;
            tx.open_order(team, &domain, &key.serialize_pem().into()).await?;
        }
        for (team, certificate) in expired {
            tx.delete_certificate(team, &certificate).await?;
        }
        tx.commit().await?;
    }
    Ok(Due { now: due, next })
}

async fn changes(context: &Context, tx: &mut Tx) -> Result<Changes> {
    let (certificates, domains, mut changes) =
        (tx.certificates().await?, tx.secure_domains().await?, Changes::default());
    let (mut times, mut uncovered) = (Vec::new(), BTreeMap::new());
    let own = tx.own_domain().await?.filter(|_| context.serves_https);
    let domains = domains.into_iter().map(|it| (it.team_id, it.name, Some(it.cluster_uuid)));
    let domains = Vec::from_iter(domains.chain(own.map(|(team, name)| (team, name, None))));
    for (team, name, cluster) in &domains {
        match certificates.of(*team, name).map(|it| it.coverage.renews_at()) {
            Some(later) if !later.has_passed() => times.push(later),
            _ => {
                // With nothing to answer it, a challenge would only count against the authority's limits.
                let is_answered = cluster.as_ref().is_none_or(|cluster| has_ingress(context, cluster));
                *uncovered.entry((*team, name.clone())).or_insert(false) |= is_answered;
            }
        }
    }
    for order in tx.orders().await? {
        match uncovered.remove(&(order.team_id, order.domain.clone())) {
            None => changes.needless.push(order),
            Some(true) if order.attempt_at.has_passed() => changes.due.push(order.domain),
            Some(_) => times.push(order.attempt_at.max(Timestamp::now() + Duration::from_secs(1))),
        }
    }
    // One that is no longer used is kept while it lasts, for a domain that comes back.
    for old in
        certificates.all.iter().filter(|it| !it.coverage.is_uploaded && it.coverage.not_after.has_passed())
    {
        if !domains.iter().any(|(_, domain, _)| old.coverage.names.iter().any(|name| name == domain.as_str()))
        {
            changes.expired.push((old.team_id, old.uuid.clone()));
        }
    }
    Ok(Changes { missing: uncovered.into_keys().collect(), next: times.into_iter().min(), ..changes })
}

fn has_ingress(context: &Context, cluster: &ClusterId) -> bool {
    context.fleet.view(cluster).read(|view| view.servers.keys().any(|it| view.is_usable(it)))
}
