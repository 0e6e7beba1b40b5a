//! Running a command to its end, with a deadline.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::wait;

const DEFAULT_LIMIT: Duration = Duration::from_secs(180);

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a command that succeeded.
    pub fn checked(self) -> Result<String> {
        ensure!(self.status.success(), "{} ({})", (self.stdout + &self.stderr).trim(), self.status);
        Ok(self.stdout)
    }
}

/// Errors never repeat the arguments, which may hold a token.
pub trait Run {
    /// Kills the command if it outlasts the limit.
    fn finish_within(&mut self, limit: Duration) -> Result<Finished>;

    /// Gives the standard output of a command that must succeed, after feeding it `input`.
    fn feed(&mut self, input: &str) -> Result<String>;

    fn finish(&mut self) -> Result<Finished> {
        self.finish_within(DEFAULT_LIMIT)
    }

    /// Gives the standard output of a command that must succeed.
    fn run(&mut self) -> Result<String> {
        self.finish()?.checked()
    }
}

impl Run for Command {
    fn finish_within(&mut self, limit: Duration) -> Result<Finished> {
        finish(self, Stdio::null(), limit)
    }

    fn feed(&mut self, input: &str) -> Result<String> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        finish(self, file.into(), DEFAULT_LIMIT)?.checked()
    }
}

pub(crate) fn finish_reading(command: &mut Command, stdin: Stdio) -> Result<Finished> {
    finish(command, stdin, DEFAULT_LIMIT)
}

fn finish(command: &mut Command, stdin: Stdio, limit: Duration) -> Result<Finished> {
    // Files rather than pipes: a daemon that the command leaves behind would hold a pipe open.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let program = command.get_program().display().to_string();
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    match wait::until(&format!("{program} to end"), limit, || child.try_wait()?.context("it still runs")) {
        Ok(status) => Ok(Finished { status, stdout: text(stdout)?, stderr: text(stderr)? }),
        Err(error) => {
            child.kill()?;
            child.wait()?;
            Err(error.context(format!("{}{}", text(stdout)?, text(stderr)?)))
        }
    }
}

fn text(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
