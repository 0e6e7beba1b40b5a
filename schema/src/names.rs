//! Ids and names, each checked when it is made.

/// Text that does not fit its grammar.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{value:?} is not a valid {what}: {rule}")]
pub struct InvalidName {
    what: &'static str,
    value: String,
    rule: &'static str,
}

impl InvalidName {
    pub fn new(what: &'static str, value: &str, rule: &'static str) -> Self {
        // The error is shown and logged, so it must stay small whatever was sent.
        Self { what, value: value.chars().take(80).collect(), rule }
    }
}

/// Defines a cheaply cloned string type whose every value passes `$check`.
#[macro_export]
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:expr, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, ::serde::Serialize, ::serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(::std::sync::Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = $crate::names::InvalidName;

            fn from_str(text: &str) -> ::std::result::Result<Self, Self::Err> {
                let check: fn(&str) -> bool = $check;
                if check(text) { Ok(Self(text.into())) } else { Err(Self::Err::new($what, text, $rule)) }
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::names::InvalidName;

            fn try_from(text: String) -> ::std::result::Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl ::std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                ::std::fmt::Debug::fmt(&*self.0, f)
            }
        }
    };
}

const ID_RULE: &str = "use 1 to 255 letters, digits, '.', ':', '_' or '-'";
const LABEL_RULE: &str = "use 1 to 63 lower-case letters, digits, '_' or '-', with no '-' at either end";

checked_string!(
    /// A host, as named by its token's `sub` and by its certificate. Opaque to Flux and the mesh.
    HostId, "host id", ID_RULE, is_id
);
checked_string!(
    /// An endpoint, unique on the host that registers it.
    EndpointId, "endpoint id", ID_RULE, is_id
);
checked_string!(
    /// A firewall rule, unique on the host that holds it.
    RuleId, "rule id", ID_RULE, is_id
);
checked_string!(
    /// A DNS scope and a firewall group, unique in its cluster.
    Namespace, "namespace", LABEL_RULE, is_label
);
checked_string!(
    /// The name that a set of endpoints answers to within a namespace.
    ServiceName, "service name", LABEL_RULE, is_label
);
checked_string!(
    /// Where a host stands.
    Region, "region", LABEL_RULE, is_label
);
checked_string!(
    /// What a controller's epochs count within, such as one installation.
    FenceScope, "fence scope", ID_RULE, is_id
);
checked_string!(
    /// A named volume on one host.
    VolumeName,
    "volume name",
    PODMAN_NAME_RULE,
    is_podman_name
);
checked_string!(
    /// A container's name, or its id, which Podman accepts in the same places.
    ContainerName,
    "container name",
    PODMAN_NAME_RULE,
    is_podman_name
);

checked_string!(
    /// A place below some folder, which its text cannot lead out of.
    RelativePath,
    "path",
    "give names of at most 255 bytes between '/', with no '.', '..' or control character",
    |text| {
        text.len() <= 2048
            && !text.contains(char::is_control)
            && text.split('/').all(|name| !matches!(name, "" | "." | "..") && name.len() <= 255)
    }
);

const PODMAN_NAME_RULE: &str =
    "use 1 to 128 letters, digits, '.', '_' or '-', starting with a letter or digit";

/// One or more ASCII letters, digits, `.`, `_` or `-`.
pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

fn is_podman_name(text: &str) -> bool {
    text.len() <= 128 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && is_word(text)
}

impl Namespace {
    /// The network name that means "the host's bridge, in this namespace".
    pub fn network_name(&self) -> String {
        format!("coolify-{self}-mesh")
    }

    /// The reverse of [`Self::network_name`].
    pub fn from_network_name(network: &str) -> Option<Self> {
        network.strip_prefix("coolify-")?.strip_suffix("-mesh")?.parse().ok()
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("default".into())
    }
}

impl Default for Region {
    fn default() -> Self {
        Self("default".into())
    }
}

impl ContainerName {
    /// The ingress container has this name on every host.
    pub const INGRESS: &str = "coolify-v5-caddy";

    pub fn ingress() -> Self {
        Self(Self::INGRESS.into())
    }
}

fn is_id(text: &str) -> bool {
    (1..=255).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b".:_-".contains(&b))
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"_-".contains(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_one_lower_case_dns_label() {
        for good in ["web", "my_db", "a-1", &"x".repeat(63)] {
            assert_eq!(good.parse::<ServiceName>().unwrap().as_str(), good);
        }
        for bad in ["", "Web", "a.b", "-a", "a-", "a b", "é", &"x".repeat(64)] {
            assert!(bad.parse::<ServiceName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_container_name_cannot_leave_its_path_segment() {
        for bad in ["..", "a/b", "a?b", "-f", "a%2f", ""] {
            assert!(bad.parse::<ContainerName>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_network_name_carries_its_namespace() {
        let namespace: Namespace = "team-mesh".parse().unwrap();
        assert_eq!(Namespace::from_network_name(&namespace.network_name()), Some(namespace));
        assert_eq!(Namespace::from_network_name("host"), None);
    }

    #[test]
    fn an_error_stays_short_and_states_the_rule() {
        let error = "x".repeat(100_000).parse::<HostId>().unwrap_err().to_string();
        assert!(error.len() < 200 && error.contains("1 to 255"), "{error}");
    }
}
