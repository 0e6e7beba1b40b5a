//! The closed set of things that a host can be asked to do.
//!
//! On the wire a command is one JSON object: `type` holds the verb, and the rest are its fields.

mod containers;
mod discovery;
mod firewall;
mod images;
mod ingress;

pub use containers::*;
pub use discovery::*;
pub use firewall::*;
pub use images::*;
pub use ingress::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// A request, tied to its verb and to the type of its reply.
pub trait Primitive: Serialize + DeserializeOwned {
    const VERB: &'static str;
    type Reply: Serialize + DeserializeOwned;

    /// The command object for [`crate::envelope::Dispatch`].
    fn to_command(&self) -> Box<RawValue> {
        #[derive(Serialize)]
        struct Tagged<'a, T> {
            r#type: &'static str,
            #[serde(flatten)]
            fields: &'a T,
        }
        serde_json::value::to_raw_value(&Tagged { r#type: Self::VERB, fields: self })
            .expect("a primitive is a struct whose maps have string keys")
    }
}

/// Checks that span several fields. Those on one field belong to its type.
trait Validate {
    fn validate(&self) -> Result<(), FieldError> {
        Ok(())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("a command is a JSON object whose `type` is a verb")]
    NoVerb,
    #[error("unknown verb {0:?}")]
    UnknownVerb(String),
    #[error("{verb}: {error}")]
    Field { verb: &'static str, error: FieldError },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}{}{problem}", if field.is_empty() { "" } else { ": " })]
pub struct FieldError {
    /// A path such as `ports[0].host_port`; empty when the problem is with the command as a whole.
    pub field: String,
    pub problem: String,
}

fn require(holds: bool, field: &str, problem: &str) -> Result<(), FieldError> {
    holds.then_some(()).ok_or_else(|| FieldError { field: field.into(), problem: problem.into() })
}

fn read<P: Primitive + Validate>(json: &[u8]) -> Result<P, CommandError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))
        .map_err(|error| FieldError {
            field: if error.path().iter().len() == 0 { String::new() } else { error.path().to_string() },
            problem: error.into_inner().to_string(),
        })
        .and_then(|request: P| request.validate().map(|()| request))
        .map_err(|error| CommandError::Field { verb: P::VERB, error })
}

macro_rules! primitives {
    ($($verb:literal $request:ident -> $reply:ty;)*) => {
        /// Any primitive, checked.
        #[derive(Debug, Clone)]
        #[allow(clippy::large_enum_variant, reason = "one exists per request, briefly")]
        pub enum Command {
            $($request($request),)*
        }

        /// Every verb.
        pub const VERBS: &[&str] = &[$($verb),*];

        impl Command {
            pub fn parse(json: &[u8]) -> Result<Self, CommandError> {
                #[derive(Deserialize)]
                struct Tag {
                    r#type: String,
                }
                let tag: Tag = serde_json::from_slice(json).map_err(|_| CommandError::NoVerb)?;
                match tag.r#type.as_str() {
                    $($verb => read(json).map(Self::$request),)*
                    other => Err(CommandError::UnknownVerb(other.chars().take(80).collect())),
                }
            }

            pub fn verb(&self) -> &'static str {
                match self {
                    $(Self::$request(_) => $verb,)*
                }
            }
        }

        $(impl Primitive for $request {
            const VERB: &'static str = $verb;
            type Reply = $reply;
        })*
    };
}

primitives! {
    "images.pull" ImagesPull -> Pulled;
    "images.list" ImagesList -> Vec<ImageSummary>;
    "images.delete" ImagesDelete -> Output;
    "containers.create" ContainersCreate -> Created;
    "containers.start" ContainersStart -> Written;
    "containers.stop" ContainersStop -> Written;
    "containers.delete" ContainersDelete -> Written;
    "containers.inspect" ContainersInspect -> serde_json::Value;
    "containers.list" ContainersList -> Vec<ContainerSummary>;
    "containers.logs" ContainersLogs -> Output;
    "firewall.allow" FirewallAllow -> Allowed;
    "firewall.revoke" FirewallRevoke -> Output;
    "firewall.list" FirewallList -> Vec<FirewallAllow>;
    "ingress.apply" IngressApply -> Written;
    "ingress.stop" IngressStop -> Written;
    "services.register" ServicesRegister -> Written;
    "services.unregister" ServicesUnregister -> Written;
    "services.endpoints" ServicesEndpoints -> Vec<HostedEndpoint>;
    "dns.lookup" DnsLookup -> DnsAnswer;
    "dns.stats" DnsStats -> DnsCounters;
    "corrosion.tables" CorrosionTables -> Output;
    "mesh.members" MeshMembers -> Vec<crate::facts::Member>;
    "mesh.watch" MeshWatch -> WatchPage;
    "mesh.wait" MeshWait -> Output;
    "mesh.evict" MeshEvict -> Output;
}

/// A reply that is only text, possibly empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub output: String,
}

/// The reply of a primitive that changes facts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub output: String,
    /// Give it to another host's `mesh.wait` to learn when that host has applied the change.
    pub position: crate::facts::Position,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(command: Value) -> Result<Command, String> {
        Command::parse(command.to_string().as_bytes()).map_err(|error| error.to_string())
    }

    fn create(extra: Value) -> Result<Command, String> {
        let mut command = json!({"type": "containers.create", "name": "web", "image": "nginx"});
        command.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        parse(command)
    }

    #[test]
    fn a_request_reads_back_as_itself() {
        let sent = ContainersStop { id: "web".parse().unwrap(), timeout_seconds: 3 };
        let Ok(Command::ContainersStop(read)) = Command::parse(sent.to_command().get().as_bytes()) else {
            panic!()
        };
        assert_eq!(read, sent);
    }

    #[test]
    fn the_manual_has_a_row_for_each_verb_and_no_other() {
        let manual = include_str!("../../../docs/primitives.md");
        let first_cells = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        assert_eq!(first_cells.filter(|cell| cell.contains('.')).collect::<Vec<_>>(), VERBS);
    }

    #[test]
    fn errors_name_the_verb_and_the_field() {
        assert_eq!(parse(json!({"type": "host.reboot"})).unwrap_err(), r#"unknown verb "host.reboot""#);
        assert!(parse(json!({"type": "images.pull"})).unwrap_err().contains("missing field `reference`"));
        let error = create(json!({"ports": [{"host_ip": "", "host_port": 70000}]})).unwrap_err();
        assert!(error.starts_with("containers.create: ports[0].host_port: "), "{error}");
    }

    #[test]
    fn unknown_fields_are_ignored_but_ways_out_of_the_container_are_refused() {
        assert!(create(json!({"colour": "blue", "privileged": false, "capabilities": []})).is_ok());
        for (field, value) in [
            ("privileged", json!(true)),
            ("capabilities", json!(["SYS_ADMIN"])),
            ("network_mode", json!("host")),
            ("networks", json!(["host"])),
            ("volumes", json!(["/:/host"])),
            ("labels", json!({"io.coolmesh.agent.address": "10.210.0.9"})),
            ("name", json!("coolify-v5-caddy")),
        ] {
            let error = create(json!({field: value})).unwrap_err();
            assert!(error.starts_with(&format!("containers.create: {field}")), "{error}");
        }
    }

    #[test]
    fn a_variable_keeps_its_bytes_and_hides_its_value() {
        let Ok(Command::ContainersCreate(read)) = create(json!({"env": ["KEY=pw$rest=\n日本"]})) else {
            panic!()
        };
        assert_eq!((read.env[0].key(), read.env[0].value()), ("KEY", "pw$rest=\n日本"));
        assert!(!format!("{read:?}").contains("pw$rest"));
        for bad in ["KEY=canary\0", "canary", "=canary"] {
            assert!(!create(json!({"env": [bad]})).unwrap_err().contains("canary"));
        }
    }

    #[test]
    fn an_endpoint_has_a_container_or_an_address() {
        let register = |mut endpoint: Value| {
            let common = json!({"id": "e", "service": "db", "namespace": "default", "port": 5432});
            endpoint.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
            parse(json!({"type": "services.register", "endpoints": [endpoint]}))
        };
        assert!(register(json!({"container": "db-1"})).is_ok());
        assert!(register(json!({"address": "192.0.2.7"})).is_ok());
        assert!(register(json!({})).unwrap_err().contains("endpoints[0]"));
        assert!(register(json!({"container": "db-1", "address": "192.0.2.7"})).is_err());
    }

    #[test]
    fn a_rule_end_reads_back_as_it_was_written() {
        for text in ["10.210.1.7", "0.0.0.0/0", "web-1", "service:web", "namespace:default"] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), text);
        }
        assert!("a; flush ruleset".parse::<Selector>().is_err());
    }
}
