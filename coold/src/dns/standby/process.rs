//! The body of the standby's process.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use coolmesh_schema::facts::Member;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use super::{ANSWER_LIMIT, Orders, SOCKET, handover};
use crate::{
    data_dir::SocketPath,
    dns::{Config, Dns, SharedRules, Sockets},
};

pub fn run(orders: &str) -> Result<()> {
    let orders = serde_json::from_str(orders)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(stand_by(orders))
}

async fn stand_by(orders: Orders) -> Result<()> {
    let listener = UnixListener::bind(SocketPath::new(&orders.folder, SOCKET)?.get())?;
    let agent =
        timeout(ANSWER_LIMIT, listener.accept()).await.context("the agent did not call")??.0.into_std()?;
    // There is nothing else to do until the agent ends, so this may block.
    agent.set_nonblocking(false)?;
    let sockets = handover::receive(&agent)?;
    let reports = BufReader::new(agent).lines().map_while(Result::ok);
    let members = reports.filter_map(|report| serde_json::from_str(&report).ok()).last();

    let mut terminate = signal(SignalKind::terminate())?;
    // Even if it cannot answer, queries can wait in the sockets for the next agent.
    let dns = serve(orders, &sockets, members.unwrap_or_default());
    let dns = dns.inspect_err(|error| eprintln!("cannot answer for the agent: {error:#}")).ok();
    loop {
        let successor = tokio::select! {
            _ = terminate.recv() => break,
            accepted = listener.accept() => accepted?.0.into_std()?,
        };
        if let Err(error) = handover::send(&successor, &sockets) {
            eprintln!("{error:#}");
        }
    }
    if let Some(dns) = dns {
        dns.drain().await;
    }
    Ok(())
}

fn serve(Orders { config, folder, replica }: Orders, sockets: &Sockets, members: Vec<Member>) -> Result<Dns> {
    let view = coolmesh_mesh::read_view(&replica)?;
    view.update(|view| members.into_iter().for_each(|member| view.set_member(member)));
    Dns::start(sockets, &Config { rules: SharedRules::read(&folder)?, ..config }, view)
}
