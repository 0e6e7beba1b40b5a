//! The machine's own PostgreSQL, on a node of its own.

use std::{fs, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result};

use crate::{DATABASE, Lab, Run, node::Node, wait};

pub const URL: &str = "postgres://coolmesh:lab-password@198.51.100.10/coolmesh";
const DATA: &str = "/var/lib/postgresql";
/// PostgreSQL refuses to run as root.
const UNPRIVILEGED: [&str; 4] = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"];

/// Debian keeps the server off the PATH, in a folder for each version.
pub fn postgres_folder() -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|it| it.path());
    let newest = versions.filter(|it| it.join("bin/postgres").is_file()).max();
    newest.context("this needs PostgreSQL: install Debian's postgresql")
}

fn program(name: &str) -> Result<String> {
    Ok(postgres_folder()?.join("bin").join(name).display().to_string())
}

pub fn initialise(node: Node) -> Result<()> {
    node.command("install").args(["-d", "-o", "nobody", DATA]).run()?;
    let unprivileged = || {
        let mut command = node.command(UNPRIVILEGED[0]);
        command.current_dir("/").args(&UNPRIVILEGED[1..]);
        command
    };
    let flags = ["-D", DATA, "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"];
    unprivileged().arg(program("initdb")?).args(flags).run().context("initdb")?;
    let access = "local all all trust\nhost coolmesh coolmesh all scram-sha-256\n";
    fs::write(node.outside(DATA).join("pg_hba.conf"), access)?;
    // The control plane's role owns its database and nothing more, as with a managed service.
    let sql = "CREATE ROLE coolmesh LOGIN PASSWORD 'lab-password'\nCREATE DATABASE coolmesh OWNER coolmesh\n";
    unprivileged().args([&program("postgres")?, "--single", "-D", DATA, "postgres"]).feed(sql).map(drop)
}

/// Returns once it takes connections.
pub fn start(node: Node) -> Result<()> {
    if node.daemon("postgres").is_none() {
        // After a power cut it names a pid that another process may have by now.
        let _ = fs::remove_file(node.outside(DATA).join("postmaster.pid"));
    }
    let postgres = program("postgres")?;
    let words = [&postgres, "-D", DATA, "-h", "*", "-k", "/run/lock", "-c", "shared_buffers=32MB"];
    node.command("chmod").args(["1777", "/run/lock"]).run()?;
    node.start_daemon("postgres", UNPRIVILEGED.into_iter().chain(words), Stdio::null())?;
    wait::until("PostgreSQL to answer", Duration::from_secs(60), || sql(node, "SELECT 1").map(drop))
}

fn sql(node: Node, sql: &str) -> Result<String> {
    let mut psql = node.command(program("psql")?);
    psql.args(["-h", "/run/lock", "-U", "coolmesh", "-qAt", "-v", "ON_ERROR_STOP=1"]).feed(sql)
}

impl Lab {
    /// Runs statements in the control plane's database, and gives their rows.
    pub fn sql(&self, statements: &str) -> Result<String> {
        self.with_node(DATABASE, |node| Ok(sql(node, statements)?.trim().into()))
    }
}
