//! The compose files that a team has imported, to make stacks from.

use serde::Deserialize;

use super::Tx;
use crate::{
    error::{Error, Result},
    ids::{TeamId, TemplateId},
};

const MAX_TEMPLATES: i64 = 1000;

#[derive(Deserialize)]
pub struct Template {
    pub uuid: TemplateId,
    pub name: String,
    pub description: String,
}

impl Tx {
    pub async fn templates(&mut self, team: TeamId) -> Result<Vec<Template>> {
        self.all("SELECT uuid, name, description FROM templates WHERE team_id = $1", &[&team]).await
    }

    pub async fn template_text(&mut self, team: TeamId, name: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Row {
            uuid: String,
            text_sealed: String,
        }
        let sql = "SELECT uuid, text_sealed FROM templates WHERE team_id = $1 AND name = $2";
        let row: Option<Row> = self.first(sql, &[&team, &name]).await?;
        Ok(row.map(|row| self.vault().open(&row.uuid, &row.text_sealed)).transpose()?)
    }

    /// It takes the place of one with the same name.
    pub async fn save_template(
        &mut self,
        team: TeamId,
        name: &str,
        description: &str,
        text: &str,
    ) -> Result<Template> {
        self.run("DELETE FROM templates WHERE team_id = $1 AND name = $2", &[&team, &name]).await?;
        if self.number("SELECT COUNT(*) AS n FROM templates WHERE team_id = $1", &[&team]).await?
            >= MAX_TEMPLATES
        {
            return Err(Error::Refused(format!("A team may have {MAX_TEMPLATES} templates.")));
        }
        let uuid = TemplateId::generate();
        let sealed = self.vault().seal(uuid.as_str(), &text)?;
        let sql = "INSERT INTO templates (uuid, team_id, name, description, text_sealed) VALUES ($1, $2, $3, $4, $5)";
        self.run(sql, &[&uuid, &team, &name, &description, &sealed]).await?;
        Ok(Template { uuid, name: name.into(), description: description.into() })
    }

    /// Gives its name.
    pub async fn delete_template(&mut self, team: TeamId, uuid: &TemplateId) -> Result<String> {
        let sql = "DELETE FROM templates WHERE team_id = $1 AND uuid = $2 RETURNING name AS n";
        self.column(sql, &[&team, uuid]).await?.pop().ok_or(Error::NotFound("Template"))
    }
}
