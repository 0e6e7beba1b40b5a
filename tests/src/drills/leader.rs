//! Drills in which the control plane fails.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::primitives::HostInfo;
use serde_json::json;

use super::{DOMAIN, Drill, HOSTS, PATIENCE, items, text};
use crate::{Control, DATABASE, Tally, WEB_IMAGE, http::Request, wait};

pub const STEPS: [&str; 8] =
    ["pending", "building", "pulling", "creating", "starting", "health_waiting", "cutover", "cleanup"];

/// Holds the leader as it stores the end of a step. All of the step is then done and none of it is
/// recorded, and its transaction blocks every other writer.
const TRAP: &str = "CREATE TABLE IF NOT EXISTS trap (state TEXT);
    CREATE OR REPLACE FUNCTION spring() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        WHILE EXISTS (SELECT FROM trap WHERE state = OLD.state) LOOP PERFORM pg_sleep(0.01); END LOOP;
        RETURN NEW;
    END $$;
    CREATE OR REPLACE TRIGGER trap BEFORE UPDATE OF state ON deployments FOR EACH ROW EXECUTE FUNCTION spring();";

pub struct Takeover {
    /// From the cut until the other node says that it leads.
    pub took: Duration,
    /// Containers that were made or started a second time.
    pub repeats: usize,
    pub requests: Tally,
}

pub struct Pause {
    /// What any host's Podman did after the old leader woke.
    pub effects: usize,
    pub requests: Tally,
}

impl Drill {
    /// The leader, another node, and the epoch, once both nodes are up.
    pub fn roles(&self) -> Result<(&Control, &Control, u64)> {
        let [first, second] = &self.manifest.controls[..] else {
            anyhow::bail!("a drill has two control nodes")
        };
        wait::until("a leader and a standby", PATIENCE, || {
            match (self.epoch_of(first)?, self.epoch_of(second)?) {
                (Some(epoch), None) => Ok((first, second, epoch)),
                (None, Some(epoch)) => Ok((second, first, epoch)),
                other => anyhow::bail!("their epochs are {other:?}"),
            }
        })
    }

    /// If it leads, by its own word.
    fn epoch_of(&self, control: &Control) -> Result<Option<u64>> {
        let nodes = self.manifest.api_at(control, "/control-nodes", None, Duration::from_secs(5))?;
        Ok(items(&nodes).iter().find(|node| node["is_self"] == true).and_then(|own| own["epoch"].as_u64()))
    }

    fn await_lead(&self, control: &Control) -> Result<u64> {
        wait::until(&format!("{} to lead", control.name), PATIENCE, || {
            self.epoch_of(control)?.context("it does not")
        })
    }

    /// The leader loses power at that step of a deployment, which the other node must finish.
    pub fn lose_leader_at(&self, step: &str) -> Result<Takeover> {
        let ((leader, standby, _), before) = (self.roles()?, self.history(&HOSTS)?);
        let built = json!({"docker_registry_image_name": null, "dockerfile": format!("FROM {WEB_IMAGE}\nRUN touch /built\n")});
        let (took, requests) = self.under_load(&HOSTS, || {
            self.lab.sql(&format!("{TRAP} INSERT INTO trap VALUES ('{step}');"))?;
            let queued = self.queue_web(if step == "building" { built } else { json!({}) })?;
            wait::until(&format!("the leader to end the step {step}"), PATIENCE, || {
                let held =
                    self.lab.sql("SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")?;
                (held == "1").then_some(()).context("it has not")
            })?;
            let cut = Instant::now();
            self.lab.off(&leader.name)?;
            self.lab.sql("DELETE FROM trap")?;
            self.await_lead(standby)?;
            let took = cut.elapsed();
            self.lab.boot(&leader.name)?;
            self.succeeds(&queued)?;
            self.settle().map(|()| took)
        })?;
        let after = self.history(&HOSTS)?;
        let repeats = after.iter().map(|(event, count)| count - before.get(event).unwrap_or(&1)).sum();
        Ok(Takeover { took, repeats, requests })
    }

    /// The leader freezes just before it would stop an old replica. The other node takes the rollout
    /// back, so that the replica must go on running when the first wakes.
    pub fn pause_leader(&self) -> Result<Pause> {
        for _ in 0..3 {
            if let Some(pause) = self.try_pause()? {
                return Ok(pause);
            }
        }
        anyhow::bail!("the leader was never frozen before it had stopped the replica")
    }

    /// None if the freeze came too late to show anything.
    fn try_pause(&self) -> Result<Option<Pause>> {
        let ((leader, standby, _), at_first) = (self.roles()?, self.history(&HOSTS)?);
        let old = self.named("/applications", "web")?["replica_status"].take();
        let (effects, requests) = self.under_load(&HOSTS, || {
            let queued = self.queue_web(json!({"strategy": "rolling"}))?;
            let path = format!("/deployments/{}", text(&queued["deployment_uuid"]));
            wait::until("the first old replica to drain", PATIENCE, || {
                let now = self.manifest.api_at(leader, &path, None, PATIENCE)?;
                text(&now["logs"]).contains("Draining").then_some(()).context("it does not")
            })?;
            self.lab.pause(&leader.name)?;
            self.manifest.api_at(standby, &format!("{path}/cancel"), Some(&json!({})), PATIENCE)?;
            let epoch = wait::until(
                "the rollout to be taken back, and every host to have the new epoch",
                PATIENCE,
                || {
                    let epoch = self.epoch_of(standby)?.context("the other node does not lead")?;
                    let now = self.manifest.api_at(standby, &path, None, PATIENCE)?;
                    ensure!(now["state"] == "cancelled", "{now:#}");
                    self.manifest.hosts.iter().try_for_each(|host| {
                        let fences = self.lab.flux()?.dispatch(host.id()?, &HostInfo {})?.fences;
                        ensure!(fences.values().eq([&epoch]), "{} has {fences:?}, not {epoch}", host.name);
                        Ok(())
                    })?;
                    Ok(epoch)
                },
            )?;
            let before = self.history(&HOSTS)?;
            self.lab.resume(&leader.name)?;
            ensure!(self.roles()?.2 == epoch, "the old leader took the lead back");
            self.settle()?;
            let mut deaths = items(&old)
                .iter()
                .map(|it| format!("{} died {}", text(&it["server_name"]), text(&it["container"])));
            let was_in_time = deaths.all(|death| before.get(&death) == at_first.get(&death));
            let effects = self.history(&HOSTS)?.values().sum::<usize>() - before.values().sum::<usize>();
            Ok(was_in_time.then_some(effects))
        })?;
        let requests = if effects.is_none() { requests.checked()? } else { requests };
        Ok(effects.map(|effects| Pause { effects, requests }))
    }

    /// Every control node and the database lose power, and then a host reboots. Gives how long that host
    /// took to serve again, and the requests at the others.
    pub fn black_out(&self) -> Result<(Duration, Tally)> {
        let (rebooted, others) = (HOSTS[3], &HOSTS[..3]);
        let replicas = self.named("/applications", "web")?["replica_status"].clone();
        let own =
            items(&replicas).iter().find(|it| it["server_name"] == rebooted).context("it has no replica")?;
        let outcome = self.under_load(others, || {
            wait::each(["control1", "control2", DATABASE], |node| self.lab.off(node))?;
            self.lab.off(rebooted)?;
            let start = Instant::now();
            self.lab.boot(rebooted)?;
            wait::until("the host to serve again", PATIENCE, || {
                Request::get(DOMAIN, "/").send(self.ingress(rebooted)?)?.checked()?;
                self.require_agreement(&HOSTS)?;
                let given =
                    self.lines(others[0], "coold", &["sql", "SELECT id FROM endpoints WHERE healthy"])?;
                ensure!(
                    given.iter().any(|id| id.trim() == text(&own["container"])),
                    "its replica is not among {given:?}"
                );
                Ok(())
            })?;
            let took = start.elapsed();
            // The control node comes first, and has to say what it lacks.
            self.lab.boot("control1")?;
            let health = self.manifest.controls[0].health()?;
            ensure!(health.status == 503 && health.body.contains("database"), "{health:?}");
            wait::each([DATABASE, "control2"], |node| self.lab.boot(node))?;
            self.settle().map(|()| took)
        })?;
        let now = self.named("/applications", "web")?["replica_status"].clone();
        ensure!(now == replicas, "the replicas were {replicas:#}, and are {now:#}");
        Ok(outcome)
    }
}
