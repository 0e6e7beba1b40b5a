//! The ids of product rows. As in Coolify, a "uuid" is 24 lower-case letters and digits.

use coolmesh_schema::{checked_string, names::HostId};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

const LENGTH: usize = 24;
const RULE: &str = "it is 24 lower-case letters and digits";

macro_rules! ids {
    ($($name:ident $what:literal,)*) => {$(
        checked_string!($name, $what, RULE, is_id);

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[a-z0-9]{24}$")).into()
            }
        }

        impl ToSchema for $name {}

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
    SessionId "session id",
    InvitationId "invitation id",
    ChannelId "channel id",
    LetterId "letter id",
    StackId "service id",
    TemplateId "template id",
    StorageId "storage id",
    BackupScheduleId "backup schedule id",
    BackupId "backup id",
    TransferId "transfer id",
    CloudAccountId "cloud account id",
}

macro_rules! numbers {
    ($($name:ident),*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl std::str::FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

// As in Coolify, these have only a number.
numbers!(TeamId, UserId, TokenId);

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
