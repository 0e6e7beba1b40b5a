//! What a deployment runs to its end: a user's commands before and after it, and a stack's jobs.

use tokio::time::timeout;

use super::step::{Attempt, Halt, Step};
use crate::{
    model::{Hook, Transcript},
    workload::run_job,
};

impl Step<'_> {
    /// A repeat does not run it again, for it finds the container that did.
    pub(super) async fn run_hook(&self, hook: Hook) -> Attempt {
        let Some((script, placement)) = self.deployment.hook(hook) else { return Ok(()) };
        let request = self.workload().await?.job(&placement, script)?;
        self.run(&format!("the {}-deployment command", hook.name()), placement, request).await
    }

    pub(super) async fn run_to_end(&self) -> Attempt {
        let Some(placement) = self.deployment.plan.first() else { return Ok(()) };
        self.run("the job", placement.clone(), self.workload().await?.replica(placement)?).await
    }

    async fn run(
        &self,
        what: &str,
        placement: crate::model::Placement,
        request: coolmesh_schema::primitives::ContainersCreate,
    ) -> Attempt {
        let limit = self.deployment.spec.command_timeout();
        self.say(format!("Running {what} on {}", self.name(&placement.host))).await;
        let mut transcript = Transcript::new(&self.redactor);
        let job = run_job(self.context, &self.view, (&placement, &request), &mut transcript, |pieces| {
            self.output(pieces)
        });
        let halt = match timeout(limit, self.guard(&placement.host, job)).await {
            Ok(Ok(0)) => return Ok(()),
            Ok(Ok(code)) => Halt::Fail(format!("{what} exited with code {code}")),
            Ok(Err(error)) => self.halt(&format!("run {what}"), &placement.host, &error),
            Err(_) => Halt::Fail(format!("{what} did not end in {} s", limit.as_secs())),
        };
        Err(halt.quoting(&transcript.tail(20)))
    }

    /// The release serves by now, so a failure is only reported. Its container is left to the sweep,
    /// which takes it once this step can no longer be repeated.
    pub(super) async fn run_post_hook(&self) -> Attempt {
        let cause = match self.run_hook(Hook::Post).await {
            Err(Halt::Fail(cause)) => cause,
            other => return other,
        };
        let mut tx = self.context.store.write().await?;
        let (own, first_line) = (&self.deployment, cause.lines().next().unwrap_or_default());
        tx.log(&own.uuid, true, &cause).await?;
        tx.record(&own.application_uuid, Some(&own.uuid), "deployment.command_failed", first_line).await?;
        Ok(tx.commit().await?)
    }

    /// It may still be running, and hold a volume that the earlier release needs back.
    pub(super) async fn remove_pre_hook(&self) -> Attempt {
        match self.deployment.hook(Hook::Pre) {
            Some((_, placement)) => self.remove(&self.deployment, &[placement]).await,
            None => Ok(()),
        }
    }
}
