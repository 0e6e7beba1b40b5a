//! One attempt at one order, by HTTP-01. An attempt that is cut off is carried on by the next.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow, bail};
use instant_acme::{
    Account, AccountCredentials, AuthorizationStatus, ChallengeStatus, ChallengeType, Identifier, NewAccount,
    NewOrder, OrderStatus, RetryPolicy,
};
use tokio::time::timeout;

use super::{AcmeOptions, Authority};
use crate::{
    clock::Timestamp,
    error::Result,
    fleet::Part,
    ids::ClusterId,
    model::{Bundle, Domain},
    serve::Context,
    store::Order,
};

const ATTEMPT_LIMIT: Duration = Duration::from_secs(600);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
/// Minutes after each failure. Let's Encrypt allows a name five failed validations an hour.
const PAUSES: [u64; 5] = [1, 5, 15, 45, 120];

pub async fn drive(context: Context, authority: Arc<Authority>, domain: Domain) -> Result<()> {
    let Some(mut order) = context.store.read().await?.order(&domain).await? else { return Ok(()) };
    let outcome = timeout(ATTEMPT_LIMIT, attempt(&context, &authority, &mut order)).await;
    let mut tx = context.store.write().await?;
    match outcome.context("the authority did not answer in time").flatten() {
        Ok(bundle) => {
            tx.add_certificate(order.team_id, &bundle).await?;
            tx.close_order(&order).await?;
            let news = format!("{domain} has a certificate until {}", bundle.coverage.not_after.rfc3339());
            tx.record_for_domain(&domain, "certificate.issued", &news).await?;
        }
        Err(error) => {
            let cause = format!("{error:#}");
            tracing::warn!(%domain, cause, "cannot get a certificate");
            if cause.contains("accountDoesNotExist") {
                tx.set_acme_account(&authority.options.directory, None::<&()>).await?;
            }
            tx.record_for_domain(
                &domain,
                "certificate.failed",
                &format!("No certificate for {domain}: {cause}"),
            )
            .await?;
            let pause = Duration::from_mins(PAUSES[(order.failures as usize).min(PAUSES.len() - 1)]);
            let (failures, attempt_at) = (order.failures + 1, Timestamp::now() + pause);
            (order.token, order.answer, order.error, order.failures, order.attempt_at) =
                (None, None, Some(cause), failures, attempt_at);
            tx.update_order(&order).await?;
        }
    }
    tx.commit().await
}

async fn attempt(context: &Context, authority: &Authority, stored: &mut Order) -> anyhow::Result<Bundle> {
    let account = account(context, authority).await?;
    let mut earlier = None;
    if let Some(url) = &stored.url {
        earlier = account.order(url.clone()).await.ok();
        earlier.take_if(|order| order.state().status == OrderStatus::Invalid);
    }
    let mut order = match earlier {
        Some(order) => order,
        None => account.new_order(&NewOrder::new(&[Identifier::Dns(stored.domain.to_string())])).await?,
    };
    stored.url = Some(order.url().into());
    save(context, stored).await?;

    if order.state().status == OrderStatus::Pending {
        answer_challenge(context, &mut order, stored).await?;
        let ready = order.poll_ready(&POLLING).await;
        if !matches!(ready, Ok(OrderStatus::Ready)) {
            let detail = failed_challenge(&mut order).await;
            bail!(
                detail
                    .or(ready.err().map(|error| error.to_string()))
                    .unwrap_or("the authority refused the order".into())
            );
        }
    }
    let key = context.store.read().await?.order_key(stored)?;
    if order.state().status == OrderStatus::Ready {
        let mut request = rcgen::CertificateParams::new([stored.domain.to_string()])?;
        request.distinguished_name = rcgen::DistinguishedName::new();
        order
            .finalize_csr(request.serialize_request(&rcgen::KeyPair::from_pem(key.expose())?)?.der())
            .await?;
    }
    let chain = order.poll_certificate(&POLLING).await?;
    // An order whose certificate is no good would give the same one again.
    stored.url = None;
    Bundle::new(&chain, key.expose(), false)
        .map_err(|(_, why)| anyhow!("the authority's certificate is refused: {why}"))
}

async fn answer_challenge(
    context: &Context,
    order: &mut instant_acme::Order,
    stored: &mut Order,
) -> anyhow::Result<()> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await.context("the order has no authorization")??;
    if authorization.status != AuthorizationStatus::Pending {
        return Ok(());
    }
    let mut challenge =
        authorization.challenge(ChallengeType::Http01).context("the authority offers no HTTP-01")?;
    let is_token = (1..=255).contains(&challenge.token.len())
        && challenge.token.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    anyhow::ensure!(is_token, "the authority's token is not base64url");
    (stored.token, stored.answer) =
        (Some(challenge.token.clone()), Some(challenge.key_authorization().as_str().into()));
    save(context, stored).await?;

    // The authority may ask any host that the domain points at.
    let mut tx = context.store.read().await?;
    let domains = tx.secure_domains().await?.into_iter().filter(|domain| domain.name == stored.domain);
    let clusters = Vec::from_iter(domains.map(|domain| domain.cluster_uuid));
    let is_own = tx.own_domain().await?.is_some_and(|(_, own)| own == stored.domain);
    let homes = if is_own { tx.home_clusters().await? } else { Vec::new() };
    drop(tx);
    for cluster in clusters {
        await_ingresses(context, &cluster).await?;
    }
    // A control node most likely answers for itself, so a broken ingress must not stop this one.
    for cluster in homes.iter().filter(|it| super::has_ingress(context, it)) {
        let _ = timeout(context.timing.reconnect, await_ingresses(context, cluster)).await;
    }
    if challenge.status == ChallengeStatus::Pending {
        challenge.set_ready().await?;
    }
    Ok(())
}

async fn await_ingresses(context: &Context, cluster: &ClusterId) -> anyhow::Result<()> {
    let revision = context.store.read().await?.revision(cluster).await?;
    let applied = |view: &crate::fleet::View| view.require_applied(revision, &[Part::Ingress, Part::Routes]);
    context.fleet.view(cluster).settle(context.timing, applied).await.map_err(|why| anyhow!(why))
}

/// The authority's own words, which say what it found at the domain.
async fn failed_challenge(order: &mut instant_acme::Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.as_ref()?.detail.clone())
}

async fn save(context: &Context, order: &Order) -> Result<()> {
    let mut tx = context.store.write().await?;
    tx.update_order(order).await?;
    tx.commit().await
}

async fn account(
    context: &Context,
    Authority { options, signing_up }: &Authority,
) -> anyhow::Result<Account> {
    let (_turn, AcmeOptions { directory, email, ca }) = (signing_up.lock().await, options);
    let unreached = || format!("cannot use the ACME directory {directory}");
    let builder =
        ca.as_ref().map_or_else(Account::builder, Account::builder_with_root).with_context(unreached)?;
    let known: Option<AccountCredentials> = context.store.read().await?.acme_account(directory).await?;
    if let Some(credentials) = known {
        return builder.from_credentials(credentials).await.with_context(unreached);
    }
    let contact = email.as_ref().map(|email| format!("mailto:{email}"));
    let contact = Vec::from_iter(contact.as_deref());
    let new = NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
    let (account, credentials) =
        builder.create(&new, directory.clone(), None).await.with_context(unreached)?;
    let mut tx = context.store.write().await?;
    tx.set_acme_account(directory, Some(&credentials)).await?;
    tx.commit().await?;
    Ok(account)
}
