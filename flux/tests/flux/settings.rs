//! The file, the variables and the flags.

use std::{ffi::OsString, fs};

use clap::CommandFactory;
use coolmesh_flux::{Given, Settings};

const BIND: &str = "grpc_bind = '127.0.0.1:1'\n";

fn gather(file: impl AsRef<[u8]>, variables: &[(&str, &str)], flags: &[&str]) -> Result<Given, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("flux.toml");
    fs::write(&path, file).unwrap();
    let variable = |name: &str| match name.strip_prefix("COOLIFY_FLUX_").unwrap() {
        "CONFIG" => Some(path.clone().into()),
        name => variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.into()),
    };
    Given::gather(&Vec::from_iter(flags.iter().map(OsString::from)), variable)
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file_unless_it_is_blank() {
    let file =
        format!("{BIND}pending_max = 1\nhost_pending_max = 1\nagent_capacity = 1\nrequire_team_id = false");
    let variables =
        [("PENDING_MAX", "2"), ("HOST_PENDING_MAX", " 2\r"), ("AGENT_CAPACITY", ""), ("TLS_KEY_PATH", "")];
    let settings = gather(file, &variables, &["--pending-max", "3"]).unwrap().settings().unwrap();
    assert_eq!(
        (settings.pending_max.get(), settings.host_pending_max.get(), settings.agent_capacity),
        (3, 2, 1)
    );
    assert_eq!(
        (settings.require_team_id, settings.require_host_binding, settings.tls_key_path),
        (false, true, None)
    );
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let clean = gather(format!("{BIND}region = 'Zürich'\n"), &[], &[]).unwrap().to_toml();
    let saved = format!("\u{feff}# ours\n\n{BIND}region = 'Zürich'").replace('\n', "\r\n");
    assert!(clean.contains("region = \"Zürich\"\n"), "{clean}");
    assert_eq!(gather(saved, &[], &[]).unwrap().to_toml(), clean);
}

#[test]
fn what_is_printed_reads_back_as_itself_and_holds_no_token() {
    let flags = ["--allow-public-bind", "--id=a \"b\"\\", "--hello-timeout-secs=0.5"];
    let printed = gather(BIND, &[], &flags).unwrap().to_toml();
    assert_eq!(gather(&printed, &[], &[]).unwrap().to_toml(), printed);

    let given = gather(BIND, &[("LARAVEL_API_TOKEN", "s3cret")], &[]).unwrap();
    assert_eq!(given.settings().unwrap().laravel_api_token.unwrap().expose(), "s3cret");
    assert!(!format!("{}{:?}", given.to_toml(), given.settings()).contains("s3cret"));
}

#[test]
fn a_fault_is_named_with_its_place_and_quotes_no_value() {
    for (line, cause) in [
        ("pending_mx = 1", "there is no setting \"pending_mx\""),
        ("COOLIFY_FLUX_PENDING_MAX = 1", "; write pending_max"),
        ("pending_max = 0", "pending_max: number would be zero"),
        ("require_team_id = 'perhaps'", "require_team_id: value was not a boolean"),
        ("log_format = 'xml'", "log_format: expected text or json"),
        ("region = ['a']", "region takes one value"),
        ("[flux]", "leave out [flux]"),
        (BIND, "duplicate key"),
        ("laravel_api_token = s3cret", "quoted"),
        ("laravel_api_url = 'https://me:s3cret@example.test'", "laravel_api_url: expected http://"),
    ] {
        let error = gather(format!("{BIND}{line}"), &[], &[]).err().unwrap();
        assert!(
            error.contains("flux.toml: line 2: ") && error.contains(cause) && !error.contains("s3cret"),
            "{error}"
        );
    }
    let error = gather(BIND, &[("PENDING_MAX", "many")], &[]).err().unwrap();
    assert!(error.starts_with("cannot use COOLIFY_FLUX_PENDING_MAX: "), "{error}");
    assert!(gather("", &[], &[]).err().unwrap().contains("COOLIFY_FLUX_GRPC_BIND"));
    assert!(gather(b"\xff\xfeg\0", &[], &[]).err().unwrap().contains("UTF-8"));
}

#[test]
fn the_manual_names_every_setting_with_its_default() {
    let manual = include_str!("../../../docs/flux.md");
    for setting in Settings::command().get_arguments().filter(|arg| arg.get_id() != "print_config") {
        let name = format!("`{}`", setting.get_id().as_str().to_uppercase());
        let cells = manual.lines().map(|line| line.split('|').collect::<Vec<_>>());
        let row = cells.into_iter().find(|row| row.len() == 5 && row[1].contains(&name)).expect(&name);
        for default in setting.get_default_values() {
            assert!(row[2].split([' ', ',', '`']).any(|word| default == word), "{name}: {default:?}");
        }
    }
}
