//! One of coold's nftables tables: always loaded whole, in one transaction, and again if anyone else
//! changes it.

use anyhow::{Context, Result, bail};
use futures_util::Stream;
use nix::libc::{NFNL_SUBSYS_NFTABLES, NFPROTO_BRIDGE, NFPROTO_INET, NFT_MSG_NEWGEN};
use tokio::sync::Mutex;

use super::netlink::{NETFILTER_HEADER_BYTES, Notices, Overflow, attribute};
use crate::process;

const NAME: &str = "coold";
/// Every notice of a table, chain, rule or set has the table's name in this attribute.
const TABLE_ATTRIBUTE: u16 = 1;
const END_OF_TRANSACTION: u16 = (NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWGEN) as u16;
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy)]
pub struct Family(&'static str, u8);

impl Family {
    pub const INET: Self = Self("inet", NFPROTO_INET as u8);
    pub const BRIDGE: Self = Self("bridge", NFPROTO_BRIDGE as u8);
}

pub struct Table {
    family: Family,
    notices: Notices,
    state: Mutex<State>,
}

struct State {
    /// The chains that it should have.
    wanted: String,
    kernel: Kernel,
}

/// What the kernel's table holds.
#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Wanted,
    /// Our chains, with older rules.
    Older,
    Unknown,
}

impl Table {
    pub fn open(family: Family) -> Result<Self> {
        let state = Mutex::new(State { wanted: String::new(), kernel: Kernel::Unknown });
        Ok(Self { family, notices: Notices::of_nftables()?, state })
    }

    /// Returns once the kernel has these chains.
    pub async fn load(&self, chains: String) -> Result<()> {
        let mut state = self.state.lock().await;
        if state.wanted != chains {
            state.wanted = chains;
            state.outdate();
        }
        self.settle(&mut state).await
    }

    /// Loads it even if it is not known to have changed.
    pub async fn reload(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        state.outdate();
        self.settle(&mut state).await
    }

    /// Has an item whenever [`Self::restore`] may have work.
    pub fn changes(&self) -> impl Stream<Item = ()> {
        self.notices.arrivals()
    }

    pub async fn restore(&self) -> Result<()> {
        self.settle(&mut *self.state.lock().await).await
    }

    async fn settle(&self, state: &mut State) -> Result<()> {
        let table = format!("table {} {NAME}", self.family.0);
        if !matches!(self.transactions(), Ok(0)) && state.kernel != Kernel::Unknown {
            tracing::warn!("something else has changed the nftables {table}; restoring it");
            state.kernel = Kernel::Unknown;
        }
        for _ in 0..ATTEMPTS {
            // Flushing keeps the hooks in place, but only deleting takes away chains that are not ours.
            let clear = match state.kernel {
                Kernel::Wanted => return Ok(()),
                Kernel::Older => "flush",
                Kernel::Unknown => "delete",
            };
            state.kernel = Kernel::Unknown;
            nft(&format!("{table}\n{clear} {table}\n{table} {{\n{}}}\n", state.wanted)).await?;
            // Our own transaction may be what overflowed the queue.
            if !matches!(self.transactions(), Ok(2..)) {
                state.kernel = Kernel::Wanted;
                return Ok(());
            }
        }
        bail!("something else keeps changing the nftables {table}")
    }

    /// How many transactions have touched the table since the last call.
    fn transactions(&self) -> Result<usize, Overflow> {
        let (mut count, mut is_counted) = (0, false);
        self.notices.drain(|kind, payload| {
            if kind == END_OF_TRANSACTION {
                is_counted = false;
            } else if !is_counted && self.is_about(payload) {
                (count, is_counted) = (count + 1, true);
            }
        })?;
        Ok(count)
    }

    fn is_about(&self, notice: &[u8]) -> bool {
        let Some((header, attributes)) = notice.split_at_checked(NETFILTER_HEADER_BYTES) else {
            return false;
        };
        header[0] == self.family.1
            && attribute(attributes, TABLE_ATTRIBUTE)
                .is_some_and(|name| name.value().strip_suffix(&[0]) == Some(NAME.as_bytes()))
    }
}

impl State {
    fn outdate(&mut self) {
        if self.kernel == Kernel::Wanted {
            self.kernel = Kernel::Older;
        }
    }
}

pub async fn remove_all() -> Result<()> {
    // Declaring a table first makes deleting it succeed when it is not there.
    let remove = |Family(family, _)| format!("table {family} {NAME}\ndelete table {family} {NAME}\n");
    nft(&[Family::INET, Family::BRIDGE].map(remove).concat()).await
}

/// An anonymous set. nft refuses one that is empty.
pub fn set<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    format!("{{ {} }}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

async fn nft(script: &str) -> Result<()> {
    process::run("nft", &["-f", "-"], script).await.map(drop).context("cannot load the firewall")
}
