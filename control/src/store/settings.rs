//! The installation's settings.

use super::Tx;
use crate::{error::Result, model::Installation};

const NAME: &str = "installation";

impl Tx {
    pub async fn settings(&mut self) -> Result<Installation> {
        let sealed: Option<String> =
            self.column("SELECT settings_sealed AS n FROM settings", &[]).await?.pop();
        Ok(sealed.map(|sealed| self.vault().open(NAME, &sealed)).transpose()?.unwrap_or_default())
    }

    pub async fn set_settings(&mut self, settings: &Installation) -> Result<()> {
        let sealed = self.vault().seal(NAME, settings)?;
        let sql = "INSERT INTO settings (name, settings_sealed) VALUES ($1, $2)
                   ON CONFLICT (name) DO UPDATE SET settings_sealed = $2";
        self.run(sql, &[&NAME, &sealed]).await.map(drop)
    }
}
