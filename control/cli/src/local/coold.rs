//! This machine's agent, through its own commands.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, anyhow};
use coolmesh_schema::{
    enrolment::{Enrolment, JoinToken},
    secret::Secret,
};
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{daemon, layout::Layout, programs, settings::Settings};
use crate::files;

/// Starting and leaving go through every container.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Coold {
    data_dir: PathBuf,
    /// Which build of coold was started last.
    version_file: PathBuf,
}

impl Coold {
    pub fn new(layout: &Layout) -> Self {
        Self { data_dir: layout.coold(), version_file: layout.processes().join("coold.json") }
    }

    pub fn enrolment(&self) -> anyhow::Result<Option<Enrolment>> {
        files::read_json(&self.data_dir.join("enrolment.json"))
    }

    pub async fn join(&self, token: &Secret, settings: &Settings) -> anyhow::Result<Enrolment> {
        let mut token: JoinToken = token.expose().parse()?;
        if !settings.advertise.is_loopback() {
            // Loopback stays this machine's address, whatever becomes of the advertised one.
            token.address = format!("127.0.0.1:{}", settings.enrolment_port);
        }
        let flags = [
            format!("--advertise={}", settings.advertise),
            format!("--ingress-port={}", settings.ingress_port),
            format!("--ingress-tls-port={}", settings.ingress_tls_port),
            "--builder".into(),
            format!("--mesh-port={}", settings.mesh_port),
            format!("--wireguard-port={}", settings.wireguard_port),
        ];
        let args: Vec<_> = ["-", "--no-start"].into_iter().chain(flags.iter().map(String::as_str)).collect();
        // On standard input, as any user can read a process's arguments.
        self.run("join", &args, token.encode().expose()).await?;
        self.enrolment()?.context("`coold join` saved no enrolment")
    }

    /// Starts the agent unless this build of it is running. Its containers are not disturbed.
    pub async fn start(&self) -> anyhow::Result<()> {
        let version = programs::version_stamp(&programs::sibling("coold")?);
        if files::read_json::<String>(&self.version_file)?.is_some_and(|started| started != version) {
            self.stop().await?;
        }
        files::write_json(&self.version_file, &version)?;
        self.run("start", &[], "").await
    }

    pub async fn stop(&self) -> anyhow::Result<()> {
        self.run("stop", &[], "").await
    }

    pub async fn leave(&self) -> anyhow::Result<()> {
        self.run("leave", &[], "").await
    }

    pub fn log(&self) -> PathBuf {
        self.data_dir.join("coold.log")
    }

    async fn run(&self, verb: &str, args: &[&str], input: &str) -> anyhow::Result<()> {
        // A file rather than a pipe, which a process that coold leaves running could hold open.
        let mut output = tempfile::tempfile()?;
        let mut command = tokio::process::Command::from(programs::command(&programs::sibling("coold")?));
        command.arg("--data-dir").arg(&self.data_dir).arg(verb).args(args).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        let mut child = command.spawn().context("cannot run coold")?;
        let ended = async {
            if let Some(mut stdin) = child.stdin.take() {
                // If coold has already given up, its status says why.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            child.wait().await
        };
        let problem = match timeout(COMMAND_TIMEOUT, ended).await {
            Ok(status) if status.as_ref().is_ok_and(|status| status.success()) => return Ok(()),
            Ok(status) => format!("failed ({})", status?),
            Err(_) => format!("did not finish in {} s", COMMAND_TIMEOUT.as_secs()),
        };
        let said = daemon::tail(&mut output)?;
        let log = if said.contains("coold.log") { String::new() } else { daemon::log_end(&self.log()) };
        Err(anyhow!("`coold {verb}` {problem}\n{said}{log}"))
    }
}
