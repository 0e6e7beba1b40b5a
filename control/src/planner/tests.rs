use super::*;
use crate::model::Memory;

/// A host is its name and then its region, with 1 GiB and 2 cores free.
fn hosts(names: &str) -> Vec<Host> {
    let resources = Resources {
        architecture: "amd64".into(),
        free_memory_bytes: 1 << 30,
        free_cpu_millis: 2000,
        usage: 0,
    };
    let host = |name: &str| {
        let (id, region) = name.split_once('@').unwrap();
        Host {
            resources: Some(resources.clone()),
            ..Host::new(id.parse().unwrap(), region.parse().unwrap(), 99)
        }
    };
    names.split(' ').map(host).collect()
}

fn spec(replicas: u32) -> Spec {
    Spec::new(Source::Image("web".parse().unwrap())).with_scale(&Scale::Anywhere(replicas))
}

fn by_region(regions: &[(&str, u32)]) -> Spec {
    spec(0)
        .with_scale(&Scale::ByRegion(regions.iter().map(|(name, n)| (name.parse().unwrap(), *n)).collect()))
}

/// The hosts' names, or why there is no plan.
fn planned(hosts: &[Host], spec: &Spec) -> String {
    let Plan { replicas, misfit, .. } = plan(hosts, spec);
    misfit.map_or_else(
        || replicas.iter().map(|&index| &*hosts[index].name).collect(),
        |misfit| misfit.to_string(),
    )
}

fn resources(host: &mut Host) -> &mut Resources {
    host.resources.as_mut().unwrap()
}

#[test]
fn replicas_spread_over_regions_and_then_fill_every_host_before_any_gets_two() {
    let mut hosts = hosts("a@eu b@eu c@eu d@us");
    hosts[3].load = 5;
    assert_eq!([2, 4, 6].map(|replicas| planned(&hosts, &spec(replicas))), ["ad", "adbc", "adbcda"]);
}

#[test]
fn the_least_busy_host_comes_first_whatever_the_order_given() {
    let mut hosts = hosts("a@eu b@eu c@eu d@eu");
    (resources(&mut hosts[0]).usage, hosts[1].load) = (500, 1);
    assert_eq!(planned(&hosts, &spec(4)), "cdba");
    hosts.reverse();
    assert_eq!(planned(&hosts, &spec(4)), "cdba");
}

#[test]
fn a_host_takes_what_its_memory_cores_and_addresses_allow() {
    let (mut hosts, mut spec) = (hosts("a@eu b@eu c@eu"), spec(5));
    (spec.limits.memory, spec.limits.cpus) = (Memory(400 << 20), Cpus(500));
    (resources(&mut hosts[1]).free_cpu_millis, hosts[2].addresses) = (900, 2);
    assert_eq!(planned(&hosts, &spec), "abcac");
    assert_eq!(
        planned(&hosts, &spec.with_scale(&Scale::Anywhere(6))),
        "there is room for 5 of 6 replicas\n\
         a: it has 1024 MiB of memory free, and a replica needs 400 MiB\n\
         b: it has 0.9 cores free, and a replica needs 0.5\n\
         c: its subnet has no more addresses"
    );
}

#[test]
fn each_host_that_cannot_run_it_says_why() {
    let (mut hosts, mut spec) = (hosts("a@eu b@eu c@eu d@eu e@eu"), spec(1));
    spec.server_labels = [("disk".parse().unwrap(), "ssd".parse().unwrap())].into();
    (spec.architecture, spec.published) = (Some("arm64".parse().unwrap()), vec!["81:80".parse().unwrap()]);
    hosts[1..].iter_mut().for_each(|host| host.labels = spec.server_labels.clone());
    (hosts[1].absence, hosts[2].published, hosts[4].resources) =
        (Some("it is away"), spec.published.clone(), None);
    assert_eq!(
        planned(&hosts, &spec),
        "there is room for 0 of 1 replica\na: it lacks the label disk=ssd\nb: it is away\n\
         c: another application publishes its port 81\nd: it is amd64, not arm64\n\
         e: it has not reported its memory and processors"
    );
    resources(&mut hosts[3]).architecture = "arm64".into();
    assert_eq!(planned(&hosts, &spec), "d");
}

#[test]
fn a_region_gets_exactly_its_number_and_no_other_makes_up_for_it() {
    let mut hosts = hosts("a@eu b@eu c@us d@asia");
    assert_eq!(planned(&hosts, &by_region(&[("eu", 1), ("us", 2)])), "acc");
    assert_eq!(planned(&hosts, &by_region(&[("eu", 1), ("mars", 1)])), "no server is in the region mars");
    hosts[2].addresses = 1;
    assert_eq!(
        planned(&hosts, &by_region(&[("eu", 1), ("us", 2)])),
        "there is room for 1 of 2 replicas in us\nc: its subnet has no more addresses"
    );
}

#[test]
fn a_replica_follows_its_volume_and_never_starts_on_another() {
    let (mut hosts, mut spec) = (hosts("a@eu b@eu c@eu"), spec(1));
    spec.volumes = vec!["data:/data".parse().unwrap()];
    (hosts[2].claim, hosts[2].has_data, hosts[2].load) = (Some(0), true, 50);
    (hosts[1].claim, hosts[1].has_data) = (Some(7), true);
    assert_eq!(planned(&hosts, &spec), "c");
    assert_eq!(planned(&hosts, &spec.with_scale(&Scale::Anywhere(3))), "cba");
    assert!(
        planned(&hosts, &spec.with_scale(&Scale::Anywhere(4))).contains("a: it can have only one replica")
    );

    hosts[1].absence = Some("it is away");
    assert_eq!(planned(&hosts, &spec), "c", "its copy is not needed");
    (hosts[1].absence, hosts[2].absence) = (None, Some("it is away"));
    assert_eq!(
        planned(&hosts, &spec),
        "the application's volumes are on a server that cannot run it\nc: it is away"
    );
}

#[test]
fn replicas_that_can_stay_do_and_need_no_room() {
    let mut hosts = hosts("a@eu b@eu c@eu");
    (hosts[1].kept, hosts[1].claim, hosts[1].addresses) = (2, Some(0), 0);
    (hosts[2].kept, hosts[2].claim) = (1, Some(0));
    assert_eq!([2, 3, 5].map(|replicas| planned(&hosts, &spec(replicas))), ["bc", "bcb", "bcbaa"]);
}

#[test]
fn ten_thousand_replicas_spread_evenly_over_a_thousand_hosts() {
    let names: Vec<_> = (0..1000).map(|index| format!("h{index}@r{}", index % 7)).collect();
    let (hosts, mut spec) = (hosts(&names.join(" ")), spec(10_000));
    spec.limits.memory = Memory(100 << 20);
    let fitting = plan(&hosts, &spec);
    assert!(fitting.misfit.is_none() && fitting.verdicts.iter().all(|verdict| verdict.replicas == 10));

    let misfit = planned(&hosts, &spec.with_scale(&Scale::Anywhere(10_001)));
    assert!(misfit.lines().count() == 22 && misfit.ends_with("and 980 more servers, which a dry run lists"));
}
