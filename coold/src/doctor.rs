use anyhow::Result;

use crate::{data_dir::DataDir, settings::Settings};

/// Prints the findings, and fails if one of them stops the host from working.
pub async fn run(_dir: &DataDir, _settings: &Settings, _json: bool) -> Result<()> {
    anyhow::bail!("unwritten")
}
