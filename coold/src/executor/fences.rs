//! The highest epoch of each scope that this host has seen.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    fence::Fence,
    names::FenceScope,
};

use crate::data_dir::Stored;

const MAX_SCOPES: usize = 1024;

type Epochs = BTreeMap<FenceScope, u64>;

pub struct Fences {
    /// Ahead of the disk, so that lower epochs are refused from the moment that a higher one arrives.
    highest: parking_lot::Mutex<Epochs>,
    saved: tokio::sync::Mutex<Stored<Epochs>>,
}

impl Fences {
    pub fn open(file: PathBuf) -> Result<Self> {
        let saved = Stored::<Epochs>::open(file)?;
        Ok(Self { highest: saved.get().clone().into(), saved: saved.into() })
    }

    pub fn all(&self) -> Epochs {
        self.highest.lock().clone()
    }

    pub fn check(&self, fence: &Fence) -> Result<(), Failure> {
        check(&self.highest.lock(), fence)
    }

    pub fn raise(&self, fence: &Fence) -> Result<(), Failure> {
        let mut highest = self.highest.lock();
        check(&highest, fence)?;
        if highest.len() >= MAX_SCOPES && !highest.contains_key(&fence.scope) {
            let message = format!("fence.scope: the host keeps {MAX_SCOPES} scopes at most");
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        highest.insert(fence.scope.clone(), fence.epoch);
        Ok(())
    }

    /// Returns once a restart cannot let a lower epoch in. Nothing is done under a fence before that.
    pub async fn save(&self, fence: &Fence) -> Result<()> {
        let mut saved = self.saved.lock().await;
        if saved.get().get(&fence.scope) < Some(&fence.epoch) {
            saved.update(|epochs| *epochs = self.all()).await.context("cannot save the fence")?;
        }
        Ok(())
    }
}

fn check(highest: &Epochs, Fence { scope, epoch }: &Fence) -> Result<(), Failure> {
    match highest.get(scope) {
        Some(seen) if seen > epoch => Err(Failure::new(
            FailureKind::Fenced,
            format!("epoch {epoch} of scope {scope} is over: this host has seen epoch {seen}"),
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fence(scope: &str, epoch: u64) -> Fence {
        Fence { scope: scope.parse().unwrap(), epoch }
    }

    #[tokio::test]
    async fn a_lower_epoch_is_refused_in_its_own_scope_even_after_a_restart() {
        let temp = tempfile::tempdir().unwrap();
        let open = || Fences::open(temp.path().join("fences.json")).unwrap();
        let before = open();
        before.raise(&fence("a", 5)).unwrap();
        before.save(&fence("a", 5)).await.unwrap();

        let after = open();

        assert_eq!(after.raise(&fence("a", 4)).unwrap_err().kind, FailureKind::Fenced);
        after.raise(&fence("a", 5)).unwrap();
        after.raise(&fence("b", 0)).unwrap();
    }

    #[test]
    fn at_the_limit_only_new_scopes_are_refused() {
        let temp = tempfile::tempdir().unwrap();
        let fences = Fences::open(temp.path().join("fences.json")).unwrap();
        (0..MAX_SCOPES).for_each(|n| fences.raise(&fence(&n.to_string(), 1)).unwrap());

        assert_eq!(fences.raise(&fence("more", 1)).unwrap_err().kind, FailureKind::Invalid);
        fences.raise(&fence("0", 2)).unwrap();
    }
}
