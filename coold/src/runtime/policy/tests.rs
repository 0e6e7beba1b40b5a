use coolmesh_schema::failure::FailureKind::{Denied, NotFound};
use serde_json::{Value, json};

use super::*;

fn lenient() -> Policy {
    Policy {
        privileged: false,
        capabilities: vec!["cap_net_admin".into()],
        devices: vec!["/dev/fuse".into(), "/dev/dri".into()],
        host_namespaces: vec!["network".into()],
        mount_sources: vec!["/srv".into(), "/srv/a/named".into(), "".into()],
    }
}

fn host() -> RealPaths {
    let plain = ["/", "/etc", "/srv", "/srv/a", "/srv2", "/dev/fuse", "/dev/sda", "/dev/dri/card0"];
    let others = [
        ("/srv/../etc", "/etc"),
        ("/srv/a/../a", "/srv/a"),
        ("/srv/out", "/etc"),
        ("/opt/in", "/srv/a"),
        ("/dev/dri/disk", "/dev/sda"),
    ];
    plain
        .map(|path| (path, path))
        .into_iter()
        .chain(others)
        .map(|(from, to)| (from.into(), to.into()))
        .collect()
}

fn container(mut fields: Value) -> Vec<Claim> {
    (fields["name"], fields["image"]) = ("a".into(), "b".into());
    Claim::of_container(&serde_json::from_value(fields).unwrap())
}

fn refusal(policy: &Policy, claims: &[Claim]) -> Option<FailureKind> {
    claims.iter().find_map(|claim| policy.admit(claim, &host()).err()).map(|failure| failure.kind)
}

#[test]
fn a_container_has_only_what_the_settings_name() {
    // What the lenient host says. One with no settings denies them all.
    for (fields, expected) in [
        (json!({"privileged": true}), Some(Denied)),
        (json!({"capabilities": ["NET_ADMIN"]}), None),
        (json!({"capabilities": ["CAP_NET_ADMIN", "sys_admin"]}), Some(Denied)),
        (json!({"capabilities": ["ALL"]}), Some(Denied)),
        (json!({"network_mode": "host"}), None),
        (json!({"networks": ["coolify-a-mesh", "host"]}), None),
        (json!({"network_mode": "container:db"}), Some(Denied)),
        (json!({"network_mode": "ns:/proc/1/ns/net", "networks": ["host"]}), Some(Denied)),
        (json!({"pid_mode": "host"}), Some(Denied)),
        (json!({"ipc_mode": "host"}), Some(Denied)),
        (json!({"uts_mode": "host"}), Some(Denied)),
        (json!({"devices": ["/dev/fuse", "/dev/dri/card0:/dev/card:r"]}), None),
        (json!({"devices": ["/dev/sda:/dev/fuse"]}), Some(Denied)),
        (json!({"devices": ["/dev/dri/disk"]}), Some(Denied)),
        (json!({"volumes": ["/srv:/x", "/srv/a/../a:/y", "/opt/in:/z:ro"]}), None),
        (json!({"volumes": ["/:/srv"]}), Some(Denied)),
        (json!({"volumes": ["/etc:/x:ro"]}), Some(Denied)),
        (json!({"volumes": ["/srv2:/x"]}), Some(Denied)),
        (json!({"volumes": ["/srv/../etc:/x"]}), Some(Denied)),
        (json!({"volumes": ["/srv/out:/x"]}), Some(Denied)),
        (json!({"volumes": ["/srv/../absent:/x"]}), Some(Denied)),
        (json!({"volumes": ["/absent:/x"]}), Some(Denied)),
        (json!({"volumes": ["/srv/absent:/x"]}), Some(NotFound)),
        (json!({"volumes": ["/dev/fuse:/x"]}), Some(Denied)),
    ] {
        let claims = container(fields.clone());
        assert_eq!(refusal(&lenient(), &claims), expected, "{fields}");
        assert_eq!(refusal(&Policy::default(), &claims), Some(Denied), "{fields}");
    }
}

#[test]
fn an_ordinary_container_claims_nothing() {
    let fields =
        json!({"volumes": ["data:/data"], "network_mode": "bridge", "privileged": false, "user": "0"});
    assert_eq!(container(fields), []);
}

#[test]
fn an_admitted_path_is_the_real_one() {
    let claim = &container(json!({"volumes": ["/opt/in:/x:ro"]}))[0];
    assert_eq!(lenient().admit(claim, &host()), Ok(Claim::Path { path: "/srv/a".into(), writable: false }));
}

#[test]
fn a_volumes_options_are_no_way_round() {
    let privileged = Policy { privileged: true, ..lenient() };
    // Whether it is allowed with no settings, by the lenient host, and by the privileged one.
    for ((kind, device, o), expected) in [
        (("", "", ""), [true, true, true]),
        (("", "", "uid=70,gid=70"), [true, true, true]),
        (("tmpfs", "tmpfs", "size=10m,noexec"), [true, true, true]),
        (("none", "/srv/a", "bind"), [false, true, true]),
        (("bind", "/srv/a", ""), [false, true, true]),
        (("", "/etc", "ro,rbind"), [false, false, false]),
        (("none", "/srv/out", "bind"), [false, false, false]),
        (("none", "/srv/../etc", "bind"), [false, false, false]),
        (("tmpfs", "/etc", "bind"), [false, false, false]),
        (("none", "/srv/a", "bind,rshared"), [false, false, true]),
        (("tmpfs", "tmpfs", "X-mount.subdir=/"), [false, false, true]),
        (("tmpfs", "tmpfs", "size=\"1,move"), [false, false, true]),
        (("overlay", "overlay", "lowerdir=/etc:/usr"), [false, false, true]),
        (("ext4", "/dev/sda", ""), [false, false, true]),
        (("", "/dev/sda", ""), [false, false, true]),
        (("proc", "proc", ""), [false, false, true]),
    ] {
        let options = serde_json::from_value(json!({"type": kind, "device": device, "o": o})).unwrap();
        let allows = |policy| refusal(policy, &Claim::of_volume(&options)).is_none();
        assert_eq!([&Policy::default(), &lenient(), &privileged].map(allows), expected, "{options:?}");
    }
}

#[test]
fn no_path_lies_inside_one_that_a_container_can_write_to() {
    for (new, held, is_allowed) in [
        (json!(["/srv/a:/x"]), json!(["/srv/a:/x", "/srv/ab:/y"]), true),
        (json!(["/srv/a/b:/x"]), json!(["/srv/a:/x:ro"]), true),
        (json!(["/srv/a/named:/x"]), json!(["/srv/a:/x"]), true),
        (json!(["/srv/c:/x"]), json!(["/srv/a:/x", "/srv/a/b:/y"]), true),
        (json!(["/srv/a/b:/x:ro"]), json!(["/srv/a:/x"]), false),
        (json!(["/srv/a:/x"]), json!(["/srv/a/b:/x:ro"]), false),
        (json!(["/srv/a:/x", "/srv/a/b:/y"]), json!([]), false),
    ] {
        let [claims, others] = [&new, &held].map(|mounts| container(json!({"volumes": mounts})));
        assert_eq!(lenient().check_nesting(&claims, &others).is_ok(), is_allowed, "{new} beside {held}");
    }
}
