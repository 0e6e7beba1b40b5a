use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use super::{ContainerPath, EnvVar, FieldError, User, Validate, require, validate_arguments};
use crate::names::ContainerName;

/// Runs a program in a running container. Cancelling the call ends the program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainersExec {
    pub id: ContainerName,
    pub command: Vec<String>,
    /// Beside the container's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<ContainerPath>,
    /// Feeds it the caller's input. The call must be streamed.
    #[serde(default)]
    pub stdin: bool,
    /// Gives it a terminal, and implies `stdin`.
    #[serde(default)]
    pub tty: bool,
    #[serde(default = "default_rows")]
    pub rows: NonZeroU16,
    #[serde(default = "default_cols")]
    pub cols: NonZeroU16,
    /// 0 is an hour on a plain call, and no limit on a streamed one.
    #[serde(default)]
    pub timeout_seconds: u32,
}

impl ContainersExec {
    pub fn takes_input(&self) -> bool {
        self.stdin || self.tty
    }
}

fn default_rows() -> NonZeroU16 {
    const { NonZeroU16::new(24).expect("not zero") }
}

fn default_cols() -> NonZeroU16 {
    const { NonZeroU16::new(80).expect("not zero") }
}

impl Validate for ContainersExec {
    fn validate(&self) -> Result<(), FieldError> {
        require(self.command.first().is_some_and(|word| !word.is_empty()), "command", "name a program")?;
        validate_arguments(&self.command, "command")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executed {
    pub exit_code: i32,
    /// Both outputs. Empty on a streamed call.
    pub output: String,
    /// Whether the start of the output was left out.
    pub truncated: bool,
}
