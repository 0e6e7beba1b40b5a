//! The closed set of things that a host can be asked to do.
//!
//! On the wire a command is one JSON object: `type` holds the verb, and the rest are its fields.

mod builds;
mod containers;
mod discovery;
mod firewall;
mod host;
mod images;
mod ingress;
#[cfg(test)]
mod manual;
mod networks;
mod volumes;

pub use builds::*;
pub use containers::*;
pub use discovery::*;
pub use firewall::*;
pub use host::*;
pub use images::*;
pub use ingress::*;
pub use networks::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
pub use volumes::*;

use crate::{fence::Fence, names::ContainerName};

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
            problem: without_value(error.into_inner().to_string()),
        })
        .and_then(|request: P| request.validate().map(|()| request))
        .map_err(|error| CommandError::Field { verb: P::VERB, error })
}

/// serde quotes a value of the wrong type, which may be a secret.
fn without_value(problem: String) -> String {
    let wanted = problem.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "));
    wanted.map(|(_, wanted)| format!("invalid type: expected {wanted}")).unwrap_or(problem)
}

/// Whether a primitive alters the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It can be dropped at any point, and repeated at will.
    Read,
    /// Once begun, it stops only where that leaves nothing half done.
    Change,
}

/// The fields that any command may have.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    r#type: std::borrow::Cow<'a, str>,
    #[serde(borrow)]
    fence: Option<&'a RawValue>,
}

macro_rules! primitives {
    ($($effect:ident $verb:literal $(| $old:literal)? $request:ident -> $reply:ty;)*) => {
        /// Any primitive, checked.
        #[derive(Debug, Clone)]
        #[allow(clippy::large_enum_variant, reason = "one exists per request, briefly")]
        pub enum Command {
            $($request($request),)*
        }

        /// Every verb.
        pub const VERBS: &[&str] = &[$($verb),*];

        impl Command {
            fn read(verb: &str, json: &[u8]) -> Result<Self, CommandError> {
                match verb {
                    $($verb $(| $old)? => read(json).map(Self::$request),)*
                    other => Err(CommandError::UnknownVerb(other.chars().take(80).collect())),
                }
            }

            pub fn verb(&self) -> &'static str {
                match self {
                    $(Self::$request(_) => $verb,)*
                }
            }

            pub fn effect(&self) -> Effect {
                match self {
                    $(Self::$request(_) => Effect::$effect,)*
                }
            }
        }

        $(impl Primitive for $request {
            const VERB: &'static str = $verb;
            type Reply = $reply;
        })*

        #[test]
        fn the_manual_lists_the_fields_of_each_request_and_reply() {
            $(manual::check::<$request>();)*
        }
    };
}

primitives! {
    Change "images.pull" ImagesPull -> Pulled;
    Read "images.list" ImagesList -> Vec<ImageSummary>;
    Change "images.delete" ImagesDelete -> Output;
    Change "images.prune" ImagesPrune -> Pruned;
    Change "images.share" ImagesShare -> Shared;
    Change "images.fetch" ImagesFetch -> Fetched;
    Change "builds.run" BuildsRun -> Built;
    Change "builds.prune" BuildsPrune -> Pruned;
    Change "containers.create" ContainersCreate -> Created;
    Change "containers.start" ContainersStart -> Written;
    Change "containers.stop" ContainersStop -> Written;
    Change "containers.restart" ContainersRestart -> Written;
    Change "containers.delete" ContainersDelete -> Written;
    Read "containers.inspect" ContainersInspect -> serde_json::Value;
    Read "containers.list" ContainersList -> Vec<ContainerSummary>;
    Read "containers.logs" ContainersLogs -> Output;
    Change "containers.exec" ContainersExec -> Executed;
    Change "containers.healthcheck.run" ContainersHealthcheckRun -> Checked;
    Change "volumes.create" VolumesCreate -> Volume;
    Read "volumes.inspect" VolumesInspect -> Volume;
    Read "volumes.list" VolumesList -> Vec<Volume>;
    Change "volumes.delete" VolumesDelete -> Output;
    Read "volumes.export" VolumesExport -> Archived;
    Change "volumes.import" VolumesImport -> Archived;
    Change "networks.create" NetworksCreate -> NetworkSummary;
    Read "networks.list" NetworksList -> Vec<NetworkSummary>;
    Change "networks.delete" NetworksDelete -> Output;
    Change "firewall.allow" FirewallAllow -> Allowed;
    Change "firewall.revoke" FirewallRevoke -> Output;
    Read "firewall.list" FirewallList -> Vec<FirewallAllow>;
    Change "firewall.reconcile" FirewallReconcile -> Output;
    Change "ingress.apply" | "apply_caddy_ingress" IngressApply -> Written;
    Change "ingress.stop" | "stop_caddy_ingress" IngressStop -> Written;
    Change "ingress.files" IngressFiles -> ListedFiles;
    Read "host.info" HostInfo -> HostDescription;
    Read "host.stats" HostStats -> HostUsage;
    Read "host.history" HostHistory -> History;
    Read "host.containers" HostContainers -> Vec<ContainerUsage>;
    Change "host.jwt.set" HostJwtSet -> Applied;
    Change "host.renew" HostRenew -> Output;
    Read "coold.logs" CooldLogs -> Output;
    Change "services.register" ServicesRegister -> Written;
    Change "services.unregister" ServicesUnregister -> Written;
    Read "services.endpoints" ServicesEndpoints -> Vec<HostedEndpoint>;
    Read "dns.lookup" DnsLookup -> DnsAnswer;
    Read "dns.stats" DnsStats -> DnsCounters;
    Read "corrosion.tables" CorrosionTables -> Output;
    Read "mesh.members" MeshMembers -> Vec<crate::facts::Member>;
    Read "mesh.watch" MeshWatch -> WatchPage;
    Read "mesh.wait" MeshWait -> Output;
    Change "mesh.evict" MeshEvict -> Output;
}

impl Command {
    pub fn parse(json: &[u8]) -> Result<Self, CommandError> {
        Self::parse_fenced(json).map(|(command, _)| command)
    }

    /// The command, and the fence that is among its fields.
    pub fn parse_fenced(json: &[u8]) -> Result<(Self, Option<Fence>), CommandError> {
        let head: Head = serde_json::from_slice(json).map_err(|_| CommandError::NoVerb)?;
        let command = Self::read(&head.r#type, json)?;
        let fence =
            head.fence.map(|fence| serde_json::from_str(fence.get())).transpose().map_err(|error| {
                let error = FieldError { field: "fence".into(), problem: error.to_string() };
                CommandError::Field { verb: command.verb(), error }
            })?;
        Ok((command, fence))
    }

    /// The container whose life this command changes.
    pub fn subject(&self) -> Option<&ContainerName> {
        match self {
            Self::ContainersCreate(ContainersCreate { name: id, .. })
            | Self::ContainersStart(ContainersStart { id, .. })
            | Self::ContainersStop(ContainersStop { id, .. })
            | Self::ContainersRestart(ContainersRestart { id, .. })
            | Self::ContainersDelete(ContainersDelete { id, .. }) => Some(id),
            _ => None,
        }
    }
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

    pub fn parse(command: Value) -> Result<Command, String> {
        Command::parse(command.to_string().as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_request_reads_back_as_itself() {
        let sent = CooldLogs { tail: 3, follow: true };
        let Ok(Command::CooldLogs(read)) = Command::parse(sent.to_command().get().as_bytes()) else {
            panic!()
        };
        assert_eq!(read, sent);
    }

    #[test]
    fn errors_name_the_verb_and_the_field() {
        let problem = parse(json!({"type": "containers.create", "env": "A=canary"})).err().unwrap();
        assert!(problem.contains("env") && !problem.contains("canary"), "{problem}");
        assert_eq!(parse(json!({"type": "host.reboot"})).unwrap_err(), r#"unknown verb "host.reboot""#);
        assert!(parse(json!({"type": "images.pull"})).unwrap_err().contains("missing field `reference`"));
        let error =
            parse(json!({"type": "containers.create", "ports": [{"host_ip": "", "host_port": 70000}]}))
                .unwrap_err();
        assert!(error.starts_with("containers.create: ports[0].host_port: "), "{error}");
    }
}
