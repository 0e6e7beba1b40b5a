//! Renews the token and the certificate long before either runs out.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use coolmesh_mesh::Mesh;
use coolmesh_schema::{enrolment::Enrolment, secret::Secret, token::HostClaims};
use tokio::sync::{Notify, watch};

use super::Membership;
use crate::{data_dir::DataDir, wait::Backoff};

/// However often Flux refuses a fresh token, the control plane is asked no more often than this.
const LEAST_INTERVAL: Duration = Duration::from_secs(5);

pub struct Renewal {
    pub dir: DataDir,
    pub key: Secret,
    pub mesh: Mesh,
    pub mesh_address: SocketAddr,
    pub current: watch::Sender<Enrolment>,
    /// Notified when Flux refuses the token.
    pub refused: Arc<Notify>,
}

impl Renewal {
    pub async fn run(self, mut membership: Membership) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut due = until_half_spent(&membership.enrolment.jwt, Some(now));
        loop {
            tokio::time::timeout(due, self.refused.notified()).await.ok();
            let mut backoff = Backoff::up_to(Duration::from_secs(30));
            while let Err(error) = self.renew(&mut membership).await {
                tracing::warn!("cannot renew this host's credentials: {error:#}");
                backoff.pause().await;
            }
            // Counted from now, not by the wall clock, which may be wrong.
            due = until_half_spent(&membership.enrolment.jwt, None);
            tokio::time::sleep(LEAST_INTERVAL).await;
        }
    }

    async fn renew(&self, membership: &mut Membership) -> Result<()> {
        *membership = membership.renewed(&self.key, self.mesh_address).await?;
        // Used before it is saved: a full disk must not cut the host off.
        self.current.send_replace(membership.enrolment.clone());
        self.mesh.set_certificate(membership.enrolment.certificate.clone())?;
        self.mesh.add_seeds(membership.enrolment.seeds.clone());
        membership.save(&self.dir)
    }
}

/// How long from `now` (by default, from its issue) until half of the token's life is over.
fn until_half_spent(jwt: &Secret, now: Option<u64>) -> Duration {
    let claims = jwt.expose().split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
    let Some(HostClaims { iat, exp, .. }) = claims.and_then(|json| serde_json::from_slice(&json).ok()) else {
        return Duration::ZERO;
    };
    let age = now.map_or(0, |now| now.saturating_sub(iat));
    Duration::from_secs((exp.saturating_sub(iat) / 2).saturating_sub(age))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_at_half_its_life_whatever_the_clock_says() {
        let claims = URL_SAFE_NO_PAD.encode(r#"{"sub":"h","aud":"coold","iat":10000,"exp":13600}"#);
        let seconds = |now| until_half_spent(&format!("x.{claims}.y").into(), now).as_secs();
        assert_eq!(seconds(None), 1800);
        assert_eq!(seconds(Some(10_600)), 1200);
        assert_eq!(seconds(Some(99_999)), 0);
        assert_eq!(seconds(Some(0)), 1800);
        assert_eq!(until_half_spent(&"junk".to_owned().into(), None), Duration::ZERO);
    }
}
