//! The receiving side. Layers go straight from the channel to Podman.

use std::{collections::HashSet, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use async_compression::tokio::bufread::GzipDecoder;
use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    names::HostId,
    network::gateway,
    pki::Fingerprint,
    primitives::{Fetched, ImagesFetch},
};
use tokio::io::BufReader;

use super::{LIMIT, Offer, archive, receive, send};
use crate::{call::Call, podman::Podman, wait::within};

pub struct Receiver {
    pub podman: Podman,
    pub mesh: Mesh,
}

impl Receiver {
    pub async fn fetch(&self, request: &ImagesFetch, call: &Call) -> Result<Fetched> {
        call.unless_cancelled(within(LIMIT, self.copy(request))).await
    }

    async fn copy(&self, ImagesFetch { host, ticket, digest, image }: &ImagesFetch) -> Result<Fetched> {
        let mut had = self.layers().await?;
        let channel = self.mesh.open_channel(host, self.address_of(host)?).await?;
        let mut to = channel.sender().await?;
        send(&mut to, ticket).await?;
        let mut from = channel.receiver().await?;
        let unshared =
            || Failure::new(FailureKind::NotFound, format!("{host} shares no image under that ticket"));
        let Offer { config, mut sizes } =
            receive::<Option<_>>(&mut from).await.map_err(broken)?.ok_or_else(unshared)?;
        ensure!(
            format!("sha256:{}", Fingerprint::of(config.as_bytes())) == *digest,
            "{host} shares another image"
        );
        let layers = archive::layers_of(&config)?;
        ensure!(layers.len() == sizes.len(), "{host} does not offer each of the image's layers");

        let mut wanted = Vec::new();
        for (index, layer) in layers.into_iter().enumerate() {
            if had.insert(layer) { wanted.push(index) } else { sizes[index] = 0 }
        }
        send(&mut to, &wanted).await.map_err(broken)?;
        let (writer, reader) = tokio::io::duplex(256 << 10);
        let contents = GzipDecoder::new(BufReader::with_capacity(64 << 10, from));
        let write =
            async { archive::write(writer, (image, &config), &sizes, contents).await.map_err(broken) };
        tokio::try_join!(self.podman.load_images(reader), write)?;
        Ok(Fetched { layers: sizes.len(), copied_layers: wanted.len(), copied_bytes: sizes.iter().sum() })
    }

    async fn layers(&self) -> Result<HashSet<String>> {
        let mut layers = HashSet::new();
        for listed in self.podman.list_images().await? {
            // One that is being removed may be unreadable. Its layers are then copied.
            let image = self.podman.find_image(&listed.id.try_into()?).await.ok().flatten();
            layers.extend(image.into_iter().flat_map(|image| image.root_fs.layers));
        }
        Ok(layers)
    }

    /// A host behind NAT is dialled through the tunnel, which knows the way.
    fn address_of(&self, host: &HostId) -> Result<SocketAddr> {
        let view = self.mesh.view().read();
        let fact = view.host(host).with_context(|| format!("this host knows nothing of {host}"))?;
        let is_behind_nat = fact.wireguard.as_ref().is_some_and(|tunnel| tunnel.nat.is_some());
        Ok(if is_behind_nat {
            (gateway(fact.subnet), fact.mesh_address.port()).into()
        } else {
            fact.mesh_address
        })
    }
}

fn broken(error: anyhow::Error) -> anyhow::Error {
    Failure::new(FailureKind::Unavailable, format!("the copy broke off: {error:#}")).into()
}
