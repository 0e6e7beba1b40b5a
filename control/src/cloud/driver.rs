//! Takes each machine from its order to the cluster, and from its drain to its end.
//!
//! `ordering` is committed, under the leader's epoch, before the order is sent. Only an answer that proves
//! that nothing was made leads back to `queued`. So no retry and no new leader orders a second machine.

use std::time::Duration;

use coolmesh_schema::{enrolment::JoinToken, names::HostId, secret::Secret};
use tokio::time::sleep;

use super::{Action, Answer, Fault, Order, Provider, Remote};
use crate::{
    clock::{HOUR, Timestamp},
    drivers::{Drivers, Due},
    error::{Error, Result},
    serve::Context,
    store::{Fate, Machine, Server, Tx},
    types::{CloudPhase as Phase, Duty},
};

/// How long an order with no answer is looked for.
const SEARCH_LIMIT: Duration = Duration::from_mins(10);
/// For each of `queued`, `starting` and `joining`.
const PHASE_LIMIT: Duration = HOUR;

pub async fn run(context: Context) {
    let due = |context: Context| async move {
        Ok(Due { now: context.store.read().await?.unsettled_machines().await?, next: None })
    };
    let drivers = Drivers { what: "cloud servers", most_at_once: 64, pause: context.timing.poll };
    drivers.run(context, due, drive).await;
}

/// One step, and the pause after it.
async fn drive(context: Context, uuid: HostId) -> Result<()> {
    let mut tx = context.store.read().await?;
    let Some(before) = tx.any_machine(&uuid).await? else { return Ok(()) };
    let account = tx.cloud_account(before.team_id, &before.account_uuid).await?;
    let provider = super::connect(&context.endpoints, account.provider, tx.cloud_token(&account)?)?;
    let has_joined = tx.server_of(&before).await?.is_some_and(|server| server.subnet.is_some());
    drop(tx);

    // With an order in doubt, there is no knowing yet what to destroy.
    let is_doomed = before.fate != Fate::Keep && !matches!(before.phase, Phase::Ordering | Phase::Destroying);
    if is_doomed {
        if !release(&context, &uuid).await? {
            sleep(context.timing.poll * 4).await;
        }
        return Ok(());
    }
    let mut machine = Machine { problem: None, ..before.clone() };
    let outcome = match machine.phase {
        Phase::Queued => order(&context, &*provider, &mut machine).await?,
        Phase::Ordering => search(&*provider, &mut machine).await,
        Phase::Starting => await_start(&*provider, &mut machine).await,
        Phase::Joining => {
            await_join(&mut machine, has_joined);
            Ok(())
        }
        Phase::Destroying => match destroy(&*provider, &machine).await {
            Err(Fault::NotFound(_)) => return forget(&context, &machine).await,
            other => other,
        },
        Phase::Ready | Phase::Failed => return Ok(()),
    };
    let mut pause = context.timing.poll * if machine.phase == before.phase { 12 } else { 0 };
    if let Err(fault) = outcome {
        machine.problem = Some(fault.to_string());
        if matches!(machine.phase, Phase::Ordering | Phase::Starting) && machine.is_late() {
            machine.fail(&fault);
        }
        pause = if let Fault::Limited(asked) = fault { asked } else { context.timing.poll * 12 };
    }
    // An order has committed `ordering`, whatever came of it.
    if machine != before || before.phase == Phase::Queued {
        let mut tx = context.store.write().await?;
        tx.update_machine(&machine).await?;
        if machine.phase != before.phase {
            let news = machine.problem.as_deref().unwrap_or(machine.phase.name());
            tx.add_event(uuid.as_str(), None, &format!("cloud.{}", machine.phase.name()), news).await?;
        }
        tx.commit().await?;
    }
    sleep(pause).await;
    Ok(())
}

async fn order(context: &Context, provider: &dyn Provider, machine: &mut Machine) -> Result<Answer<()>> {
    let (mut tx, queued_at) = (context.store.write().await?, machine.phase_at);
    if tx.any_machine(&machine.uuid).await?.is_none_or(|now| now.fate != Fate::Keep) {
        return Ok(Ok(()));
    }
    let Some(server) = tx.server_of(machine).await? else {
        machine.fail("its server was removed before it was ordered");
        return Ok(Ok(()));
    };
    let ca = tx.cluster(server.team_id, Some(&server.cluster_uuid)).await?.ca_fingerprint;
    let secret = tx.renew_join_secret(&server, Timestamp::now() + PHASE_LIMIT).await?;
    let token = JoinToken { address: context.enrolment_address.to_string(), ca, secret };
    let Ok(line) = context.installer.line(&token.encode()) else {
        machine.fail("the control node that leads has no package of the agent");
        return Ok(Ok(()));
    };
    let user_data = user_data(&line, machine.wish.is_builder);
    machine.enter(Phase::Ordering);
    tx.update_machine(machine).await?;
    tx.commit().await?;

    let order =
        Order { server: &machine.uuid, name: &machine.name, wish: &machine.wish, user_data: &user_data };
    match provider.create(order).await {
        Ok((id, action)) => {
            (machine.remote_id, machine.action_id) = (Some(id), action);
            machine.enter(Phase::Starting);
        }
        Err(fault @ Fault::Unknown(_)) => return Ok(Err(fault)),
        Err(fault @ (Fault::Limited(_) | Fault::Unsent(_))) if !(queued_at + PHASE_LIMIT).has_passed() => {
            (machine.phase, machine.phase_at) = (Phase::Queued, queued_at);
            return Ok(Err(fault));
        }
        Err(fault) => machine.fail(fault),
    }
    Ok(Ok(()))
}

/// A script for cloud-init. A new machine's network, or apt, may not be ready at the first try.
fn user_data(line: &Secret, is_builder: bool) -> Secret {
    let (line, flag) = (line.expose(), if is_builder { " --builder" } else { "" });
    let curl = "command -v curl || { apt-get update && apt-get install -y curl; }";
    format!("#!/bin/sh\nfor _ in $(seq 20); do\n{curl}\n{line}{flag} && exit\nsleep 15\ndone\nexit 1\n")
        .into()
}

async fn search(provider: &dyn Provider, machine: &mut Machine) -> Answer<()> {
    match provider.find(&machine.uuid).await? {
        Some(Remote { id, .. }) => {
            machine.remote_id = Some(id);
            machine.enter(Phase::Starting);
        }
        None if machine.is_late() => {
            machine.fail("the provider never answered the order, and has no such machine; destroy this, and order again");
        }
        None => {
            machine.problem = Some("the order had no clear answer, so the machine is being looked for".into())
        }
    }
    Ok(())
}

async fn await_start(provider: &dyn Provider, machine: &mut Machine) -> Answer<()> {
    if let Some(id) = machine.action_id {
        match provider.action(id).await {
            Ok(Action::Running) if !machine.is_late() => return Ok(()),
            Ok(Action::Failed(why)) => {
                machine.fail(format!("the provider could not make it: {why}"));
                return Ok(());
            }
            Ok(_) | Err(Fault::NotFound(_)) => machine.action_id = None,
            Err(fault) => return Err(fault),
        }
    }
    match provider.get(machine.remote_id.unwrap_or_default()).await {
        Ok(Remote { is_running: true, address, .. }) => {
            machine.address = address;
            machine.enter(Phase::Joining);
        }
        Ok(_) | Err(Fault::NotFound(_)) if machine.is_late() => {
            machine.fail("it did not start within an hour")
        }
        other => drop(other?),
    }
    Ok(())
}

fn await_join(machine: &mut Machine, has_joined: bool) {
    if has_joined {
        machine.enter(Phase::Ready);
    } else if machine.is_late() {
        machine.fail("it did not join within an hour, and is charged for until it is destroyed; see its /var/log/cloud-init-output.log");
    }
}

/// Removes the server once it is drained, in the commit that dooms the machine. False while it must wait.
async fn release(context: &Context, uuid: &HostId) -> Result<bool> {
    let mut tx = context.store.write().await?;
    let Some(mut machine) = tx.any_machine(uuid).await? else { return Ok(true) };
    let server = tx.server_of(&machine).await?;
    if let Some(server) = server.as_ref().filter(|_| machine.fate != Fate::Destroy) {
        let obstacle = match tx.require_no_replicas(server).await {
            // Whoever ends the drain wants the server after all.
            _ if server.duty != Duty::Draining => {
                tx.set_fate(&machine, Fate::Keep).await?;
                None
            }
            Ok(()) => return begin_destruction(tx, machine, Some(server)).await,
            Err(Error::Refused(why)) => Some(why),
            Err(error) => return Err(error),
        };
        if obstacle.is_none() || machine.problem != obstacle {
            machine.problem = obstacle;
            tx.update_machine(&machine).await?;
            tx.commit().await?;
        }
        return Ok(false);
    }
    begin_destruction(tx, machine, server.as_ref()).await
}

async fn begin_destruction(mut tx: Tx, mut machine: Machine, server: Option<&Server>) -> Result<bool> {
    if let Some(server) = server {
        tx.remove_server(server).await?;
    }
    if machine.phase == Phase::Queued {
        tx.forget_machine(&machine).await?;
    } else {
        machine.enter(Phase::Destroying);
        tx.update_machine(&Machine { problem: None, ..machine }).await?;
    }
    tx.commit().await.map(|()| true)
}

/// Ends in `NotFound`. With no id, an order that was given up may have been carried out since.
async fn destroy(provider: &dyn Provider, machine: &Machine) -> Answer<()> {
    let remote = match machine.remote_id {
        Some(id) => provider.get(id).await?,
        None => provider.find(&machine.uuid).await?.ok_or(Fault::NotFound(String::new()))?,
    };
    provider.delete(remote.id).await
}

async fn forget(context: &Context, machine: &Machine) -> Result<()> {
    let mut tx = context.store.write().await?;
    tx.forget_machine(machine).await?;
    tx.commit().await
}

impl Machine {
    fn enter(&mut self, phase: Phase) {
        (self.phase, self.phase_at) = (phase, Timestamp::now());
    }

    fn fail(&mut self, why: impl ToString) {
        self.enter(Phase::Failed);
        self.problem = Some(why.to_string());
    }

    fn is_late(&self) -> bool {
        (self.phase_at + if self.phase == Phase::Ordering { SEARCH_LIMIT } else { PHASE_LIMIT }).has_passed()
    }
}
