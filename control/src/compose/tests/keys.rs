//! What the keys of a service come to.

use super::*;
use crate::model::{Life, Origin};

#[test]
fn the_short_and_the_long_form_of_each_key_are_the_same() {
    let top = "secrets: {key: {environment: KEY}}\nservices:\n  db: {image: db}\n  web:\n";
    let short = r#"
    build: ./web
    command: run --tag '#1 a' #not
    environment: [A=1]
    ports: ["127.0.0.1:8080-8081:80-81/udp"]
    volumes: ["data:/data/:ro", "/etc/localtime:/etc/localtime:ro"]
    tmpfs: /tmp:size=8388608
    secrets: [key]
    depends_on: [db]
    healthcheck: {test: "a || b", interval: 1m30s}
    ulimits: {nofile: 9}
    extra_hosts: ["a=1.2.3.4"]
    mem_limit: 1g
    scale: 2"#;
    let long = r##"
    build: {context: web}
    command: [run, --tag, "#1 a"]
    environment: {A: 1}
    ports: [{target: 80-81, published: 8080-8081, host_ip: 127.0.0.1, protocol: udp}]
    volumes:
      - {type: volume, source: data, target: /data, read_only: true}
      - {type: bind, source: /etc/localtime, target: /etc/localtime, read_only: true}
      - {type: tmpfs, target: /tmp, tmpfs: {size: 8m}}
    secrets: [{source: key, target: /run/secrets/key, mode: 0444}]
    depends_on: {db: {condition: service_started}}
    healthcheck: {test: [CMD-SHELL, "a || b"], interval: 90s}
    ulimits: {nofile: {soft: 9, hard: 9}}
    extra_hosts: {a: 1.2.3.4}
    deploy: {replicas: 2, resources: {limits: {memory: 1024M}}}"##;
    let [short, long] =
        [short, long].map(|keys| project(&[("compose.yaml", &format!("{top}{keys}"))], &[("KEY", "canary")]));
    assert_eq!(short.services, long.services);
    let web = short.service("web");
    assert_eq!(
        short.plan.services[1].mounts,
        [
            "data:/data:ro",
            "/etc/localtime:/etc/localtime:ro",
            "a file at /run/secrets/key",
            "a tmpfs at /tmp"
        ]
    );
    assert_eq!(
        (web.spec.published.len(), web.spec.probe.interval_secs, web.spec.limits.memory.0),
        (2, 90, 1 << 30)
    );
    assert_eq!(
        (&web.container().files[0].content.0[..], web.context.as_deref()),
        (&b"canary"[..], Some("web"))
    );
    assert_eq!(web.env.redactor().redact("a canary"), "a <hidden>");
}

#[test]
fn services_start_in_order_and_each_lives_as_its_keys_say() {
    let compiled = stack(
        "services:
  a: {image: a, depends_on: {migrate: {condition: service_completed_successfully}, debug: {required: false}}, links: ['db:sql']}
  migrate: {image: a, depends_on: [db]}
  db: {image: a, container_name: Shop_DB, networks: {default: {aliases: [pg]}}}
  seed: {image: a, exclude_from_hc: true}
  quiet: {image: a, exclude_from_hc: true, expose: [1]}
  debug: {image: a, profiles: [debug]}
  off: {image: a, deploy: {replicas: 0}}",
    );
    let lives = Vec::from_iter(compiled.services.iter().map(|it| (&*it.name, it.spec.life())));
    assert_eq!(
        lives,
        [
            ("db", Life::Lasting),
            ("quiet", Life::Lasting),
            ("seed", Life::UntilDone),
            ("migrate", Life::Job),
            ("a", Life::Lasting)
        ]
    );
    let aliases = &compiled.service("db").spec.stacked.as_ref().unwrap().aliases;
    assert_eq!(Vec::from_iter(aliases.iter().map(|it| it.name.as_str())), ["shop_db", "pg", "sql"]);
    assert!(
        ["without the profile debug", "with 0 replicas", "debug does not run"]
            .iter()
            .all(|it| compiled.notes().contains(it))
    );
    let file = "services: {a: {image: a, profiles: [x, y]}, b: {image: a, profiles: [z]}}";
    assert_eq!(
        project(&[("compose.yaml", file), (".env", "COMPOSE_PROFILES=w,y")], &[]).plan.services.len(),
        1
    );
    let all = Project { profiles: vec!["*".into()], ..Project::default() };
    assert_eq!(attempt(&[("compose.yaml", file.as_bytes())], &[], all).unwrap().services.len(), 2);
}

#[test]
fn services_that_share_anything_on_disk_are_held_together() {
    let compiled = stack(
        "services:
  a: {image: a, volumes: [one:/1]}
  b: {image: a, volumes: [two:/2, /srv/x:/x]}
  both: {image: a, volumes_from: [a], volumes: [two:/2]}
  apart: {image: a, volumes: [three:/3, /var/run/docker.sock:/s, /cache]}",
    );
    let data = |name| {
        Vec::from_iter(
            compiled.service(name).spec.stacked.as_ref().unwrap().data.iter().map(|it| &it.as_str()[..3]),
        )
    };
    assert_eq!(["a", "b", "both"].map(data), [["hos", "one", "two"]; 3]);
    assert_eq!(data("apart"), ["apa", "thr"]);
}

#[test]
fn a_relative_path_is_a_file_that_is_sent_or_else_a_volume() {
    let file = "services:
  a:
    image: a
    volumes:
      - {type: bind, source: ./made.sh, target: /made.sh, content: \"#!/bin/sh\\necho $HOME ${X}\"}
      - {type: bind, source: ./logs, target: /logs, is_directory: true}
      - ./conf/a.conf:/a.conf:ro
      - ./conf:/conf:ro
      - ./data/:/data
  b: {image: a, volumes: [./made.sh:/also.sh, ./x/../data:/d]}
  c: {image: a, volumes: [{source: ./c.db, target: /c.db, content: '', mode: '0600'}]}";
    let compiled = project(&[("compose.yaml", file), ("conf/a.conf", "a\r\n"), ("conf/deep/b", "b")], &[]);
    let files = |name| {
        let files = compiled.service(name).container().files.iter();
        Vec::from_iter(files.map(|it| {
            format!("{} {} {} {}", it.path, it.mode, it.writable, String::from_utf8_lossy(&it.content.0))
        }))
    };
    let script = "0755 true #!/bin/sh\necho $HOME ${X}";
    let expected = [
        &*format!("/made.sh {script}"),
        "/a.conf 0644 false a\r\n",
        "/conf/a.conf 0644 false a\r\n",
        "/conf/deep/b 0644 false b",
    ]
    .map(String::from);
    assert_eq!((files("a"), files("b")), (expected.into(), vec![format!("/also.sh {script}")]));
    let [a, b] = ["a", "b"].map(|name| &compiled.service(name).spec.volumes);
    assert_eq!((a.len(), &a[1].name), (2, &b[0].name));
    let (c, kept) = (compiled.service("c"), &compiled.service("c").container().files[0]);
    assert_eq!(
        (kept.mode.bits(), kept.kept_in.as_ref().unwrap().as_str()),
        (0o600, c.spec.data().next().unwrap().as_str())
    );
    assert!(compiled.plan.variables.is_empty() && compiled.plan.privileges.is_empty());
}

#[test]
fn a_build_has_its_source_and_a_service_with_its_image_is_built_alike() {
    let file = "secrets: {npm: {file: ./npmrc}}\nservices:
  web: {image: shop, build: {context: app, dockerfile: ../ci/Dockerfile, target: run, args: [A=1, B], secrets: [npm]}}
  worker: {image: shop, command: work}
  far: {build: 'https://forge.test/a.git#next:sub/dir'}";
    let compiled =
        project(&[("compose.yaml", file), ("ci/Dockerfile", "FROM a"), ("npmrc", "token")], &[("B", "2")]);
    let (web, worker, far) = (compiled.service("web"), compiled.service("worker"), compiled.service("far"));
    let build = web.spec.source.build().unwrap();
    assert_eq!(
        (build.dockerfile.as_deref(), format!("{:?}", build.args)),
        (Some("FROM a"), r#"{"A": "1", "B": "2"}"#.into())
    );
    assert_eq!((web.env.for_build[0].key(), web.env.for_build[0].value()), ("npm", "token"));
    assert_eq!((&worker.spec.source, worker.context.as_deref()), (&web.spec.source, Some("app")));
    let build = far.spec.source.build().unwrap();
    assert!(matches!(&build.origin, Origin::Git(git) if git.branch.as_ref().unwrap().as_str() == "next"));
    assert_eq!((build.base_directory.as_ref().unwrap().as_str(), &far.context), ("sub/dir", &None));
}

#[test]
fn whatever_it_needs_of_a_server_is_listed_and_whatever_has_no_effect_is_noted() {
    let compiled = stack(
        "networks: {back: {internal: true}}\nvolumes: {old: {external: true}}\nservices:
  a: {image: a, privileged: true, cap_add: [net_admin], devices: [/dev/fuse], pid: host, ports: ['53:53/udp', '9'],
      volumes: [/srv:/srv, 'old:/old:nocopy'], security_opt: [seccomp=unconfined], sysctls: {net.ipv4.ip_forward: 1, net.core.somaxconn: 9},
      labels: [a=b], logging: {driver: none}, dns: 1.1.1.1, command: a && b, healthcheck: {interval: 1s}}
  b: {image: a, network_mode: host, environment: [SERVICE_URL_B_1]}",
    );
    let needs = Vec::from_iter(compiled.plan.privileges.iter().map(|it| &*it.what));
    let expected = [
        "privileged mode",
        "no seccomp confinement",
        "the capability NET_ADMIN",
        "the sysctl net.ipv4.ip_forward, as NET_ADMIN",
        "the device /dev/fuse",
        "the server's pid namespace",
        "the path /srv",
        "the port 0.0.0.0:53:53/udp",
        "the server's network namespace",
    ];
    assert_eq!(needs, expected);
    let noted = Vec::from_iter(compiled.plan.notes.iter().map(|it| it.message.split(':').next().unwrap()));
    assert_eq!(
        noted,
        [
            "networks",
            "external",
            "ports",
            "volumes",
            "command",
            "dns",
            "healthcheck",
            "labels",
            "logging",
            "b"
        ]
    );
    assert!(compiled.service("b").spec.routing.routes.is_empty());
}
