//! Chooses hosts for replicas. It is pure, and the same input gives the same plan.

use std::collections::BTreeMap;

use coolmesh_schema::names::{HostId, Region};

pub struct Candidate {
    pub id: HostId,
    pub region: Region,
    /// How many replicas of other applications it has.
    pub load: usize,
    /// How many more containers its subnet has addresses for.
    pub room: usize,
}

/// No host gets a second replica while another has none. Among equals, the region with the fewest
/// replicas comes first, and then the host with the least load. Without room, it says how many fit.
pub fn spread(hosts: &[Candidate], replicas: usize) -> Result<Vec<HostId>, usize> {
    let mut regions = BTreeMap::new();
    let number = |host: &Candidate| {
        let next = regions.len();
        *regions.entry(host.region.clone()).or_insert(next)
    };
    let region_of: Vec<usize> = hosts.iter().map(number).collect();
    let (mut on_host, mut in_region) = (vec![0; hosts.len()], vec![0; regions.len()]);
    let mut chosen = Vec::with_capacity(replicas);
    while chosen.len() < replicas {
        let with_room = (0..hosts.len()).filter(|&i| on_host[i] < hosts[i].room);
        let best =
            with_room.min_by_key(|&i| (on_host[i], in_region[region_of[i]], hosts[i].load, &hosts[i].id));
        let best = best.ok_or(chosen.len())?;
        on_host[best] += 1;
        in_region[region_of[best]] += 1;
        chosen.push(hosts[best].id.clone());
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host is its name, region, load and room. The plan is its hosts' names.
    fn plan(hosts: &[(&str, &str, usize, usize)], replicas: usize) -> Result<String, usize> {
        let host = |&(id, region, load, room): &(&str, &str, _, _)| Candidate {
            id: id.parse().unwrap(),
            region: region.parse().unwrap(),
            load,
            room,
        };
        Ok(spread(&hosts.iter().map(host).collect::<Vec<_>>(), replicas)?
            .iter()
            .map(HostId::as_str)
            .collect())
    }

    #[test]
    fn replicas_spread_over_regions_and_then_fill_every_host_before_any_gets_two() {
        let hosts = [("a", "eu", 0, 9), ("b", "eu", 0, 9), ("c", "eu", 0, 9), ("d", "us", 5, 9)];
        assert_eq!(plan(&hosts, 2).unwrap(), "ad");
        assert_eq!(plan(&hosts, 4).unwrap(), "adbc");
        assert_eq!(plan(&hosts, 6).unwrap(), "adbcda");
    }

    #[test]
    fn the_least_loaded_host_comes_first_whatever_the_order_given() {
        let mut hosts = [("a", "eu", 2, 9), ("b", "eu", 1, 9), ("c", "eu", 1, 9)];
        assert_eq!(plan(&hosts, 3).unwrap(), "bca");
        hosts.reverse();
        assert_eq!(plan(&hosts, 3).unwrap(), "bca");
    }

    #[test]
    fn a_full_host_is_passed_over_and_a_full_cluster_says_how_many_fit() {
        let hosts = [("a", "eu", 0, 1), ("b", "eu", 0, 3), ("c", "us", 0, 0)];
        assert_eq!(plan(&hosts, 4).unwrap(), "abbb");
        assert_eq!(plan(&hosts, 5), Err(4));
        assert_eq!(plan(&[], 1), Err(0));
    }
}
