//! YAML as people write and save it, and files that are past a limit.

use super::*;

const FILE: &str = r#"# port: 8080
x-base: &base
  image: app:1.10
  restart: no
  environment: &shared
    - ONE=1
x-more: &more {user: "70", image: other}
services:
  web:
    <<: [*base, *more]
    environment:
      <<: *shared
      YES: yes
      OCTAL: 0644
      VERSION: 1.10
      TEXT: |
        two
        lines
    ports: [2222:22]
    healthcheck:
      test: [
        CMD, mysql, -e, "SELECT 1",
      ]
"#;

#[test]
fn anchors_merge_and_every_scalar_stays_as_it_was_written() {
    let compiled = stack(FILE);
    let web = compiled.service("web");
    assert_eq!(web.environment(), ["OCTAL=0644", "ONE=1", "TEXT=two\nlines\n", "VERSION=1.10", "YES=yes"]);
    assert_eq!(web.spec.source.to_string(), "docker.io/library/app:1.10");
    assert_eq!(web.spec.published[0].to_string(), "0.0.0.0:2222:22");
    assert_eq!(web.container().health_command, ["mysql", "-e", "SELECT 1"]);
    assert_eq!(
        (web.spec.life(), web.container().user.as_ref().unwrap().as_str()),
        (crate::model::Life::Once, "70")
    );
}

#[test]
fn a_file_gives_the_same_stack_however_it_was_saved() {
    let wide: Vec<u8> = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
        FILE.replace('\n', "\r"),
        format!("---\n{FILE}...\n"),
        format!("version: '3.8'\n{}\n\n---\n", FILE.trim_end()),
        FILE.replace(":\n", ": \t\n"),
        FILE.replace("image: app", "image:\tapp"),
    ];
    for bytes in texts.iter().map(String::as_bytes).chain([&wide[..]]) {
        let compiled = attempt(&[("compose.yaml", bytes)], &[], Project::default());
        assert_eq!(
            compiled.map(|it| it.services),
            Ok(stack(FILE).services),
            "{}",
            String::from_utf8_lossy(bytes)
        );
    }
}

#[test]
fn an_override_and_an_extension_merge_by_the_specifications_rules() {
    let base = "services:\n  common: {image: app, command: [a, b], env_file: own.env, environment: [A=1, B=1], ports: ['81:81']}";
    let main = "services:\n  web:\n    extends: {file: lib/base.yaml, service: common}\n    command: [c]\n    environment: {B: 2}
    volumes: [one:/data]\n    user: '1'\n    cap_drop: [ALL]";
    let over = "services:\n  web: {volumes: [two:/data], ports: ['82:82'], user: !reset null, cap_drop: !override [KILL]}";
    let files = [
        ("compose.yaml", main),
        ("compose.override.yaml", over),
        ("lib/base.yaml", base),
        ("lib/own.env", "C=3"),
    ];
    let compiled = project(&files, &[]);
    let (web, container) = (compiled.service("web"), compiled.service("web").container());
    assert_eq!(
        (web.environment(), &container.command[..]),
        (["A=1", "B=2", "C=3"].map(String::from).into(), &["c".to_owned()][..])
    );
    assert_eq!(
        (web.spec.published.len(), &compiled.plan.services[0].mounts[..]),
        (2, &["two:/data".to_owned()][..])
    );
    assert_eq!(
        (&container.user, format!("{:?}", container.tuning.dropped_capabilities)),
        (&None, r#"["KILL"]"#.into())
    );
}

#[test]
fn a_fault_has_its_file_its_line_and_its_cause() {
    let service = |more: &str| format!("services:\n  web:\n    image: app\n    {more}\n");
    for (text, expected) in [
        (String::new(), "1: the file is empty"),
        ("a: b".into(), "1: a: this key is unknown"),
        ("services:\n  web: {}".into(), "2: web: give it an `image` or a `build`"),
        ("services:\n\tweb: {}".into(), "2: this is not YAML"),
        (service("image: twice"), "4: image: this key is given twice"),
        (service("enviroment: [A=1]"), "4: enviroment: this key is unknown"),
        (service("healthcheck: {tset: x}"), "4: tset: this key is unknown"),
        (service("ports:\n      - 70000:1"), "5: ports: give a port from 1"),
        (service("command: sh -c 'x"), "4: command: a quote is never closed"),
        (service("command: echo ${A/b/c}"), "4: command: after `${` comes a name"),
        (service("depends_on: [db]"), "4: db: there is no service db"),
        (service("depends_on: [web]"), "2: web: none of these can start"),
        (service("extends: web"), "4: extends: it goes in a circle"),
        (service("env_file: gone.env"), "4: env_file: there is no file gone.env"),
        (service("network_mode: service:vpn"), "4: network_mode: containers cannot share"),
        (service("sysctls: [vm.swappiness=1]"), "4: vm.swappiness:"),
        (service("secrets: [key]"), "4: secrets: the top-level `secrets` has no such entry"),
        (service("volumes: [my data:/x]"), "4: volumes: a volume's name is letters"),
        (service("user: !vault x"), "4: the only tags"),
        (service("user: &own [*own]"), "4: an alias stands inside its own anchor"),
    ] {
        let found = refusal(&text);
        assert!(found.contains(&format!("compose.yaml:{expected}")), "{text}\n{found}");
    }
    let leak = attempt(
        &[("compose.yaml", service("user: $WHO").as_bytes())],
        &[("WHO", "canary!")],
        Project::default(),
    );
    assert!(
        leak.err().is_some_and(|problem| problem.contains("not a valid user") && !problem.contains("canary"))
    );
}

#[test]
fn a_file_past_a_limit_is_refused_before_it_is_expanded() {
    let doubling = |line: &dyn Fn(usize) -> String| String::from_iter((1..30).map(line));
    let laughs =
        format!("x-0: &a0 [x, x]\n{}", doubling(&|n| format!("x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)));
    let chain = format!("x-0: &a0 [x]\n{}", doubling(&|n| format!("x-{n}: &a{n} [[*a{}]]\n", n - 1)));
    let growing = |seed| {
        let lines = doubling(&|n| format!("      V{n}: $V{0}$V{0}$V{0}\n", n - 1));
        format!("services:\n  web:\n    image: app\n    environment:\n      V0: '{seed}'\n{lines}")
    };
    let nested = format!("services: {{web: {{image: '{}x{}'}}}}", "${A:-".repeat(40), "}".repeat(40));
    for (text, expected) in [
        (laughs, "over 100000 values"),
        (chain, "nested more than 32"),
        ("[".repeat(100) + &"]".repeat(100), "nested more than 32"),
        ("#".repeat(300_000), "larger than 262144 bytes"),
        (growing("x"), "over 131071 bytes"),
        (growing(""), "expand to over 16 MiB"),
        (
            format!(
                "services: {{a: {{image: a, volumes: [{{source: ./f, target: /f, content: {}}}, {}]}}}}",
                "x".repeat(99_000),
                String::from_iter((0..900).map(|n| format!("./f:/{n},")))
            ),
            "files come to over 16 MiB",
        ),
        (nested, "variables are nested more than 32"),
        (
            format!("services:\n{}", String::from_iter((0..101).map(|n| format!("  s{n}: {{image: a}}\n")))),
            "1 to 100",
        ),
    ] {
        let found = refusal(&text);
        assert!(found.contains(expected), "{expected}: {found}");
    }
}
