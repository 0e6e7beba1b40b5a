//! A stand-in for Hetzner Cloud and DigitalOcean, written from their published specifications.
//!
//! It is slow on purpose: pages hold two items, and an action or a deletion takes two looks.

mod answers;
mod hosts;

use std::{collections::VecDeque, net::TcpListener, sync::Arc, thread};

use anyhow::Result;
use axum::Router;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

pub(crate) use self::hosts::URL;

pub const CLOUD_TOKEN: &str = "canary-cloud-token";
/// Of a project that has no machines.
pub const OTHER_CLOUD_TOKEN: &str = "canary-other-token";

/// It serves until it is dropped.
pub struct Cloud {
    pub url: String,
    world: Arc<Mutex<World>>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
pub struct World {
    /// Every one that was ever made. An id is one more than its index.
    pub machines: Vec<Machine>,
    /// What becomes of the next orders.
    pub mishaps: VecDeque<Mishap>,
    pub orders: usize,
    /// Machines are left out of lists.
    pub is_lagging: bool,
}

#[derive(Clone, Default)]
pub struct Machine {
    pub name: String,
    pub user_data: String,
    /// Its label, as `key=value`, or its tag.
    mark: String,
    looks: u32,
    fails: bool,
    is_doomed: bool,
    pub is_deleted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    RateLimit,
    /// The machine is made, and the answer is 504.
    AnswerLost,
    /// The machine is made, and no answer comes.
    Silence,
    /// None is made, and the answer is 500.
    OrderLost,
    ActionFails,
}

impl Cloud {
    pub fn start(listener: TcpListener) -> Result<Self> {
        let (url, world) = (format!("http://{}", listener.local_addr()?), Arc::default());
        let (router, (stop, stopped)) =
            (Router::new().fallback(answers::answer).with_state(Arc::clone(&world)), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        thread::spawn(move || {
            runtime.block_on(async {
                tokio::spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, router).into_future());
                anyhow::Ok(stopped.await?)
            })
        });
        Ok(Self { url, world, _stop: stop })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }
}
