//! Runs scheduled commands, each in a container of its own beside a replica.
//!
//! So a run outlasts a deployment, and a restart of the control plane, which finds it and follows it again.

use std::time::Duration;

use coolmesh_schema::primitives::{ContainersDelete, ContainersStop};
use tokio::time::{sleep, timeout};

use crate::{
    drivers::{Drivers, Due},
    error::Result,
    fleet::Fleet,
    fleet::{Part, SharedView},
    flux::{CallError, or_gone},
    ids::RunId,
    model::{Placement, Transcript, container_name},
    serve::Context,
    store::{Job, Run, Schedule, Tx},
    timing::CALL,
    types::RunStatus,
    workload::{Workload, run_job},
};

/// After a restart, a run that is past its time gets this long to show that it has ended already.
const LAST_LOOK: Duration = Duration::from_secs(15);

pub async fn run_schedules(context: Context) {
    Drivers { what: "scheduled runs", most_at_once: 128, pause: context.timing.poll }
        .run(context, due, drive)
        .await;
}

/// Stores a run, which is a skipped one if it would overlap the last or has nowhere to go.
pub async fn begin(fleet: &Fleet, tx: &mut Tx, schedule: &Schedule) -> Result<Run> {
    let (uuid, app) = (RunId::generate(), tx.any_application(&schedule.application_uuid).await?);
    let job = match tx.serving(&app).await? {
        _ if tx.is_running(schedule).await? => Err("The run before it had not ended."),
        None => Err("The application is not running."),
        Some(serving) => {
            // With volumes there is one place where the data is, whether or not that can be reached.
            let hosts = serving.plan.iter().map(|replica| &replica.host);
            let is_away = |host: &&_| {
                !serving.spec.has_data() && fleet.view(&app.cluster_uuid).read(|view| !view.is_usable(host))
            };
            let job = |host: &coolmesh_schema::names::HostId| Job {
                placement: Placement {
                    host: host.clone(),
                    container: container_name(&app.service, uuid.as_str(), "run"),
                },
                deployment: serving.uuid.clone(),
                task: schedule.task.clone(),
            };
            hosts.min_by_key(is_away).map(job).ok_or("The application has no replica.")
        }
    };
    tx.add_run(schedule, &uuid, job).await
}

async fn due(context: Context) -> Result<Due<RunId>> {
    let next = context.store.read().await?.next_due().await?;
    if next.is_some_and(|next| next.has_passed()) {
        let mut tx = context.store.write().await?;
        for schedule in tx.take_due().await? {
            begin(&context.fleet, &mut tx, &schedule).await?;
        }
        tx.commit().await?;
    }
    let mut tx = context.store.read().await?;
    Ok(Due { now: tx.unfinished_runs().await?, next: tx.next_due().await? })
}

async fn drive(context: Context, uuid: RunId) -> Result<()> {
    let Some(run) = context.store.read().await?.load_run(&uuid).await? else { return Ok(()) };
    let (Some(job), view) = (&run.job, context.fleet.view(&run.cluster_uuid)) else { return Ok(()) };
    if run.status == RunStatus::Running {
        let (exit_code, message) = perform(&context, &view, &run, job).await?;
        let mut tx = context.store.write().await?;
        tx.judge_run(&run, exit_code, &message).await?;
        tx.commit().await?;
    }
    let Placement { host, container } = &job.placement;
    let remove = async {
        or_gone(
            context
                .flux
                .call(host, &ContainersStop { id: container.clone(), timeout_seconds: 0 }, CALL)
                .await,
        )?;
        or_gone(context.flux.call(host, &ContainersDelete { id: container.clone(), force: true }, CALL).await)
    };
    // On a host that is away it is left to the sweep, or one lost host would hold up the schedule for good.
    if let Err(error) = view.unless_away(host, remove).await
        && view.read(|view| view.is_usable(host))
    {
        return Err(anyhow::anyhow!("cannot remove {container}: {error}").into());
    }
    let mut tx = context.store.write().await?;
    tx.finish_run(&run).await?;
    tx.commit().await
}

/// Gives its exit code if it has one, and the end of its output.
async fn perform(
    context: &Context,
    view: &SharedView,
    run: &Run,
    job: &Job,
) -> Result<(Option<i32>, String)> {
    let mut tx = context.store.read().await?;
    let Some(deployment) = tx.load_deployment(Some(&job.deployment)).await? else {
        return Ok((None, String::new()));
    };
    let (env, revision) =
        (tx.release_env(&deployment.release_uuid).await?, tx.revision(&run.cluster_uuid).await?);
    let workload =
        Workload { deployment: &deployment, env: &env, volumes: tx.volumes_of(&run.application_uuid).await? };
    drop(tx);
    let request = match workload.job(&job.placement, &job.task.command) {
        Ok(request) => request,
        Err(error) => return Ok((None, error.to_string())),
    };

    let (redactor, mut waiting_for) = (env.redactor(), String::new());
    let mut transcript = Transcript::new(&redactor);
    let attempts = async {
        // Its connections' rules should be there first, but one slow host must not hold it up.
        let _ = timeout(
            context.timing.reconnect,
            view.reaches(|view| view.require_applied(revision, &[Part::Firewall]).is_ok()),
        )
        .await;
        loop {
            transcript = Transcript::new(&redactor);
            let ran = run_job(context, view, (&job.placement, &request), &mut transcript, |_| async {});
            match view.unless_away(&job.placement.host, ran).await.map_err(|error| error.redacted(&redactor))
            {
                Err(error) if error.is_transient() => waiting_for = format!(": {error}"),
                ended => return Ok::<_, CallError>(ended),
            }
            sleep(context.timing.poll * 4).await;
        }
    };
    let limit = Duration::from_secs(job.task.timeout_secs.into());
    let left = (run.created_at + limit).remaining().max(LAST_LOOK.min(limit));
    let (exit_code, verdict) = match timeout(left, attempts).await.map(Result::flatten) {
        Ok(Ok(code)) => (Some(code), String::new()),
        Ok(Err(error)) => (None, format!("It could not be run: {error}")),
        Err(_) => (None, format!("It did not end in {} s{waiting_for}", limit.as_secs())),
    };
    transcript.finish();
    Ok((exit_code, format!("{}\n{verdict}", transcript.tail(usize::MAX)).trim().into()))
}
