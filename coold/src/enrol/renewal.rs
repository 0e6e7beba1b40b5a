//! Renews the token and the certificate long before either runs out.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use coolmesh_mesh::Mesh;
use coolmesh_schema::{enrolment::Enrolment, secret::Secret};
use time::OffsetDateTime;
use tokio::sync::watch;

use super::{Membership, Token, certificate_expiry, token::Claims};
use crate::{data_dir::DataDir, wait::Backoff};

/// However often Flux refuses a fresh token, the control plane is asked no more often than this.
const LEAST_INTERVAL: Duration = Duration::from_secs(5);
/// Between looks for a certificate that `coold join --identity` has saved.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);
const WARNING_INTERVAL: time::Duration = time::Duration::DAY;
const WARN_WITHIN: time::Duration = time::Duration::days(60);

pub struct Renewal {
    pub dir: DataDir,
    pub key: Secret,
    pub mesh: Mesh,
    pub mesh_address: SocketAddr,
    pub token: Arc<Token>,
    pub current: watch::Sender<Enrolment>,
}

impl Renewal {
    pub async fn run(self, membership: Membership) {
        if membership.listener.is_some() {
            self.ask_control_plane(membership).await
        } else {
            self.follow_disk().await
        }
    }

    async fn ask_control_plane(&self, mut membership: Membership) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut due = self.token.load().map_or(Duration::ZERO, |(jwt, _)| until_half_spent(&jwt, Some(now)));
        loop {
            tokio::time::timeout(due, self.token.stale.notified()).await.ok();
            let mut backoff = Backoff::up_to(Duration::from_secs(30));
            due = loop {
                match self.renew(&mut membership).await {
                    // Counted from now, not by the wall clock, which may be wrong.
                    Ok(jwt) => break until_half_spent(&jwt, None),
                    Err(error) => tracing::warn!("cannot renew this host's credentials: {error:#}"),
                }
                backoff.pause().await;
            };
            tokio::time::sleep(LEAST_INTERVAL).await;
        }
    }

    async fn renew(&self, membership: &mut Membership) -> Result<Secret> {
        let jwt = membership.renew(&self.key, self.mesh_address).await?;
        let saved = self.token.renew(&jwt);
        self.adopt(&membership.enrolment)?;
        saved.and_then(|()| membership.save(&self.dir)).map(|()| jwt)
    }

    /// With no control plane of ours, it is the operator who renews.
    async fn follow_disk(&self) {
        let mut next_warning = OffsetDateTime::UNIX_EPOCH;
        loop {
            let adopted = Membership::load(&self.dir).and_then(|saved| self.adopt(&saved.enrolment));
            let now = OffsetDateTime::now_utc();
            match adopted.and_then(|()| certificate_expiry(&self.current.borrow())) {
                Ok(end) if end - now < WARN_WITHIN && next_warning <= now => {
                    let mend = "renew it with `coold mesh issue` and `coold join --identity`";
                    tracing::warn!("this host's certificate lasts until {}; {mend}", end.date());
                    next_warning = now + WARNING_INTERVAL;
                }
                Ok(_) => {}
                Err(error) => tracing::warn!("cannot use this host's saved identity: {error:#}"),
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    fn adopt(&self, enrolment: &Enrolment) -> Result<()> {
        if *enrolment != *self.current.borrow() {
            self.mesh.set_certificate(enrolment.certificate.clone())?;
            self.mesh.add_seeds(enrolment.seeds.clone());
            self.current.send_replace(enrolment.clone());
        }
        Ok(())
    }
}

/// How long from `now` (by default, from its issue) until half of the token's life is over.
fn until_half_spent(jwt: &Secret, now: Option<u64>) -> Duration {
    let Some(Claims { iat, exp, .. }) = Claims::of(jwt) else { return Duration::ZERO };
    let age = now.map_or(0, |now| now.saturating_sub(iat));
    Duration::from_secs((exp.saturating_sub(iat) / 2).saturating_sub(age))
}

#[cfg(test)]
mod tests {
    use super::{super::token::tests::jwt, *};

    #[test]
    fn a_token_is_renewed_at_half_its_life_whatever_the_clock_says() {
        let seconds = |now| until_half_spent(&jwt("h", 10_000), now).as_secs();
        assert_eq!(seconds(None), 1800);
        assert_eq!(seconds(Some(10_600)), 1200);
        assert_eq!(seconds(Some(99_999)), 0);
        assert_eq!(seconds(Some(0)), 1800);
        assert_eq!(until_half_spent(&"junk".to_owned().into(), None), Duration::ZERO);
    }
}
