//! Caddy, in a container that coold manages.
//!
//! The running Caddy translates a Caddyfile to JSON, so both forms take one path: load, and only then save.

mod admin;
mod config;
mod container;
mod errors;
mod files;
mod image;
mod served;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Error, Result};
use coolmesh_schema::{
    names::ContainerName,
    primitives::{IngressApply, IngressFiles, IngressFormat, ListedFiles, Written},
};
use tokio::sync::Mutex;

use self::{
    admin::{Admin, Refusal},
    container::{Container, Silent},
    errors::{CANNOT_RELOAD, CANNOT_START},
    files::Files,
};
use super::{containers::Containers, images::Images};
use crate::{data_dir, settings::Settings};

pub struct Ingress {
    container: Container,
    files: Files,
    admin: Admin,
    turn: Mutex<()>,
    /// Apart from `turn`, which may be held while an image is pulled.
    files_turn: Mutex<()>,
}

impl Ingress {
    pub fn open(
        folder: PathBuf,
        settings: &Settings,
        containers: Arc<Containers>,
        images: Images,
    ) -> Result<Self> {
        container::PARTS.iter().try_for_each(|(part, ..)| data_dir::make_dir(&folder.join(part)))?;
        let (files, admin) = (Files(folder.join("config")), Admin::new(&folder.join("run"))?);
        let (image, port, tls_port) =
            (settings.ingress_image(), settings.ingress_port(), settings.ingress_tls_port());
        let container = Container { folder, image, port, tls_port, containers, images };
        Ok(Self { container, files, admin, turn: Mutex::new(()), files_turn: Mutex::new(()) })
    }

    pub async fn apply(&self, request: &IngressApply) -> Result<Written> {
        let _turn = self.turn.lock().await;
        let before = self.files.saved().await?;
        if let Err(error) = self.switch(request, before.is_none()).await {
            if let Err(error) = self.go_back(before, &error).await {
                tracing::warn!("cannot return the ingress to its last configuration: {error:#}");
            }
            return Err(errors::explain(error, request.format));
        }
        // Replacing the container drops requests, so it waits until the configuration is known to be good.
        self.container.run(request, &self.admin).await.context(CANNOT_START)
    }

    pub async fn files(&self, request: &IngressFiles) -> Result<ListedFiles> {
        let _turn = self.files_turn.lock().await;
        let (folder, request) = (self.container.folder.clone(), request.clone());
        tokio::task::spawn_blocking(move || served::change(&folder, &request)).await?
    }

    pub async fn stop(&self) -> Result<Written> {
        let _turn = self.turn.lock().await;
        self.remove().await?;
        let left = self.files(&IngressFiles { list: true, ..IngressFiles::default() }).await?.files;
        self.files(&IngressFiles { delete: left.into_keys().collect(), ..IngressFiles::default() }).await?;
        let position = self.container.containers.settle(&ContainerName::ingress()).await?;
        Ok(Written { output: String::new(), position })
    }

    async fn switch(&self, request: &IngressApply, is_first: bool) -> Result<()> {
        if is_first {
            self.start_blank(request).await.context(CANNOT_START)?;
        } else if !self.admin.answers().await {
            self.revive(request).await.context(CANNOT_START)?;
        }
        let config = self.translate(request).await.context(CANNOT_RELOAD)?;
        self.admin.load(&config).await.context(CANNOT_RELOAD)?;
        self.files.save(config).await.context(CANNOT_RELOAD)
    }

    async fn start_blank(&self, request: &IngressApply) -> Result<()> {
        self.container.remove().await?;
        self.files.save(config::blank()).await?;
        self.container.run(request, &self.admin).await.map(drop)
    }

    /// Gets a Caddy that answers, disturbing as little as it can: the request may yet be rejected.
    async fn revive(&self, request: &IngressApply) -> Result<()> {
        let started = match self.container.start(&self.admin).await {
            Err(error) if !error.is::<Silent>() => self.container.run(request, &self.admin).await,
            outcome => outcome,
        };
        match started {
            // A saved configuration that no longer runs must not stand in the way of its replacement.
            Err(error) if error.is::<Silent>() => self.start_blank(request).await,
            outcome => outcome.map(drop),
        }
    }

    async fn translate(&self, request: &IngressApply) -> Result<String> {
        let native = match request.format {
            IngressFormat::Json => serde_json::from_str(&request.config)?,
            IngressFormat::Caddyfile => {
                self.files.write_draft(config::caddyfiles(request)).await?;
                let adapted =
                    self.admin.adapt(&[files::MOUNT, files::DRAFT, config::CADDYFILE].join("/")).await;
                self.files.discard_draft().await?;
                adapted?
            }
        };
        Ok(config::with_admin(native))
    }

    /// Undoes whatever part of a switch took place.
    async fn go_back(&self, before: Option<String>, cause: &Error) -> Result<()> {
        let Some(before) = before else { return self.remove().await };
        let saved = self.files.save(before.clone()).await;
        let running = if cause.downcast_ref::<Refusal>().is_some_and(Refusal::leaves_listeners) {
            self.container.restart(&self.admin).await
        } else {
            self.admin.load(&before).await
        };
        saved.and(running)
    }

    async fn remove(&self) -> Result<()> {
        self.container.remove().await?;
        self.files.forget().await
    }
}
