//! One build's work folder, and the running of programs there with their output sent to the caller.

use std::{
    fs::{self, DirBuilder, OpenOptions, Permissions},
    io::Write,
    net::Ipv4Addr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::stream::{Data, Input, Item};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::unix::pipe::Receiver,
    process::{ChildStdin, Command},
};

use super::sandbox::{self, CACHE, Place, RESOLV_CONF, User, WORK};
use crate::{call::Call, data_dir};

/// The folders of [`User::Nobody`]. All else in the work folder is root's.
pub const SOURCE: &str = "source";
pub const HOME: &str = "home";
const MAX_CAPTURED_BYTES: u64 = 1 << 20;
/// What a program needs of coold's own environment, to get through a proxy.
const INHERITED: [&str; 7] =
    ["PATH", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

pub struct Site<'a> {
    place: Place,
    call: &'a Call,
}

/// A file of the work folder, as programs in the sandbox name it.
pub fn inside(name: &str) -> String {
    format!("{WORK}/{name}")
}

impl<'a> Site<'a> {
    pub fn make(place: Place, resolver: Ipv4Addr, call: &'a Call) -> Result<Self> {
        let site = Self { place, call };
        data_dir::make_dir(&site.place.work)?;
        fs::set_permissions(&site.place.work, Permissions::from_mode(0o711))?;
        for folder in [SOURCE, HOME].map(|name| site.outside(name)) {
            DirBuilder::new().mode(0o755).create(&folder)?;
            chown(folder, Some(User::Nobody.id()), Some(User::Nobody.id()))?;
        }
        site.write(RESOLV_CONF, format!("nameserver {resolver}\n").as_bytes(), User::Root)?;
        fs::set_permissions(site.outside(RESOLV_CONF), Permissions::from_mode(0o644))?;
        Ok(site)
    }

    pub fn outside(&self, name: impl AsRef<Path>) -> PathBuf {
        self.place.work.join(name)
    }

    /// Makes a file that only `owner` can read.
    pub fn write(&self, name: &str, content: &[u8], owner: User) -> Result<()> {
        let path = self.outside(name);
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?.write_all(content)?;
        Ok(chown(path, Some(owner.id()), Some(owner.id()))?)
    }

    pub async fn say(&self, line: String) -> Result<()> {
        self.call.emit(Item::Progress(line)).await
    }

    /// An error tells only how it ended: errors are logged, and its output may hold secrets.
    pub async fn run(&self, user: User, program: &str, args: &[String]) -> Result<()> {
        self.execute(user, program, args, Piped::Nothing).await.map(drop)
    }

    /// Gives it the caller's input.
    pub async fn feed(&self, program: &str, args: &[String]) -> Result<()> {
        self.execute(User::Nobody, program, args, Piped::Input).await.map(drop)
    }

    /// Gives its standard output, which the caller does not get.
    pub async fn capture(&self, program: &str, args: &[String]) -> Result<String> {
        self.execute(User::Nobody, program, args, Piped::Output).await
    }

    async fn execute(&self, user: User, program: &str, args: &[String], piped: Piped) -> Result<String> {
        let (reader, writer) = std::io::pipe()?;
        let mut child = {
            // The command holds the pipe's other end until it is dropped.
            let mut command = sandbox::command(&self.place, user, program, args)?;
            set_environment(&mut command, user);
            command.stdin(if piped == Piped::Input { Stdio::piped() } else { Stdio::null() });
            command.stdout(if piped == Piped::Output { Stdio::piped() } else { writer.try_clone()?.into() });
            command.stderr(writer).spawn().with_context(|| format!("cannot run {program}"))?
        };
        let (stdin, stdout, mut captured) = (child.stdin.take(), child.stdout.take(), String::new());
        let capture = async {
            if let Some(stdout) = stdout {
                stdout.take(MAX_CAPTURED_BYTES).read_to_string(&mut captured).await?;
            }
            Ok(())
        };
        let output =
            async { tokio::try_join!(self.forward(Receiver::from_owned_fd(reader.into())?), capture) };
        tokio::select! {
            read = output => drop(read?),
            never = self.pass_input(stdin) => match never {},
        }
        let status = child.wait().await?;
        ensure!(status.success(), "{program} ended with {status}");
        Ok(captured)
    }

    async fn forward(&self, mut output: impl AsyncRead + Unpin) -> Result<()> {
        let mut buffer = vec![0; 16 << 10];
        loop {
            match output.read(&mut buffer).await? {
                0 => return Ok(()),
                length => self.call.emit(Item::Stdout(Data(buffer[..length].into()))).await?,
            }
        }
    }

    /// A program that stops reading says why in its output.
    async fn pass_input(&self, stdin: Option<ChildStdin>) -> std::convert::Infallible {
        if let Some(mut stdin) = stdin {
            while let Some(Input::Stdin(Data(bytes))) = self.call.input().await
                && stdin.write_all(&bytes).await.is_ok()
            {}
        }
        std::future::pending().await
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Piped {
    Nothing,
    Input,
    Output,
}

fn set_environment(command: &mut Command, user: User) {
    command.env_clear().envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    match user {
        // Podman keeps the caches of `RUN --mount=type=cache` under TMPDIR.
        User::Root => command.env("HOME", sandbox::SCRATCH).env("TMPDIR", format!("{CACHE}/tmp")),
        User::Nobody => {
            command.env("HOME", inside(HOME)).env("TMPDIR", inside(HOME)).env("GIT_TERMINAL_PROMPT", "0")
        }
    };
}
