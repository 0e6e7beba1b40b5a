//! A slow and lossy link, made without the kernel's netem.
//!
//! The router steers a link's packets into a tun device. The relay holds each for the delay and
//! writes it back, and the router then delivers it as usual.

use std::{
    process::Stdio,
    sync::mpsc::{TrySendError, sync_channel},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use boringtun::device::tun::TunSocket;
use nix::sys::signal::Signal;

use crate::{network, node::Node, state::Link, wait};

/// Past this many packets in flight the newest are dropped, as by a router whose buffer is full.
const MAX_HELD: usize = 65_536;
const MAX_DELAY_MS: u32 = 60_000;

/// What a link does to each packet, in each direction.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Impairment {
    /// Milliseconds added each way, so a round trip takes twice this
    #[arg(long = "delay", value_name = "MS")]
    pub delay_ms: u32,
    /// The share of packets that is dropped, each way
    #[arg(long = "loss", value_name = "PERCENT", default_value_t = 0.0)]
    pub loss_percent: f64,
}

impl Impairment {
    pub(crate) fn check(self) -> Result<()> {
        ensure!(self.delay_ms <= MAX_DELAY_MS, "the delay may be at most {MAX_DELAY_MS} ms");
        ensure!((0.0..=100.0).contains(&self.loss_percent), "the loss must be from 0 to 100 percent");
        Ok(())
    }
}

/// Returns once the relay reads its device. Packets that an earlier one still held are lost.
pub fn start(router: Node, link: &Link, impairment: Impairment) -> Result<()> {
    let device = network::relay_device(link);
    network::add_relay_device(router, link)?;
    if let Some(earlier) = router.daemon(&device) {
        earlier.end(Signal::SIGKILL)?;
    }
    let (delay, loss) =
        (format!("--delay={}", impairment.delay_ms), format!("--loss={}", impairment.loss_percent));
    router.start_daemon(&device, ["lab", "relay", &device, &delay, &loss], Stdio::null())?;
    let carrier = router.init()?.path(&format!("root/sys/class/net/{device}/carrier"));
    wait::until(&format!("{device} to be read"), Duration::from_secs(30), || {
        ensure!(std::fs::read_to_string(&carrier)?.trim() == "1", "it has no reader");
        Ok(())
    })
}

pub fn serve(device: &str, impairment: Impairment) -> Result<()> {
    let tun = TunSocket::new(device).with_context(|| format!("cannot open {device}"))?;
    let delay = Duration::from_millis(impairment.delay_ms.into());
    // Every packet waits as long as the one before, so a queue keeps them in order of their time.
    let (hold, held) = sync_channel::<(Instant, Vec<u8>)>(MAX_HELD);
    let tun = &tun;
    thread::scope(move |scope| {
        scope.spawn(move || {
            for (due, packet) in held {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                tun.write4(&packet);
            }
        });
        let mut buffer = vec![0; usize::from(u16::MAX)];
        loop {
            let packet = tun.read(&mut buffer).with_context(|| format!("cannot read {device}"))?;
            if !rand::random_bool(impairment.loss_percent / 100.0)
                && let Err(TrySendError::Disconnected(_)) =
                    hold.try_send((Instant::now() + delay, packet.to_vec()))
            {
                bail!("the relay's writer has ended");
            }
        }
    })
}
