//! A PostgreSQL server for one test, on a Unix socket.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Command,
};

use tempfile::TempDir;

pub struct Postgres(TempDir);

impl Postgres {
    /// `make test` asks for one on its second pass.
    pub fn if_asked() -> Option<Self> {
        std::env::var("COOLMESH_TEST_DATABASE").is_ok_and(|kind| kind == "postgres").then(Self::new)
    }

    pub fn new() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        fs::set_permissions(server.0.path(), fs::Permissions::from_mode(0o777)).unwrap();
        server
            .run("initdb", &["--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"])
            .unwrap();
        server.start();
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@localhost/postgres?host={}", self.0.path().display())
    }

    pub fn start(&self) {
        let options = format!("-h '' -k {} -F -c shared_buffers=16MB", self.0.path().display());
        self.run("pg_ctl", &["start", "--log=log", "-o", &options]).unwrap();
    }

    pub fn crash(&self) -> Result<(), String> {
        self.run("pg_ctl", &["stop", "--mode=immediate"])
    }

    fn run(&self, program: &str, words: &[&str]) -> Result<(), String> {
        let program = coolmesh_lab::postgres_folder().unwrap().join("bin").join(program);
        // It refuses to run as root.
        let is_root = self.0.path().metadata().unwrap().uid() == 0;
        let mut command = Command::new("setpriv");
        command.args(["--reuid=nobody", "--regid=nogroup", "--clear-groups"].iter().filter(|_| is_root));
        let output = command
            .arg(program)
            .args(["-D", "data"])
            .args(words)
            .current_dir(self.0.path())
            .output()
            .unwrap();
        output.status.success().then_some(()).ok_or_else(|| format!("{output:?}"))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}
