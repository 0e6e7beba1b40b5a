//! Applies the deny filter to this host's real files.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::policy::{Claim, Policy, RealPaths};
use crate::settings::Settings;

pub struct Gate {
    pub policy: Policy,
}

/// Claims that the host allows, with their real paths.
#[derive(Default)]
pub struct Admitted {
    pub claims: Vec<Claim>,
    real: RealPaths,
}

impl Admitted {
    /// Podman must be given the path that was judged, not the one that was asked for.
    pub fn real(&self, path: &Path) -> PathBuf {
        self.real.get(path).map_or(path, PathBuf::as_path).into()
    }
}

impl Gate {
    /// The settings' paths are resolved once, so that a link made later cannot widen them.
    pub fn new(settings: &Settings) -> Self {
        let real = |paths: &Option<Vec<PathBuf>>| {
            paths.iter().flatten().map(|path| resolve(path).unwrap_or_else(|| path.clone())).collect()
        };
        let policy = Policy {
            privileged: settings.allow_privileged == Some(true),
            capabilities: settings.allowed_capabilities.clone().unwrap_or_default(),
            devices: real(&settings.allowed_devices),
            host_namespaces: settings.allowed_host_namespaces.clone().unwrap_or_default(),
            mount_sources: real(&settings.allowed_mount_sources),
        };
        Self { policy }
    }

    pub async fn admit(&self, claims: &[Claim]) -> Result<Admitted> {
        let paths: Vec<PathBuf> = claims.iter().filter_map(Claim::path).map(Into::into).collect();
        let look_up =
            || paths.into_iter().filter_map(|path| resolve(&path).map(|real| (path, real))).collect();
        let real = tokio::task::spawn_blocking(look_up).await?;
        let claims = claims.iter().map(|claim| self.policy.admit(claim, &real)).collect::<Result<_, _>>()?;
        Ok(Admitted { claims, real })
    }
}

fn resolve(path: &Path) -> Option<PathBuf> {
    path.is_absolute().then(|| path.canonicalize().ok())?
}
