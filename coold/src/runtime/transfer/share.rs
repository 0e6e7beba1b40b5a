//! The sending side. A shared image is saved once, and each host reads from that file what it lacks.

use std::{
    collections::HashMap,
    io::SeekFrom,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use async_compression::{Level, tokio::write::GzipEncoder};
use coolmesh_mesh::{Channel, Mesh};
use coolmesh_schema::{
    pki::Fingerprint,
    primitives::{ImagesShare, Shared},
    secret::Secret,
};
use parking_lot::Mutex;
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader},
    task::JoinSet,
    time::interval,
};

use super::{
    LIMIT, Offer,
    archive::{self, Index},
    receive, send,
};
use crate::{
    call::Call,
    data_dir,
    podman::Podman,
    runtime::images::absent,
    wait::{Turns, within},
};

const KEPT: Duration = Duration::from_secs(600);
const MAX_AT_ONCE: usize = 32;

pub struct Shares {
    folder: PathBuf,
    podman: Podman,
    /// By the image's id, with when each was last asked for.
    shares: Mutex<HashMap<String, (Arc<Share>, Instant)>>,
    saving: Turns<String>,
}

struct Share {
    ticket: Secret,
    path: PathBuf,
    index: Index,
}

impl Shares {
    pub fn open(folder: PathBuf, podman: Podman) -> Result<Arc<Self>> {
        data_dir::remove(&folder)?;
        data_dir::make_dir(&folder)?;
        Ok(Arc::new(Self { folder, podman, shares: Mutex::default(), saving: Turns::default() }))
    }

    pub async fn share(&self, ImagesShare { reference }: &ImagesShare, call: &Call) -> Result<Shared> {
        let id = self.podman.inspect_image(reference).await?.ok_or_else(|| absent(reference))?.id;
        let _turn = self.saving.take(&id).await;
        if let Some(share) = self.find(|known, _| *known == id) {
            return Ok(Shared { ticket: share.ticket.clone() });
        }
        let [ticket, name] = [(); 2].map(|()| hex::encode(rand::random::<[u8; 32]>()));
        let (ticket, path) = (Secret::from(ticket), self.folder.join(name));
        let save = async {
            self.podman.save_image(&id, &mut File::create(&path).await?).await?;
            let path = path.clone();
            tokio::task::spawn_blocking(move || archive::index(&path)).await?
        };
        let index = call.unless_cancelled(save).await.inspect_err(|_| drop(data_dir::remove(&path)))?;
        self.shares.lock().insert(id, (Share { ticket: ticket.clone(), path, index }.into(), Instant::now()));
        Ok(Shared { ticket })
    }

    pub async fn serve(self: Arc<Self>, mesh: Mesh) {
        let (mut sending, mut tick) = (JoinSet::new(), interval(KEPT / 10));
        loop {
            tokio::select! {
                Some(_) = sending.join_next() => {}
                _ = tick.tick() => self.forget_old(),
                channel = mesh.accept_channel(), if sending.len() < MAX_AT_ONCE => {
                    let shares = self.clone();
                    sending.spawn(async move {
                        if let Err(error) = within(LIMIT, shares.answer(&channel)).await {
                            tracing::warn!(host = %channel.peer, "cannot send an image: {error:#}");
                        }
                    });
                }
            }
        }
    }

    async fn answer(&self, channel: &Channel) -> Result<()> {
        let (mut from, mut to) = (channel.receiver().await?, channel.sender().await?);
        let hash = |ticket: &Secret| Fingerprint::of(ticket.expose().as_bytes());
        let shown = hash(&receive(&mut from).await?);
        let share = self.find(|_, share| hash(&share.ticket) == shown);
        let offer = share.as_ref().map(|share| Offer {
            config: share.index.config.clone(),
            sizes: share.index.layers.iter().map(|layer| layer.end - layer.start).collect(),
        });
        send(&mut to, &offer).await?;
        // With no offer, this waits for the other host to hang up.
        let wanted: Vec<usize> = receive(&mut from).await.context("it asked for nothing")?;
        let share = share.context("its ticket is unknown")?;

        let (mut file, mut packed) =
            (File::open(&share.path).await?, GzipEncoder::with_quality(to, Level::Fastest));
        for index in wanted {
            let layer = share.index.layers.get(index).context("it asked for a layer that is not there")?;
            file.seek(SeekFrom::Start(layer.start)).await?;
            let mut content = BufReader::with_capacity(128 << 10, (&mut file).take(layer.end - layer.start));
            tokio::io::copy_buf(&mut content, &mut packed).await?;
        }
        packed.shutdown().await?;
        // Closing the channel would drop what is still on its way.
        drop(from.read_u8().await);
        Ok(())
    }

    fn find(&self, is_it: impl Fn(&String, &Share) -> bool) -> Option<Arc<Share>> {
        let mut shares = self.shares.lock();
        let (_, (share, asked)) = shares.iter_mut().find(|(id, (share, _))| is_it(id, share))?;
        *asked = Instant::now();
        Some(share.clone())
    }

    fn forget_old(&self) {
        let is_old = |_: &String, (share, asked): &mut (Arc<Share>, Instant)| {
            asked.elapsed() > KEPT && Arc::strong_count(share) == 1
        };
        let old: Vec<_> = self.shares.lock().extract_if(is_old).collect();
        for (_, (share, _)) in old {
            tokio::task::spawn_blocking(move || data_dir::remove(&share.path));
        }
    }
}
