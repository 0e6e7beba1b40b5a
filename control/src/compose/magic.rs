//! Coolify's `SERVICE_*` variables, whose names ask for a generated value or for a domain.

use std::num::NonZeroU16;

use base64::{Engine, engine::general_purpose::STANDARD};
use rand::RngExt;

use crate::clock::Timestamp;

/// It signs Supabase's tokens.
pub const JWT_KEY: &str = "SERVICE_PASSWORD_JWT";
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

#[derive(Debug, PartialEq)]
pub enum Magic {
    Random(Recipe),
    /// Of this role.
    Token(&'static str),
    Address {
        id: String,
        port: Option<NonZeroU16>,
        has_scheme: bool,
    },
}

#[derive(Debug, PartialEq)]
pub enum Recipe {
    Letters(usize),
    LowerCase(usize),
    WithSymbols(usize),
    Hex(usize),
    /// Of so many bytes.
    Base64(usize),
}

/// A service's name, or an id, as it stands in a variable's.
pub fn identifier(name: &str) -> String {
    name.to_ascii_uppercase().replace(['-', '.'], "_")
}

impl Magic {
    pub fn of(name: &str) -> Option<Self> {
        let (kind, id) = name.strip_prefix("SERVICE_")?.split_once('_').filter(|(_, id)| !id.is_empty())?;
        // A number is a size only if an id follows it.
        let size = id
            .split_once('_')
            .and_then(|(size, _)| size.parse().ok())
            .filter(|it| [32, 64, 128].contains(it));
        Some(match kind {
            "PASSWORD" | "BASE64" => Self::Random(Recipe::Letters(size.unwrap_or(32))),
            "PASSWORDWITHSYMBOLS" => Self::Random(Recipe::WithSymbols(size.unwrap_or(32))),
            "USER" => Self::Random(Recipe::Letters(16)),
            "LOWERCASEUSER" => Self::Random(Recipe::LowerCase(16)),
            "HEX" => Self::Random(Recipe::Hex(size.unwrap_or(32))),
            "REALBASE64" => Self::Random(Recipe::Base64(size.unwrap_or(32))),
            "SUPABASEANON" => Self::Token("anon"),
            "SUPABASESERVICE" => Self::Token("service_role"),
            "URL" | "FQDN" => {
                let with_port =
                    id.rsplit_once('_').and_then(|(id, port)| Some((id, Some(port.parse().ok()?))));
                let (id, port) = with_port.unwrap_or((id, None));
                Self::Address { id: identifier(id), port, has_scheme: kind == "URL" }
            }
            _ => return None,
        })
    }
}

impl Recipe {
    pub fn generate(&self) -> String {
        let mut rng = rand::rng();
        let mut draw = |alphabet: &str, length| -> String {
            (0..length)
                .map(|_| char::from(alphabet.as_bytes()[rng.random_range(0..alphabet.len())]))
                .collect()
        };
        match *self {
            // A letter comes first, so that it is a name in SQL and never a number in YAML.
            Self::Letters(length) => draw(&LETTERS[..52], 1) + &draw(LETTERS, length - 1),
            Self::LowerCase(length) => draw(&LETTERS[..26], length),
            // It has one of each kind, as password rules ask, and none that a URL or a shell would read.
            Self::WithSymbols(length) => {
                let kinds = [&LETTERS[..26], &LETTERS[26..52], "-_.~", &LETTERS[52..]];
                kinds.map(|kind| draw(kind, 1)).concat() + &draw(&kinds.concat(), length - kinds.len())
            }
            Self::Hex(length) => draw("0123456789abcdef", length),
            Self::Base64(bytes) => STANDARD.encode(Vec::from_iter((0..bytes).map(|_| rand::random::<u8>()))),
        }
    }
}

pub fn token(role: &str, key: &str) -> Result<String, String> {
    const CENTURY: i64 = 100 * 365 * 24 * 3600;
    let now = Timestamp::now().0 / 1000;
    let claims = serde_json::json!({"iss": "supabase", "role": role, "iat": now, "exp": now + CENTURY});
    let key = jsonwebtoken::EncodingKey::from_secret(key.as_bytes());
    jsonwebtoken::encode(&jsonwebtoken::Header::default(), &claims, &key).map_err(|error| error.to_string())
}
