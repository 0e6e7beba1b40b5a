//! DNS labels for things that people name freely.

use coolmesh_schema::names::{ContainerName, ServiceName};

use super::MountName;
use crate::ids::VolumeId;

/// Leaves room in a 63-byte label for what is put after it.
const STEM_BYTES: usize = 45;

/// `name` itself if it is a free DNS label, else its nearest label, else that with a part of `uuid`.
pub fn unique_label(name: &str, uuid: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let is_plain =
        name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.parse::<ServiceName>().is_ok();
    let label = if is_plain { name.to_owned() } else { stem(name) };
    if is_taken(&label) { format!("{}-{}", stem(name), &uuid[..8]) } else { label }
}

/// It follows from stored ids, so a repeated create finds the first container. It is also one DNS
/// label, because SRV records point at it. `owner` is the id of a deployment or a run.
pub fn container_name(service: &ServiceName, owner: &str, part: impl std::fmt::Display) -> ContainerName {
    let service = service.as_str();
    let service = &service[..service.len().min(STEM_BYTES)];
    format!("{service}-{}-{part}", &owner[..8])
        .parse()
        .expect("a label that starts with a letter or digit is a container name")
}

/// What Podman calls it. The id keeps a new volume from finding the data of an earlier one of that name.
pub fn volume_name(service: &ServiceName, name: &MountName, volume: &VolumeId) -> String {
    format!("{service}-{name}-{}", &volume.as_str()[..12])
}

fn stem(name: &str) -> String {
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    let mut stem = words.join("-").to_ascii_lowercase();
    stem.truncate(STEM_BYTES);
    if stem.is_empty() { "app".into() } else { stem.trim_end_matches('-').into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_service_and_containers_that_are_dns_labels() {
        let long = "x".repeat(63);
        for (name, label) in [
            ("web", "web"),
            ("my_db", "my_db"),
            ("_x", "x"),
            ("My Shop (EU)!", "my-shop-eu"),
            ("日本", "app"),
            (&long, &long),
            (&format!("{} y", &long[..44]), &long[..44]),
        ] {
            assert_eq!(unique_label(name, "0123456789", |_| false), label);
            let container = container_name(&label.parse().unwrap(), "0123456789", 9_999);
            assert!(container.as_str().parse::<ServiceName>().is_ok(), "{container}");
        }
    }

    #[test]
    fn a_label_that_is_taken_gets_a_suffix() {
        assert_eq!(unique_label("Web", "0123456789", |label| label == "web"), "web-01234567");
    }
}
