//! What a stack is made from. It may hold secrets, so it is stored sealed.

use std::collections::BTreeMap;

use coolmesh_schema::stream::Data;
use serde::{Deserialize, Serialize};

use super::Database;
use crate::{
    compose::{Files, Project},
    ids::UploadId,
};

const LONE_FILE: &str = "compose.yaml";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackSource {
    pub project: Project,
    pub files: Files,
    /// By the service that is built from it.
    pub contexts: BTreeMap<String, Context>,
    /// The name of the one that it was made from.
    pub template: Option<String>,
    /// A database's file is written from these.
    pub database: Option<Database>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Context {
    pub upload_uuid: UploadId,
    /// Any text that is the same for the same files. With none, every upload counts as a change.
    #[serde(default)]
    pub digest: String,
}

impl StackSource {
    /// Makes it the first compose file. Those that override it stay, as do the files that it refers to.
    pub fn set_text(&mut self, text: &str) {
        if self.project.files.is_empty() {
            self.project.files.push(LONE_FILE.into());
        }
        self.files.insert(self.project.files[0].clone(), Data(text.into()));
    }

    /// Of the first compose file.
    pub fn text(&self) -> Option<String> {
        coolmesh_schema::text::decode(&self.files.get(self.project.files.first()?)?.0)
    }
}
