//! `exec`. It joins the process's own standard input to a program in a replica.

use std::{
    io::{self, IsTerminal, Read},
    num::NonZeroU16,
    time::Duration,
};

use anyhow::{Context as _, bail};
use coolmesh_control::types::{Exec, ExecOutput};
use coolmesh_schema::stream::{Data, Input};
use futures_util::{SinkExt, StreamExt};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::timeout,
};
use tokio_tungstenite::tungstenite::Message;

use super::find::{self, AppArgs};
use crate::{Context, client::Client, console::Exit};

/// The control plane pings three times in this.
const SILENCE: Duration = Duration::from_secs(65);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    app: AppArgs,
    /// A container's or a server's name [default: the first that runs]
    #[arg(long)]
    replica: Option<String>,
    #[arg(long, short)]
    user: Option<String>,
    /// Give it a terminal [default: if this command has one]
    #[arg(long, short)]
    tty: bool,
    /// Give it no terminal
    #[arg(long, short = 'T', conflicts_with = "tty")]
    no_tty: bool,
    /// Input is always passed on; this is for those who type `-it`
    #[arg(short, hide = true)]
    interactive: bool,
    #[arg(trailing_var_arg = true, default_value = "/bin/sh")]
    command: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<()> {
    let (client, console) = (Client::current(context)?, &context.console);
    let (mut outbox, mut inbox) =
        client.websocket(&find::app_path(&client, &args.app, "exec").await?).await?.split();
    let has_terminal = args.tty || !args.no_tty && io::stdin().is_terminal() && console.stdout_is_terminal();
    let terminal = has_terminal.then(size);
    let exec = Exec { command: args.command, replica: args.replica, user: args.user, stdin: true, terminal };
    outbox.send(Message::text(json!(exec).to_string())).await?;
    let _raw = has_terminal.then(Raw::enter);

    let (mut typed, mut resized) = (read_stdin(), signal(SignalKind::window_change())?);
    let input = async {
        loop {
            let input = tokio::select! {
                Some(input) = typed.recv() => input,
                _ = resized.recv() => match size() {
                    (rows, cols) if has_terminal => Input::Resize { rows, cols },
                    _ => continue,
                },
            };
            // The output says why, if the other end has gone.
            let _ = outbox.send(Message::text(json!(input).to_string())).await;
        }
    };
    let output = async {
        loop {
            let message =
                timeout(SILENCE, inbox.next()).await.ok().flatten().context("the control plane has gone")?;
            let Message::Text(text) = message.context("the connection broke")? else { continue };
            match serde_json::from_str(&text)? {
                ExecOutput::Stdout(Data(bytes)) if !console.pass(&bytes, false) => return Ok(()),
                ExecOutput::Stdout(_) => {}
                ExecOutput::Stderr(Data(bytes)) => drop(console.pass(&bytes, true)),
                ExecOutput::ExitCode(0) => return Ok(()),
                ExecOutput::ExitCode(code) => return Err(Exit(code.try_into().unwrap_or(u8::MAX)).into()),
                ExecOutput::Error(cause) => bail!(cause),
            }
        }
    };
    tokio::select! {
        ended = output => ended,
        never = input => never,
    }
}

/// On a thread of its own, which the process does not wait for at its end.
fn read_stdin() -> mpsc::Receiver<Input> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 32 << 10];
        while let Ok(read @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(Input::Stdin(Data(buffer[..read].into()))).is_ok()
        {}
        sender.blocking_send(Input::Eof)
    });
    receiver
}

fn size() -> (NonZeroU16, NonZeroU16) {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok();
    let given = size.and_then(|size| NonZeroU16::new(size.ws_row).zip(NonZeroU16::new(size.ws_col)));
    given.unwrap_or((NonZeroU16::MIN.saturating_add(23), NonZeroU16::MIN.saturating_add(79)))
}

/// While it is held, every key goes to the program as it is typed.
struct Raw(Termios);

impl Raw {
    fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
