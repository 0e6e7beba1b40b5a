//! The names that we answer for, as a function of the view. Nothing here does I/O.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr},
    time::Instant,
};

use coolmesh_mesh::View;
use coolmesh_schema::{
    facts::{ContainerFact, ContainerState},
    names::{HostId, Region},
    network::{ZONE, gateway},
};
use hickory_proto::rr::RecordType;
use ipnet::Ipv4Net;
use parking_lot::Mutex;
use rand::seq::SliceRandom;

use super::{
    Config, SharedRules,
    group::{ADDRESSES, Group, Instance, full_name, services},
    scope::Scope,
    sight::Sight,
    wire::Answer,
};

const NEAREST: &str = "nearest";
const REVERSE: &str = "in-addr.arpa";

pub struct Zone {
    host: HostId,
    pool: Ipv4Net,
    subnet: Ipv4Net,
    rules: SharedRules,
    pub sight: Mutex<Sight>,
    /// `b.ns` for a container `a.b` in `ns`. The view has no index to find these by.
    dotted_parents: Mutex<HashSet<String>>,
}

pub struct Ask<'a> {
    /// In lower case, with no final dot.
    pub name: &'a str,
    pub record: RecordType,
    pub source: IpAddr,
    /// How many SRV records are worth making.
    pub most: usize,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Anywhere,
    Nearest,
    In(&'a str),
}

impl Zone {
    pub fn new(config: &Config) -> Self {
        Self {
            host: config.host.clone(),
            pool: config.pool,
            subnet: config.subnet,
            rules: config.rules.clone(),
            sight: Mutex::new(Sight::new(config.has_overlay)),
            dotted_parents: Mutex::default(),
        }
    }

    /// Notes what a query cannot work out from the view alone. Call it soon after each change.
    pub fn follow(&self, view: &View, now: Instant) {
        self.sight.lock().observe(view, now);
        let mut parents = HashSet::new();
        for (_, container) in view.containers().filter(|(host, container)| has_name(view, host, container)) {
            let (name, Some(namespace)) = (container.name.as_str(), &container.namespace) else { continue };
            for (dot, _) in name.match_indices('.') {
                parents.insert(format!("{}.{namespace}", name[dot + 1..].to_ascii_lowercase()));
            }
        }
        *self.dotted_parents.lock() = parents;
    }

    /// Returns `None` for a name that is not ours. Addresses are gathered in `scratch`.
    pub fn answer<'s>(&self, view: &View, ask: &Ask, scratch: &'s mut Vec<Ipv4Addr>) -> Option<Answer<'s>> {
        let rules;
        let scope = &match ask.source {
            IpAddr::V4(source) if self.is_container(view, source) => {
                rules = self.rules.get();
                Scope::of(view, source, &rules)
            }
            _ => Scope::Everything,
        };
        if let Some(relative) = under(ask.name, ZONE) {
            Some(self.forward_name(view, ask, scope, relative, scratch))
        } else if let Some(relative) = under(ask.name, REVERSE) {
            self.reverse_name(view, ask, scope, relative)
        } else {
            let namespace = container_at(view, ask.source)?.1.namespace.as_ref()?.as_str();
            // musl tries no search domain on a name with a dot. Only the asker's own namespace may stand
            // there, or whoever named one `com` could capture other teams' outside names.
            let name = match ask.name.split_once('.') {
                None => ask.name,
                Some((name, rest)) => (rest == namespace).then_some(name)?,
            };
            let lookups = [(Group { name, namespace, scope }, Place::Anywhere)];
            self.first_match(view, ask, lookups.into_iter(), 0, scratch)
        }
    }

    fn is_container(&self, view: &View, source: Ipv4Addr) -> bool {
        if self.subnet.contains(&source) {
            source != gateway(self.subnet)
        } else {
            self.pool.contains(&source) && view.container_at(source).is_some()
        }
    }

    fn forward_name<'s>(
        &self,
        view: &View,
        ask: &Ask,
        scope: &Scope,
        relative: &str,
        scratch: &'s mut Vec<Ipv4Addr>,
    ) -> Answer<'s> {
        let zone = ask.name.len() - ZONE.len();
        let without_records = |exists| if exists { Answer::Empty { zone } } else { Answer::Missing { zone } };
        let Some((name, namespace)) = relative.rsplit_once('.') else {
            return match (relative, ask.record) {
                ("", RecordType::SOA) => Answer::Apex,
                ("" | ADDRESSES, _) => without_records(true),
                (namespace, _) => {
                    without_records(view.has_namespace(namespace) && scope.sees_namespace(namespace))
                }
            };
        };
        if namespace == ADDRESSES
            && !name.contains('.')
            && let Ok(address) = name.replace('-', ".").parse()
        {
            scratch.clear();
            scratch.push(address);
            return if wants_addresses(ask.record) {
                Answer::Addresses(scratch)
            } else {
                without_records(true)
            };
        }

        // A region comes before a container with a dot in its name, so that no container can take
        // over the names that ingress depends on.
        let narrowed = name.split_once('.').map(|(place, name)| {
            (
                Group { name, namespace, scope },
                if place == NEAREST { Place::Nearest } else { Place::In(place) },
            )
        });
        let lookups = narrowed.into_iter().chain([(Group { name, namespace, scope }, Place::Anywhere)]);
        self.first_match(view, ask, lookups, zone, scratch).unwrap_or_else(|| {
            without_records(self.dotted_parents.lock().contains(relative) && scope.sees_namespace(namespace))
        })
    }

    /// Answers from the first of `lookups` that has any instance.
    fn first_match<'a, 'c: 'a, 's>(
        &self,
        view: &View,
        ask: &Ask,
        lookups: impl Iterator<Item = (Group<'a, 'c>, Place<'a>)>,
        zone: usize,
        scratch: &'s mut Vec<Ipv4Addr>,
    ) -> Option<Answer<'s>> {
        scratch.clear();
        let mut instances = Vec::new();
        for (group, place) in lookups {
            self.visit_in(view, group, place, ask.source, &mut |instance| {
                scratch.push(instance.address);
                if ask.record == RecordType::SRV {
                    instances.push(instance);
                }
            });
            if scratch.is_empty() {
                continue;
            }
            if wants_addresses(ask.record) {
                scratch.sort_unstable();
                scratch.dedup();
                scratch.shuffle(&mut rand::rng());
                return Some(Answer::Addresses(scratch));
            }
            let services = services(view, group, &instances, ask.most);
            return Some(if services.is_empty() {
                Answer::Empty { zone }
            } else {
                Answer::Services(services)
            });
        }
        None
    }

    fn visit_in<'v>(
        &self,
        view: &'v View,
        group: Group,
        place: Place,
        source: IpAddr,
        visit: &mut dyn FnMut(Instance<'v>),
    ) {
        let region = match place {
            Place::Anywhere => None,
            Place::In(region) => Some(region),
            Place::Nearest => self.nearest_region(view, group, source).map(Region::as_str),
        };
        let is_there = |host: &HostId| {
            region.is_none_or(|wanted| region_of(view, host).is_some_and(|region| region.as_str() == wanted))
        };
        self.visit(view, group, &is_there, visit);
    }

    /// `None` while no candidate's region is known, when all of them are equally good.
    fn nearest_region<'v>(&self, view: &'v View, group: Group, source: IpAddr) -> Option<&'v Region> {
        let home = region_of(view, container_at(view, source).map_or(&self.host, |(host, _)| host));
        let mut best = None;
        self.visit(view, group, &|_| true, &mut |instance| {
            let Some(region) = region_of(view, instance.host) else { return };
            let round_trip = view.member(instance.host).and_then(|member| member.round_trip_us);
            let rank = (Some(region) != home, round_trip.unwrap_or(u64::MAX), region);
            best = Some(best.map_or(rank, |best| rank.min(best)));
        });
        best.map(|(_, _, region)| region)
    }

    /// Visits the group's instances on live hosts, or if there are none, on those that may yet serve.
    fn visit<'v>(
        &self,
        view: &'v View,
        group: Group,
        is_there: &dyn Fn(&HostId) -> bool,
        visit: &mut dyn FnMut(Instance<'v>),
    ) {
        let mut any_hidden = false;
        let mut is_visible = |host: &HostId| {
            let alive = view.is_alive(host);
            any_hidden |= !alive;
            alive && is_there(host)
        };
        if !group.visit(view, &mut is_visible, visit) && any_hidden {
            let mut sight = self.sight.lock();
            sight.observe(view, Instant::now());
            group.visit(view, &mut |host| sight.may_serve(host) && is_there(host), visit);
        }
    }

    fn reverse_name(&self, view: &View, ask: &Ask, scope: &Scope, relative: &str) -> Option<Answer<'static>> {
        // A reverse zone ends at an octet, so a /12 is sixteen zones.
        let zone_octets = usize::from(self.pool.prefix_len().div_ceil(8)).max(1);
        let mut labels = relative.rsplit('.');
        let mut octets = [0; 4];
        let mut zone = relative.len() + 1;
        for octet in &mut octets[..zone_octets] {
            let label = labels.next()?;
            *octet = parse_octet(label)?;
            zone -= label.len() + 1;
        }
        if !self.pool.contains(&Ipv4Addr::from(octets)) {
            return None;
        }

        let mut depth = zone_octets;
        for label in labels {
            let (Some(octet), Some(value)) = (octets.get_mut(depth), parse_octet(label)) else {
                return Some(Answer::Missing { zone });
            };
            *octet = value;
            depth += 1;
        }
        if depth < 4 {
            let is_apex = zone == 0 && ask.record == RecordType::SOA;
            return Some(if is_apex { Answer::Apex } else { Answer::Empty { zone } });
        }
        let name = view
            .container_at(octets.into())
            .filter(|(host, container)| has_name(view, host, container) && scope.sees_container(container))
            .and_then(|(_, container)| {
                full_name(container.name.as_str(), container.namespace.as_ref()?.as_str())
            });
        Some(match (name, ask.record) {
            (Some(name), RecordType::PTR | RecordType::ANY) => Answer::Pointer(name),
            (Some(_), _) => Answer::Empty { zone },
            (None, _) => Answer::Missing { zone },
        })
    }
}

fn has_name(view: &View, host: &HostId, container: &ContainerFact) -> bool {
    container.state == ContainerState::Running && container.namespace.is_some() && view.is_alive(host)
}

fn container_at(view: &View, source: IpAddr) -> Option<(&HostId, &ContainerFact)> {
    let IpAddr::V4(address) = source else { return None };
    view.container_at(address)
}

fn region_of<'v>(view: &'v View, host: &HostId) -> Option<&'v Region> {
    view.host(host).map(|fact| &fact.region)
}

fn wants_addresses(record: RecordType) -> bool {
    matches!(record, RecordType::A | RecordType::ANY)
}

/// The part of `name` before `zone`, if it lies in that zone.
fn under<'a>(name: &'a str, zone: &str) -> Option<&'a str> {
    let relative = name.strip_suffix(zone)?;
    if relative.is_empty() { Some(relative) } else { relative.strip_suffix('.') }
}

fn parse_octet(label: &str) -> Option<u8> {
    (label == "0" || !label.starts_with(['0', '+'])).then(|| label.parse().ok())?
}
