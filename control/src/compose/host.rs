//! What a service asks of its server's kernel.

use coolmesh_schema::primitives::{Capability, Confinement, NamespaceMode, Tuning, Ulimit};

use super::{
    reader::{Keys, Reader},
    service::Draft,
    yaml::Node,
};
use crate::model::{Memory, Strategy};

pub fn read(reader: &mut Reader, keys: &mut Keys, draft: &mut Draft) {
    let container = &mut draft.container;
    container.privileged = reader.flag(keys, "privileged").unwrap_or(false);
    container.capabilities = reader.list(keys, "cap_add", capability);
    container.devices = reader.list(keys, "devices", |text| text.to_owned().try_into());
    [container.network_mode, container.pid_mode, container.ipc_mode, container.uts_mode] =
        ["network_mode", "pid", "ipc", "uts"].map(|key| reader.with(keys, key, mode).unwrap_or_default());
    tune(reader, keys, &mut container.tuning);
    if let Some(hostname) = container.tuning.hostname.clone() {
        draft.add_alias(hostname.as_str());
    }
    if draft.container.network_mode.is_own() {
        // As in Docker, and unlike in Podman, any user may listen on any port.
        let lowest = "net.ipv4.ip_unprivileged_port_start".parse().expect("it is a sysctl");
        draft.container.tuning.sysctls.entry(lowest).or_insert("0".into());
    } else {
        (draft.stacked.is_on_host_network, draft.spec.strategy) = (true, Strategy::StopFirst);
        let what = "on its server's network it has no name, domain or neighbour in the stack; reach it at the server's own ports";
        reader.note(&draft.node, what);
    }
}

fn capability(text: &str) -> Result<Capability, impl std::fmt::Display + use<>> {
    text.trim().to_ascii_uppercase().trim_start_matches("CAP_").parse::<Capability>()
}

fn mode(text: &str) -> Result<NamespaceMode, &'static str> {
    match text {
        "host" => Ok(NamespaceMode::Host),
        "bridge" | "default" | "private" | "shareable" => Ok(NamespaceMode::Own),
        _ if text.starts_with("service:") || text.starts_with("container:") => {
            Err("containers cannot share a namespace, since each is replaced and moved by itself")
        }
        _ => Err("give host, or leave it out"),
    }
}

fn tune(reader: &mut Reader, keys: &mut Keys, tuning: &mut Tuning) {
    tuning.hostname = reader.get(keys, "hostname");
    tuning.groups = reader.list(keys, "group_add", str::parse);
    tuning.dropped_capabilities = reader.list(keys, "cap_drop", capability);
    tuning.shm_bytes = reader.get::<Memory>(keys, "shm_size").map(|size| size.0).filter(|size| *size > 0);
    tuning.stop_signal = reader.get(keys, "stop_signal");
    [tuning.read_only, tuning.tty, tuning.stdin_open] =
        ["read_only", "tty", "stdin_open"].map(|key| reader.flag(keys, key).unwrap_or(false));
    for entry in reader.entries(keys, "sysctls") {
        tuning.sysctls.extend(reader.check(&entry, entry.key.parse()).zip(reader.text(&entry)));
    }
    for entry in reader.entries(keys, "ulimits") {
        tuning.ulimits.extend(reader.check(&entry, entry.key.parse()).zip(ulimit(reader, &entry)));
    }
    for item in reader.items(keys, "extra_hosts") {
        let named = item
            .children()
            .iter()
            .flat_map(|entry| entry.items().into_iter().map(|it| (it, format!("{}:", entry.key))));
        for (node, name) in named.chain(item.raw().map(|_| (&item, String::new()))) {
            tuning
                .extra_hosts
                .extend(reader.parse(node, |text| {
                    (name + &text.replacen('=', ":", 1).replace(['[', ']'], "")).parse()
                }));
        }
    }
    let options = reader.list(keys, "security_opt", |text| match &*text.trim().replace('=', ":") {
        "no-new-privileges" | "no-new-privileges:true" => Ok(Err(true)),
        "no-new-privileges:false" => Ok(Err(false)),
        "seccomp:unconfined" => Ok(Ok(Confinement::Seccomp)),
        "apparmor:unconfined" => Ok(Ok(Confinement::Apparmor)),
        "label:disable" => Ok(Ok(Confinement::Selinux)),
        _ => Err("give no-new-privileges, seccomp:unconfined, apparmor:unconfined or label:disable"),
    });
    tuning.no_new_privileges = options.contains(&Err(true));
    tuning.unconfined = options.into_iter().flatten().collect();
}

fn ulimit(reader: &mut Reader, node: &Node) -> Option<Ulimit> {
    let limit = |text: &str| {
        text.parse::<i64>().map(|it| u64::try_from(it).ok()).or(Err("give a number, or -1 for no limit"))
    };
    if !node.is_map() {
        return reader.parse(node, limit).map(|both| Ulimit { soft: both, hard: both });
    }
    let mut keys = reader.keys(node);
    let [soft, hard] = ["soft", "hard"].map(|key| reader.with(&mut keys, key, limit));
    reader.finish(keys, &[]);
    Some(Ulimit { soft: soft.or(hard)?, hard: hard.or(soft)? })
}
