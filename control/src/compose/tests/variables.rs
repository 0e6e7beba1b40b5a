//! Interpolation, `.env` files and Coolify's generated values.

use super::*;
use crate::compose::Want;

fn with_environment(lines: &[&str]) -> String {
    format!("services:\n  web:\n    image: app\n    environment: {}", serde_json::json!(lines))
}

fn wanted(compiled: &Compiled, want: Want) -> Vec<&str> {
    compiled.plan.variables.iter().filter(|it| it.want == want).map(|it| &*it.name).collect()
}

#[test]
fn each_form_of_interpolation_means_what_it_does_in_compose() {
    for (template, expected) in [
        ("$SET/${SET}x", "a$b/a$bx"),
        ("${EMPTY:-d} ${EMPTY-d} ${NONE-d} ${SET:-d}", "d  d a$b"),
        ("${EMPTY:+r} ${EMPTY+r} ${NONE+r} ${SET:+r}", " r  r"),
        ("${NONE:-${OTHER:-${SET}}}", "a$b"),
        (r#"${NONE:-{"a":{}}}}"#, r#"{"a":{}}}"#),
        ("$$SET $${SET} $$$SET $(date) $1 5$", "$SET ${SET} $a$b $(date) $1 5$"),
        ("${SET:?why}${EMPTY?why}", "a$b"),
    ] {
        let compiled = project(
            &[("compose.yaml", &with_environment(&[&format!("V={template}")]))],
            &[("SET", "a$b"), ("EMPTY", "")],
        );
        assert_eq!(compiled.service("web").value("V"), expected, "{template}");
        assert!(wanted(&compiled, Want::Required).is_empty());
    }
}

#[test]
fn a_variable_is_found_wherever_it_is_defined_and_a_circle_is_named() {
    let file = with_environment(&[
        "URL=pg://$USER@db/$NAME",
        "USER=bob",
        "DB=${NAME:-shop}",
        "A=${A}",
        "B=${B}",
        "PASSED",
        "UNSET",
    ]);
    let compiled = project(
        &[("compose.yaml", &file), (".env", "A=\"${LATER}-$OVER\\$x\"\nLATER='$raw'\nOVER=env\nPASSED=1")],
        &[("OVER", "given")],
    );
    assert_eq!(
        compiled.service("web").environment(),
        ["A=$raw-given$x", "B=", "DB=shop", "PASSED=1", "URL=pg://bob@db/shop", "USER=bob"]
    );
    assert_eq!(
        (wanted(&compiled, Want::Empty), wanted(&compiled, Want::Default)),
        (vec!["B", "UNSET"], vec!["NAME"])
    );
    assert!(refusal(&with_environment(&["A=$B", "B=$C", "C=$A"])).contains("in a circle: A → B → C → A"));
    assert_eq!(stack(&with_environment(&["X=${A:-$B}${B:-$A}$A"])).service("web").value("X"), "");
}

#[test]
fn what_cannot_do_without_a_variable_makes_it_required_and_is_no_fault() {
    let compiled = stack(
        "services:\n  web: {image: 'app:$TAG', ports: ['${PORT}:80'], volumes: ['$DATA:/d'], environment: ['K=${KEY:?ask Ops}']}",
    );
    assert_eq!(wanted(&compiled, Want::Required), ["DATA", "KEY", "PORT", "TAG"]);
    assert_eq!(compiled.plan.variables[1].text, "ask Ops");
}

#[test]
fn env_files_go_under_the_environment_and_a_later_one_over_an_earlier() {
    let file = "services:\n  web:\n    image: app\n    environment: [A=own]
    env_file: [a.env, {path: ./b.env, format: raw}, {path: gone.env, required: false}]";
    let compiled = project(
        &[
            ("compose.yaml", file),
            ("a.env", "\u{feff}A=1\r\nB=1\r\nC=${D:-no}$G\r\nD=4\r\n"),
            ("b.env", "B=$x"),
        ],
        &[("G", "g")],
    );
    assert_eq!(compiled.service("web").environment(), ["A=own", "B=$x", "C=4g", "D=4"]);
}

#[test]
fn a_generated_value_has_its_form_and_is_the_same_everywhere_and_next_time() {
    let names = [
        ("PASSWORD_DB", 32),
        ("PASSWORD_64_DB", 64),
        ("PASSWORD_INFLUX_TOKEN", 32),
        ("USER_DB", 16),
        ("BASE64_128_X", 128),
        ("REALBASE64_X", 44),
        ("REALBASE64_128", 44),
        ("REALBASE64_64_X", 88),
        ("HEX_64_X", 64),
        ("PASSWORDWITHSYMBOLS_X", 32),
        ("LOWERCASEUSER_X", 16),
        ("OPENAI_KEY", 0),
    ];
    let lines = Vec::from_iter(names.iter().map(|(name, _)| format!("{name}=$SERVICE_{name}")));
    let file = with_environment(&Vec::from_iter(
        lines.iter().map(String::as_str).chain(["ANON=$SERVICE_SUPABASEANON_KEY", "SERVICE_PASSWORD_JWT"]),
    )) + "\n  db: {image: db, command: 'x $SERVICE_PASSWORD_DB $SERVICE_NAME_WEB'}";
    let first = stack(&file);
    let web = first.service("web");
    assert_eq!(names.map(|(name, _)| (name, web.value(name).len())), names);
    assert_eq!(first.service("db").container().command, ["x", web.value("PASSWORD_DB"), "web"]);
    let key = jsonwebtoken::DecodingKey::from_secret(web.value("SERVICE_PASSWORD_JWT").as_bytes());
    let token =
        jsonwebtoken::decode::<serde_json::Value>(web.value("ANON"), &key, &Default::default()).unwrap();
    assert_eq!(token.claims["role"], "anon");
    let second = project(
        &[("compose.yaml", &file)],
        &Vec::from_iter(first.generated.iter().map(|(key, value)| (&**key, value.expose()))),
    );
    assert_eq!((second.services, second.generated.len()), (first.services, 0));
    assert_ne!(stack(&file).generated, first.generated);
}

#[test]
fn a_declared_address_leads_to_its_service_and_port_and_a_given_one_takes_its_place() {
    let file = "# port: 3000\nservices:
  worker: {image: a, environment: [SERVICE_URL_APP, 'API=$SERVICE_URL_API', 'OWN=$SERVICE_FQDN_APP_8080']}
  app: {image: a, environment: [SERVICE_URL_APP_8080, SERVICE_FQDN_CONSOLE_9001]}
  api: {image: a, environment: {SERVICE_URL_API: /v1}}
  plain: {image: a, ports: ['80:8000', '443:8443']}
  other: {image: a, environment: ['SERVICE_URL_AUTH=http://auth:1']}";
    let domains = |compiled: &Compiled| {
        Vec::from_iter(
            compiled
                .plan
                .services
                .iter()
                .flat_map(|it| it.domains.iter().map(|url| format!("{} {url}", it.name))),
        )
    };
    let compiled = stack(file);
    let expected = [
        "api https://api.test/v1 → 3000",
        "app https://app.test → 8080",
        "app https://console.test → 9001",
        "plain https://plain.test → 8000",
    ];
    assert_eq!(domains(&compiled), expected);
    assert_eq!(
        compiled.service("worker").environment(),
        ["API=https://api.test/v1", "OWN=app.test", "SERVICE_URL_APP=https://app.test"]
    );
    assert_eq!(compiled.service("other").environment(), ["SERVICE_URL_AUTH=http://auth:1"]);

    let urls =
        [("app", "https://admin.example:9001, shop.example, www.shop.example"), ("other", "o.example:81")];
    let project =
        Project { urls: urls.map(|(name, url)| (name.into(), url.into())).into(), ..Project::default() };
    let compiled =
        attempt(&[("compose.yaml", file.as_bytes())], &[("SERVICE_URL_API", "https://api.example")], project)
            .unwrap();
    let mut found = domains(&compiled);
    found.sort();
    let expected = [
        "api https://api.example/v1 → 3000",
        "app http://shop.example → 8080",
        "app http://www.shop.example → 8080",
        "app https://admin.example → 9001",
        "other http://o.example → 81",
        "plain https://plain.test → 8000",
    ];
    assert_eq!(
        (found, compiled.service("worker").value("OWN")),
        (expected.map(String::from).into(), "shop.example")
    );
}
