//! Turns a request for a container into Podman's. No I/O.

use std::net::Ipv4Addr;

use anyhow::Result;
use coolmesh_schema::{
    network::{ZONE, gateway},
    pki::Fingerprint,
    primitives::{
        Confinement, ContainersCreate, Device, ExtraHost, HealthCheck, Limits, MountSource, NamespaceMode,
        PortMapping, SearchDomain, Tuning,
    },
};
use ipnet::Ipv4Net;

use super::{gate::Admitted, record::Record};
use crate::{
    network::{PODMAN_NETWORK, mac_text},
    podman::{
        HostQuirks, ImageConfig, image_name,
        spec::{
            ContainerSpec, CpuLimit, DeviceSpec, HealthConfig, LogConfig, MemoryLimit, Mount, NamedVolume,
            NamespaceSpec, NetworkAttachment, NetworkSpec, PidsLimit, PortSpec, Resources, Rlimit,
            TuningSpec,
        },
    },
};

const DEFAULT_LOG_BYTES: u64 = 32 << 20;
const CPU_PERIOD_US: u64 = 100_000;
/// coold ends a late check with all its children, so Podman's own limit must come later.
const CHECK_MARGIN_MS: u64 = 60_000;

pub fn fingerprint(request: &ContainersCreate) -> Result<Fingerprint> {
    Ok(Fingerprint::of(&serde_json::to_vec(request)?))
}

/// What all containers of this host share.
pub struct Site {
    pub subnet: Ipv4Net,
    pub host_search: Vec<SearchDomain>,
    pub quirks: HostQuirks,
}

/// What the host has settled for one container.
pub struct Provision {
    pub address: Ipv4Addr,
    pub image: ImageConfig,
    pub admitted: Admitted,
    /// From coold's own folder, which the deny filter does not judge.
    pub mounts: Vec<Mount>,
}

impl Site {
    pub fn spec(&self, request: &ContainersCreate, provision: Provision) -> Result<ContainerSpec> {
        let Provision { address, image, admitted, mut mounts } = provision;
        let mut volumes = Vec::new();
        for mount in &request.volumes {
            let (dest, options) = (mount.target.clone(), mount.options());
            match &mount.source {
                MountSource::Host(path) => {
                    mounts.push(Mount::new(admitted.real(path), dest.as_str(), options))
                }
                MountSource::Volume(name) => {
                    volumes.push(NamedVolume { name: name.clone(), dest, options: options.into() });
                }
            }
        }
        mounts.extend(request.tuning.tmpfs.iter().map(Mount::tmpfs));
        let device = |device: &Device| DeviceSpec {
            path: Device { source: admitted.real(&device.source), ..device.clone() }.into(),
        };
        let shared = |mode| (mode == NamespaceMode::Host).then_some(NamespaceSpec::Host);
        Ok(ContainerSpec {
            name: request.name.clone(),
            image: image_name(&request.image),
            entrypoint: request.entrypoint.clone(),
            command: request.command.clone(),
            env: request.env.iter().map(|var| (var.key().into(), var.value().to_owned().into())).collect(),
            user: request.user.clone(),
            work_dir: request.working_dir.clone(),
            create_working_dir: true,
            init: needs_init(request, &image),
            restart_policy: request.restart_policy,
            healthconfig: request.health_check.as_ref().and_then(health_config),
            log_configuration: LogConfig { size: request.max_log_bytes.unwrap_or(DEFAULT_LOG_BYTES) },
            resource_limits: self.resources(request.limits),
            r_limits: self.r_limits(&request.tuning),
            tuning: self.tuning(&request.tuning, address),
            mounts,
            volumes,
            privileged: request.privileged,
            cap_add: request.capabilities.clone(),
            devices: request.devices.iter().map(device).collect(),
            pidns: shared(request.pid_mode),
            ipcns: shared(request.ipc_mode),
            utsns: shared(request.uts_mode),
            network: self.network(request, address)?,
            labels: Record::new(request, address, admitted.claims)?.to_labels()?,
        })
    }

    fn network(&self, request: &ContainersCreate, address: Ipv4Addr) -> Result<NetworkSpec> {
        let mut spec = NetworkSpec {
            netns: NamespaceSpec::Host,
            networks: [].into(),
            portmappings: request.ports.iter().map(port).collect(),
            dns_server: request.dns.clone(),
            dns_search: request.dns_search.clone(),
        };
        if request.network() == NamespaceMode::Host {
            return Ok(spec);
        }
        spec.netns = NamespaceSpec::Bridge;
        // A fixed MAC keeps neighbours' ARP entries right across a restart.
        let static_mac = mac_text(address);
        spec.networks.insert(PODMAN_NETWORK, NetworkAttachment { static_ips: [address], static_mac });
        if spec.dns_server.is_empty() {
            spec.dns_server.push(gateway(self.subnet));
        }
        if spec.dns_search.is_empty() {
            let own =
                request.namespace().map(|namespace| format!("{namespace}.{ZONE}").parse()).transpose()?;
            spec.dns_search.extend(own.into_iter().chain(self.host_search.iter().cloned()));
        }
        Ok(spec)
    }

    fn tuning(&self, tuning: &Tuning, address: Ipv4Addr) -> TuningSpec {
        let line = |host: &ExtraHost| match host.as_str().split_once(':') {
            Some((name, "self")) => format!("{name}:{address}"),
            Some((name, "host-gateway")) => format!("{name}:{}", gateway(self.subnet)),
            _ => host.to_string(),
        };
        let lacks = |confinement| tuning.unconfined.contains(&confinement);
        TuningSpec {
            hostname: tuning.hostname.clone(),
            hostadd: tuning.extra_hosts.iter().map(line).collect(),
            groups: tuning.groups.clone(),
            read_only_filesystem: tuning.read_only,
            shm_size: tuning.shm_bytes,
            sysctl: tuning.sysctls.clone(),
            stop_signal: tuning.stop_signal.as_ref().map(|signal| signal.number()),
            terminal: tuning.tty,
            stdin: tuning.stdin_open,
            cap_drop: tuning.dropped_capabilities.clone(),
            no_new_privileges: tuning.no_new_privileges,
            seccomp_profile_path: lacks(Confinement::Seccomp).then_some("unconfined"),
            apparmor_profile: lacks(Confinement::Apparmor).then_some("unconfined"),
            selinux_opts: Vec::from_iter(lacks(Confinement::Selinux).then_some("disable")),
        }
    }

    /// Open files and processes are held to what the host can give, since more would fail the start.
    fn r_limits(&self, tuning: &Tuning) -> Vec<Rlimit> {
        let mut limits = self.quirks.r_limits.clone();
        for (resource, asked) in &tuning.ulimits {
            let r#type = resource.to_string();
            let most = limits.extract_if(.., |it| it.r#type == r#type).last().map_or(u64::MAX, |it| it.hard);
            let [soft, hard] = [asked.soft, asked.hard].map(|limit| limit.unwrap_or(u64::MAX).min(most));
            limits.push(Rlimit { r#type, soft, hard });
        }
        limits
    }

    fn resources(&self, Limits { memory_bytes, cpu_millis, pids }: Limits) -> Resources {
        Resources {
            memory: memory_bytes.map(|limit| MemoryLimit { limit, swap: limit }),
            cpu: cpu_millis
                .map(|millis| CpuLimit { quota: millis * CPU_PERIOD_US / 1000, period: CPU_PERIOD_US }),
            pids: pids.or(self.quirks.lacks_pids.then_some(0)).map(|limit| PidsLimit { limit }),
        }
    }
}

/// As PID 1 most programs ignore SIGTERM, but an image's own init insists on being PID 1.
fn needs_init(request: &ContainersCreate, image: &ImageConfig) -> bool {
    let entrypoint = request.entrypoint.as_ref().or(image.entrypoint.as_ref());
    let mut words =
        entrypoint.into_iter().flatten().chain(&request.command).chain(image.cmd.iter().flatten());
    let program = words.find(|word| !word.is_empty());
    request.pid_mode.is_own() && program.is_none_or(|path| path.rsplit('/').next() != Some("init"))
}

fn port(mapping: &PortMapping) -> PortSpec {
    let address = mapping.host_ip.address();
    PortSpec {
        // netavark would match 0.0.0.0 as an address.
        host_ip: if address.is_unspecified() { String::new() } else { address.to_string() },
        host_port: mapping.host_port.get(),
        container_port: mapping.container_port.get(),
        protocol: mapping.protocol,
    }
}

fn health_config(check: &HealthCheck) -> Option<HealthConfig> {
    (!check.command.is_empty()).then(|| HealthConfig {
        test: [&["CMD".into()], &check.command[..]].concat(),
        timeout: (u64::from(check.timeout_ms) + CHECK_MARGIN_MS) * 1_000_000,
        retries: check.retries,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// For an image whose entrypoint is `/init`.
    fn spec(mut request: Value) -> Value {
        (request["name"], request["image"]) = ("a".into(), "b".into());
        let site = Site {
            subnet: "10.210.2.0/24".parse().unwrap(),
            host_search: vec!["corp.test".parse().unwrap()],
            quirks: HostQuirks::default(),
        };
        let provision = Provision {
            address: [10, 210, 2, 9].into(),
            image: ImageConfig { entrypoint: Some(vec!["/init".into()]), cmd: Some(vec!["nginx".into()]) },
            admitted: Admitted::default(),
            mounts: Vec::new(),
        };
        serde_json::to_value(site.spec(&serde_json::from_value(request).unwrap(), provision).unwrap())
            .unwrap()
    }

    #[test]
    fn a_container_resolves_through_the_gateway_and_searches_its_namespace_first() {
        let spec = spec(json!({"networks": ["coolify-shop-mesh"]}));
        assert_eq!(spec["dns_server"], json!(["10.210.2.1"]));
        assert_eq!(spec["dns_search"], json!(["shop.coolify.internal", "corp.test"]));
        assert_eq!(spec["Networks"]["coolmesh"]["static_mac"], "02:00:0a:d2:02:09");
    }

    #[test]
    fn values_go_to_podman_as_data_and_into_no_label() {
        let files = json!([{"path": "/key", "content": "canary"}]);
        let spec = spec(json!({"env": ["PEM=canary\n$b=\\n"], "files": files}));
        assert_eq!(spec["env"], json!({"PEM": "canary\n$b=\\n"}));
        assert!(!spec["labels"].to_string().contains("canary"));
    }

    #[test]
    fn a_container_gets_an_init_unless_it_has_one() {
        for (request, expected) in [
            (json!({}), false),
            (json!({"entrypoint": []}), true),
            (json!({"entrypoint": [""], "command": ["/sbin/init"]}), false),
            (json!({"entrypoint": ["/cloud-init"]}), true),
            (json!({"entrypoint": ["sh"], "pid_mode": "host"}), false),
        ] {
            assert_eq!(spec(request.clone())["init"], expected, "{request}");
        }
    }
}
