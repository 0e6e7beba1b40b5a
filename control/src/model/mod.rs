//! The product's rules, free of I/O.

mod ability;
mod batches;
mod certificate;
mod cron;
mod deploy_key;
mod domain;
mod limits;
mod naming;
mod ports;
mod recipe;
mod redact;
mod references;
mod registry;
mod scale;
mod settings;
mod source;
mod spec;
mod transcript;
mod volume;

pub use ability::{Abilities, Ability};
pub use batches::{Batch, batches};
pub use certificate::{Bundle, Coverage};
pub use cron::{Frequency, Zone};
pub use deploy_key::DeployKey;
pub use domain::{Action, Domain, MAX_PATH_DEPTH, Route, Routing};
#[cfg(test)]
pub use limits::Memory;
pub use limits::{Cpus, Limits};
pub use naming::{container_name, unique_label, volume_name};
pub use ports::PublishedPort;
pub use recipe::{Instructions, instructions};
pub use redact::Redactor;
pub use references::{Level, ReleaseEnv, Unresolved, expand};
pub use registry::RegistryHost;
pub use scale::Scale;
pub use settings::{AppSecrets, Settings, WatchPaths};
pub use source::{Architecture, BUILT_IMAGES, Build, Git, Origin, Pack, Script, Source};
pub use spec::{Check, Hook, Labels, Placement, Spec, Strategy};
pub use transcript::Transcript;
pub use volume::{Mount, MountName};
