//! The ids of product rows. As in Coolify, a "uuid" is 24 lower-case letters and digits.

use coolmesh_schema::{checked_string, names::HostId};
use rand::RngExt;
use serde::{Deserialize, Serialize};

const LENGTH: usize = 24;
const RULE: &str = "it is 24 lower-case letters and digits";

macro_rules! ids {
    ($($name:ident $what:literal,)*) => {$(
        checked_string!($name, $what, RULE, is_id);

        impl $name {
            pub fn generate() -> Self {
                random_text(LENGTH).parse().expect("random text has the form of an id")
            }
        }
    )*};
}

ids! {
    ClusterId "cluster id",
    ProjectId "project id",
    EnvironmentId "environment id",
    AppId "application id",
    VariableId "variable id",
    ReleaseId "release id",
    DeploymentId "deployment id",
    RegistryId "registry id",
    VolumeId "volume id",
    ConnectionId "connection id",
    KeyId "key id",
    UploadId "upload id",
    CertificateId "certificate id",
    ScheduleId "schedule id",
    RunId "run id",
}

/// Teams have only a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TeamId(pub i64);

/// A server's uuid is also its name in the mesh and at Flux.
pub(crate) fn generate_host_id() -> HostId {
    random_text(LENGTH).parse().expect("random text has the form of a host id")
}

/// Lower-case letters and digits from a cryptographic generator, a little over 5 bits each.
pub(crate) fn random_text(length: usize) -> String {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let mut rng = rand::rng();
    (0..length).map(|_| char::from(ALPHABET[rng.random_range(0..ALPHABET.len())])).collect()
}

fn is_id(text: &str) -> bool {
    text.len() == LENGTH && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
}
