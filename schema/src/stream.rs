//! What flows each way while a streamed call lasts.

use std::num::NonZeroU16;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::primitives::WatchPage;

/// Flux's first credit for a call's input, in bytes.
pub const INPUT_WINDOW: u32 = 256 << 10;
/// The most JSON in one [`Input`].
pub const MAX_INPUT_BYTES: usize = 64 << 10;

/// From the host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Stdout(Data),
    Stderr(Data),
    /// A line for people.
    Progress(String),
    Page(WatchPage),
}

/// From the caller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    Stdin(Data),
    Resize {
        rows: NonZeroU16,
        cols: NonZeroU16,
    },
    /// Closes standard input.
    Eof,
}

/// Any bytes: in JSON a string if they are UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Data(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = r#"give a string, or {"base64": "..."}"#)]
enum Spelling {
    Text(String),
    Encoded { base64: String },
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => Spelling::Encoded { base64: STANDARD.encode(&self.0) }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Spelling::deserialize(deserializer)? {
            Spelling::Text(text) => Ok(Self(text.into())),
            Spelling::Encoded { base64 } => {
                STANDARD.decode(base64).map(Self).map_err(|_| D::Error::custom("this is not base64"))
            }
        }
    }
}

/// The bytes may be a password, typed or in a file.
impl std::fmt::Debug for Data {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "<{} bytes>", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_bytes_come_back_the_same() {
        for (bytes, json) in
            [(&b"\x1b[0m\0\n"[..], json!("\x1b[0m\0\n")), (b"\xe6\x97", json!({"base64": "5pc="}))]
        {
            let item = Item::Stdout(Data(bytes.into()));
            assert_eq!(serde_json::to_value(&item).unwrap(), json!({"stdout": json}));
            assert_eq!(serde_json::from_value::<Item>(json!({"stdout": json})).unwrap(), item);
        }
    }
}
