//! Drills in which hosts fail, or are parted.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{DEADLINE, DOMAIN, Drill, HOSTS, PATIENCE, items, text};
use crate::{Load, Tally, http::Request, wait};

/// After this, no request should notice that a host is gone.
const FORGOTTEN: Duration = Duration::from_secs(4);
/// So many that one is all but sure to be with the host that fails.
const SLOW_LOADS: usize = 12;

pub struct HostLoss {
    /// From the cut until every replica serves again.
    pub replaced_in: Duration,
    /// At the other hosts, slow ones that were in flight included.
    pub requests: Tally,
    /// Those that began 4 s or more after the cut.
    pub later: Tally,
}

pub struct Partition {
    /// From the healing until every replica of the mesh is the same.
    pub agreed_in: Duration,
    pub requests: Tally,
}

impl Drill {
    /// A host loses power. It is booted again once its replica has been replaced.
    pub fn lose_host(&self) -> Result<HostLoss> {
        let (neighbour, lost, others) = (HOSTS[0], HOSTS[1], [HOSTS[0], HOSTS[2], HOSTS[3]]);
        let ingress = self.ingress(neighbour)?;
        let ((replaced_in, later, slow), requests) = self.under_load(&others, || {
            let slow = Vec::from_iter((0..SLOW_LOADS).map(|_| Load::slow("GET", ingress, DOMAIN, DEADLINE)));
            slow.iter().try_for_each(|load| load.await_more(1))?;
            let cut = Instant::now();
            self.lab.off(lost)?;
            thread::sleep(FORGOTTEN.saturating_sub(cut.elapsed()));
            let (replaced_in, later) = self.under_load(&others, || {
                wait::until("the replica to be replaced", PATIENCE, || {
                    let app = self.named("/applications", "web")?;
                    let replicas = items(&app["replica_status"]);
                    ensure!(
                        replicas.iter().all(|it| it["serving"] == true && it["server_name"] != lost),
                        "{app:#}"
                    );
                    ensure!(replicas.len() == HOSTS.len(), "{app:#}");
                    Ok(cut.elapsed())
                })
            })?;
            let slow: Tally = slow.into_iter().map(Load::finish).sum();
            ensure!(self.named("/servers", lost)?["standing"] == "lost");
            self.lab.boot(lost)?;
            self.settle().map(|()| (replaced_in, later, slow))
        })?;
        // The next drill wants a replica on each host again.
        self.succeeds(&self.queue_web(json!({}))?)?;
        Ok(HostLoss { replaced_in, requests: [requests, slow].into_iter().sum(), later })
    }

    /// The regions are parted for at least this long, which should be well past the grace period.
    pub fn part_regions(&self, length: Duration) -> Result<Partition> {
        let (near, far, before) = (&HOSTS[..2], &HOSTS[2..], self.history(&HOSTS)?);
        let (agreed_in, requests) = self.under_load(&HOSTS, || {
            let end = Instant::now() + length;
            self.lab.cut(&[far, &["control2"]].concat())?;
            wait::until("rescheduling to pause, and say so", PATIENCE, || {
                let app = self.named("/applications", "web")?;
                let events = self.list(&format!("/applications/{}/events", text(&app["uuid"])))?;
                ensure!(events.first().is_some_and(|event| event["kind"] == "heal.paused"), "{events:#?}");
                far.iter().try_for_each(|host| {
                    let server = self.named("/servers", host)?;
                    ensure!(server["standing"] == "paused", "{server}");
                    Ok(())
                })
            })?;
            [near, far].into_iter().try_for_each(|side| self.require_served_by(side[0], side))?;
            // Each side has something to tell the other.
            for (index, host) in [near[0], far[0]].into_iter().enumerate() {
                let endpoint = json!({"id": "news", "service": "news", "namespace": "default", "port": 1 + index, "address": "192.0.2.1"});
                self.lines(host, "coold", &["call", &json!({"type": "services.register", "endpoints": [endpoint]}).to_string()])?;
            }
            thread::sleep(end.saturating_duration_since(Instant::now()));
            let healed = Instant::now();
            self.lab.heal()?;
            wait::until("the mesh to agree", PATIENCE, || self.require_agreement(&HOSTS))?;
            let agreed_in = healed.elapsed();
            self.settle().map(|()| agreed_in)
        })?;
        let after = self.history(&HOSTS)?;
        ensure!(after == before, "containers were changed: from {before:#?} to {after:#?}");
        Ok(Partition { agreed_in, requests })
    }

    /// A run of requests at the host's ingress is answered by the replicas on these hosts, and by no others.
    pub fn require_served_by(&self, host: &str, servers: &[&str]) -> Result<()> {
        let mut expected = BTreeSet::new();
        for server in servers {
            expected.extend(self.lines(
                server,
                "podman",
                &["ps", "--filter=name=^web-", "--format=host={{.ID}}"],
            )?);
        }
        for _ in 0..20 {
            let info = Request::get(DOMAIN, "/cgi-bin/info").send(self.ingress(host)?)?.checked()?.body;
            ensure!(
                expected.iter().any(|name| info.starts_with(name)),
                "at {host}, {info:?} is none of {expected:?}"
            );
        }
        Ok(())
    }
}
