//! `coold doctor`: looks at the host, changes nothing, and says how to mend what is wrong.

mod filter;
mod judge;
mod plan;
mod probe;
mod report;

use std::io::{self, Write};

use anyhow::{Result, ensure};

use self::{
    judge::{filters, flows::Site, ports, routes, system},
    plan::Plan,
    probe::{kernel::Modules, network, programs, sockets},
    report::{Finding, Report},
};
use crate::{
    data_dir::{DataDir, Entry},
    enrol::Membership,
    network::TUNNEL,
    settings::Settings,
};

/// Prints the findings, and fails if one of them stops the host from working.
pub async fn run(dir: &DataDir, settings: &Settings, json: bool) -> Result<()> {
    let membership = dir.path(Entry::Enrolment).exists().then(|| Membership::load(dir)).transpose()?;
    let plan = Plan::new(settings, membership.map(|it| (it.enrolment.pool, it.enrolment.subnet)));
    let report = Report::new(examine(&plan, settings).await);
    let text = if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_text() };
    let printed = io::stdout().write_all(text.as_bytes());
    ensure!(report.ok, "this host is not fit until what is broken is mended");
    Ok(printed?)
}

async fn examine(plan: &Plan, settings: &Settings) -> Vec<Finding> {
    let is_root = nix::unistd::geteuid().is_root();
    if settings.has_runtime() && !is_root {
        return vec![system::not_root()];
    }
    let mut findings = ports::judge(&plan.needs, &sockets::listeners(), network::has_link(TUNNEL));
    if let Some((pool, _)) = plan.overlay {
        let (programs, modules) = (programs::installed().await, Modules::read());
        findings.extend(system::programs(&programs));
        findings.extend(system::cgroups(&probe::kernel::cgroups(), &programs));
        findings.extend(system::kernel(&modules.features().await));
        findings.extend([system::tunnel(modules.tunnel()), system::forwarding(probe::kernel::forwarding())]);
        findings.extend(match network::routes().await {
            Ok(found) => routes::judge(pool, &found),
            Err(error) => vec![routes::unread(&format!("{error:#}"))],
        });
    }
    let (uplink, address) = crate::network::routes::uplink(settings.advertise);
    let site = Site { uplink, address, ports: plan.peer_ports(), overlay: plan.overlay };
    match network::tables().await {
        Ok(tables) => findings.extend(filters::judge(&tables, &site)),
        Err(error) => findings.extend(filters::unread(&site, &format!("{error:#}"))),
    }
    findings
}
