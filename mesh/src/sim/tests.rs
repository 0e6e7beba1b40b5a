//! Times here are simulated, so they do not depend on the machine.

use std::time::Duration;

use coolmesh_schema::facts::MemberState::{Alive, Down};

use super::{Simulation, chaos, delays, model::put, scale, scale::time_write};
use crate::{
    Error,
    protocol::{Key, entry::Entry},
};

const LOOK: Duration = Duration::from_millis(20);

fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn cluster(seed: u64, hosts: usize, regions: usize, one_way_ms: u64) -> Simulation {
    let mut sim = Simulation::new(seed, hosts, delays(regions, |_, _| Duration::from_millis(one_way_ms)));
    sim.boot_acquainted();
    sim.run_for(secs(2.0));
    sim
}

fn all_alive(sim: &Simulation) -> bool {
    sim.running().all(|(a, _)| sim.running().all(|(b, _)| sim.state(a, b) == Some(Alive)))
}

/// `COOLMESH_SEEDS=17..18` replays one seed, and a wider range searches further.
#[test]
fn every_replica_matches_the_model_after_random_faults() {
    let seeds = std::env::var("COOLMESH_SEEDS").unwrap_or("0..200".into());
    let (first, end) = seeds.split_once("..").expect("COOLMESH_SEEDS is a range, such as 0..200");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();

    let (held, failed): (Vec<_>, Vec<_>) = seeds.map(chaos).partition(Result::is_ok);

    assert!(failed.is_empty(), "{failed:#?}");
    let recovered = held.iter().flatten().filter(|outcome| outcome.recoveries > 0).count();
    assert!(recovered >= held.len() / 4, "only {recovered} runs had a fork to mend");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(chaos(7), chaos(7));
}

#[test]
fn a_silent_host_is_down_everywhere_within_three_seconds_and_back_as_soon_as_it_speaks() {
    for (seed, hosts) in [2, 3, 5, 20].into_iter().enumerate() {
        let mut sim = cluster(seed as u64, hosts, 1, 0);
        sim.freeze(1, secs(3.0));
        sim.run_for(secs(2.99));
        assert!((0..hosts).all(|host| host == 1 || sim.state(host, 1) == Some(Down)), "{hosts} hosts");
        assert!(sim.run_until(secs(0.5), LOOK, all_alive).is_some(), "{hosts} hosts");
        sim.run_for(secs(3.0));
        assert!(
            sim.verdicts.iter().all(|(_, whom, _)| *whom == sim.hosts[1].id),
            "the frozen host accused another"
        );
    }
}

#[test]
fn a_host_that_has_stalled_is_slow_to_accuse_but_not_to_believe_others() {
    for (hosts, down) in [(2, false), (5, true)] {
        let mut sim = cluster(1, hosts, 1, 0);
        sim.freeze(0, secs(1.2));
        sim.run_for(secs(1.5));
        sim.power_off(1);

        sim.run_for(secs(3.0));

        assert_eq!(sim.state(0, 1) == Some(Down), down, "{hosts} hosts");
        assert!(sim.run_until(secs(10.0), LOOK, |sim| sim.state(0, 1) == Some(Down)).is_some());
    }
}

#[test]
fn loss_long_round_trips_and_short_stalls_kill_nobody() {
    let mut sim = cluster(1, 8, 2, 200);
    (sim.network.loss, sim.network.jitter) = (0.05, secs(0.02));
    for step in 0..120 {
        sim.freeze(step % 8, secs(1.0));
        sim.run_for(secs(1.5));
    }
    assert_eq!(sim.verdicts, []);
}

#[test]
fn a_restart_is_no_death_but_a_restart_that_never_ends_is() {
    let mut sim = cluster(2, 5, 1, 0);
    for _ in 0..5 {
        sim.stop_for_restart(3);
        sim.run_for(secs(3.0));
        sim.boot(3);
        sim.run_for(secs(1.0));
    }
    assert_eq!(sim.verdicts, []);

    sim.stop_for_restart(3);
    assert!(
        sim.run_until(secs(5.0), LOOK, |sim| sim.running().all(|(host, _)| sim.state(host, 3) == Some(Down)))
            .is_some()
    );
}

#[test]
fn two_hosts_that_cannot_hear_each_other_stay_alive_through_a_third() {
    let mut sim = cluster(3, 3, 1, 0);
    sim.network.cuts.insert((1, 2));
    sim.run_for(secs(30.0));

    assert_eq!(sim.verdicts, []);
    assert!((0..10).all(|n| time_write(&mut sim, n).is_some_and(|took| took < secs(0.01))));
}

#[test]
fn parted_halves_meet_again_without_doubting_their_own_side() {
    // With two regions, each side has buried the whole of the other's.
    for (hosts, regions) in [(2, 2), (6, 1), (6, 2), (40, 1), (40, 2)] {
        let mut sim = cluster(4, hosts, regions, 10);
        sim.network.sites.iter_mut().skip(1).step_by(2).for_each(|site| site.side = 1);
        sim.run_for(secs(20.0));
        assert!(
            (0..hosts)
                .all(|a| (0..hosts)
                    .all(|b| sim.state(a, b) == Some(if a % 2 == b % 2 { Alive } else { Down })))
        );
        let position = sim.write(1, put("k", 1)).unwrap();
        sim.verdicts.clear();

        sim.network.heal();

        let whole = |sim: &Simulation| all_alive(sim) && (0..hosts).all(|host| sim.has(host, 1, &position));
        assert!(sim.run_until(secs(6.0), LOOK, whole).is_some(), "{hosts} hosts");
        sim.run_for(secs(3.0));
        let same_side = |(who, whom, _): &&(usize, _, _)| {
            sim.hosts.iter().skip(who % 2).step_by(2).any(|host| host.id == *whom)
        };
        assert_eq!(sim.verdicts.iter().find(same_side), None, "{hosts} hosts");
    }
}

#[test]
fn hosts_behind_nat_are_probed_and_pushed_to_like_any_other() {
    for (hosts, regions) in [(6, 1), (6, 3), (45, 3)] {
        let mut sim = Simulation::new(5, hosts, delays(regions, |_, _| secs(0.02)));
        (2..hosts).filter(|host| host % 5 > 1).for_each(|host| sim.network.sites[host].behind_nat = true);
        (0..hosts).for_each(|host| sim.boot(host));
        sim.run_for(secs(15.0));
        sim.verdicts.clear();

        let slowest = (0..20).map(|n| time_write(&mut sim, n).unwrap()).max().unwrap();
        sim.run_for(secs(5.0));

        assert!(slowest < secs(0.2), "{hosts} hosts in {regions} regions: {slowest:?}");
        assert!(all_alive(&sim) && sim.verdicts.is_empty(), "{hosts} hosts: {:?}", sim.verdicts);
    }
}

#[test]
fn a_dead_host_in_a_large_cluster_takes_no_other_with_it() {
    let mut sim = cluster(6, 60, 3, 30);
    sim.power_off(7);
    sim.run_for(secs(6.0));

    assert!(sim.running().all(|(host, _)| sim.state(host, 7) == Some(Down)));
    assert!(sim.verdicts.iter().all(|(_, whom, _)| *whom == sim.hosts[7].id));
}

#[test]
fn a_write_enters_each_other_region_once() {
    let mut sim = cluster(7, 60, 3, 30);
    for origin in 0..10 {
        let before = sim.network.crossings;
        let position = sim.write(origin, put("k", 1)).unwrap();
        sim.run_for(secs(0.035));
        assert!((0..60).all(|host| sim.has(host, origin, &position)));
        // Anti-entropy crosses too: 60 summaries a second, and their answers.
        assert!(sim.network.crossings - before < 10, "{} crossings", sim.network.crossings - before);
    }
}

#[test]
fn a_hundred_hosts_get_a_write_in_one_long_hop_over_few_links() {
    let figures = scale(8, 100, 5, 10).unwrap();
    assert!(figures.p99_to_all < figures.longest_one_way + secs(0.01), "{figures:?}");
    assert!(figures.mean_links < 20.0 && figures.false_verdicts == 0, "{figures:?}");
}

#[test]
fn a_live_clone_stands_aside_and_takes_over_once_the_original_is_gone() {
    for hosts in [4, 32] {
        let (original, clone) = (2, hosts - 1);
        let mut sim = Simulation::new(9, hosts, delays(1, |_, _| Duration::ZERO));
        (0..clone).for_each(|host| sim.boot(host));
        sim.run_for(secs(3.0));
        let id = sim.hosts[original].id.clone();
        sim.hosts[clone].disk = sim.disk(original).clone();
        (sim.hosts[clone].key, sim.hosts[clone].id, sim.hosts[clone].identity) =
            (Key::of(&id), id.clone(), original);

        sim.boot(clone);
        sim.run_for(secs(2.0));

        assert!(matches!(sim.write(clone, put("k", 1)), Err(Error::Duplicate)));
        let position = sim.write(original, put("k", 2)).unwrap();
        sim.run_for(secs(3.0));
        assert!(
            (0..clone)
                .all(|host| sim.has(host, original, &position) && sim.state(host, original) == Some(Alive))
        );

        sim.power_off(original);
        let head = |sim: &Simulation, host| sim.disk(host).logs[&id].last().map(Entry::head);
        let replaced =
            |sim: &Simulation| sim.has(clone, original, &position) && head(sim, 0) == head(sim, clone);
        assert!(sim.run_until(secs(30.0), LOOK, replaced).is_some(), "{hosts} hosts");
    }
}
