//! `up` and `down`: a whole cluster on this machine, with no init system.
//!
//! `up` writes its record before it changes anything, and `down` removes that last. So either may be
//! cut short and run again, and `down` never touches what `up` did not make.

mod address;
mod coold;
mod daemon;
mod down;
mod layout;
mod preflight;
mod programs;
mod settings;
mod up;

pub use address::own_address;
pub use down::{DownArgs, down};
pub use settings::UpArgs;
pub use up::up;

fn require_root(command: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        nix::unistd::geteuid().is_root(),
        "`coolmesh {command}` changes this machine's network and containers, so it needs root: run it with sudo"
    );
    Ok(())
}
