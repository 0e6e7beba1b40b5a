//! What follows from the services taken together: their order, which are jobs, and which stay together.

use std::collections::{BTreeMap, BTreeSet};

use super::{reader::Reader, service::Draft};
use crate::model::{Life, Source};

const MAX_BORROWED: usize = 256;

/// Gives them back with each after all that it depends on.
pub fn relate(reader: &mut Reader, mut drafts: Vec<Draft>, dormant: &[String]) -> Vec<Draft> {
    let mut labels = BTreeSet::new();
    for draft in drafts.iter().filter(|it| !labels.insert(it.label.clone())) {
        reader.refuse(&draft.node, format!("another service has the same name in DNS, {}", draft.label));
    }
    let idle = Vec::from_iter(drafts.extract_if(.., |it| it.spec.scale.replicas() == 0));
    idle.iter().for_each(|it| reader.note(&it.node, "it is left out, with 0 replicas"));
    let names: BTreeSet<_> = drafts.iter().map(|it| it.name().to_owned()).collect();
    for draft in &mut drafts {
        for after in draft.after.extract_if(.., |it| !names.contains(&it.service)) {
            let name = &after.service;
            if !after.is_required || idle.iter().any(|it| it.name() == name) {
                reader.note(&after.node, format!("{name} does not run, and is not waited for"));
            } else if dormant.contains(name) {
                reader.refuse(&after.node, format!("{name} is in no active profile"));
            } else {
                reader.refuse(&after.node, format!("there is no service {name}"));
            }
        }
    }
    let mut drafts = order(reader, drafts);
    borrow(reader, &mut drafts);
    let jobs: BTreeSet<_> = drafts
        .iter()
        .flat_map(|it| &it.after)
        .filter(|it| it.must_end)
        .map(|it| it.service.clone())
        .collect();
    for draft in &mut drafts {
        draft.stacked.life = life(draft, jobs.contains(draft.name()));
    }
    group_data(&mut drafts);
    let folders = Vec::from_iter(drafts.iter().flat_map(|it| &it.folders));
    for (node, inner) in &folders {
        if let Some((_, outer)) = folders.iter().find(|(_, outer)| outer != inner && inner.starts_with(outer))
        {
            reader
                .note(node, format!("./{inner} is a volume of its own, and does not show inside ./{outer}"));
        }
    }
    drafts
}

fn order(reader: &mut Reader, mut waiting: Vec<Draft>) -> Vec<Draft> {
    let mut ordered: Vec<Draft> = Vec::new();
    waiting.sort_by(|a, b| a.name().cmp(b.name()));
    loop {
        let placed: BTreeSet<_> = ordered.iter().map(|it| it.name().to_owned()).collect();
        ordered.extend(
            waiting.extract_if(.., |it| it.after.iter().all(|after| placed.contains(&after.service))),
        );
        if ordered.len() == placed.len() {
            break;
        }
    }
    if let Some(first) = waiting.first() {
        let names = Vec::from_iter(waiting.iter().map(Draft::name)).join(", ");
        reader.refuse(
            &first.node,
            format!("none of these can start, as their dependencies go in a circle: {names}"),
        );
    }
    ordered
}

/// What one service takes from another: a name, its mounts, or the image that it builds.
fn borrow(reader: &mut Reader, drafts: &mut [Draft]) {
    let places: BTreeMap<_, usize> = drafts.iter().map(|it| it.name().to_owned()).zip(0..).collect();
    let mounts = |it: &Draft| it.spec.volumes.len() + it.container.files.len() + it.container.binds.len();
    let mut borrowed = 0;
    for own in 0..drafts.len() {
        for (node, service, alias) in std::mem::take(&mut drafts[own].links) {
            if places.get(&service).is_some_and(|&other| !drafts[other].add_alias(&alias)) {
                reader.note(&node, format!("the alias {alias} has no effect: it is not one DNS label"));
            }
        }
        for (node, service, is_read_only) in std::mem::take(&mut drafts[own].volumes_from) {
            borrowed += places.get(&service).map_or(0, |&other| mounts(&drafts[other]));
            if borrowed > MAX_BORROWED {
                return reader.refuse(&node, format!("it may copy {MAX_BORROWED} mounts in all"));
            }
            let Some(Ok([draft, other])) =
                places.get(&service).map(|&other| drafts.get_disjoint_mut([own, other]))
            else {
                continue;
            };
            other.stacked.data.iter().for_each(|name| draft.holds(name));
            for mut mount in other.spec.volumes.iter().cloned() {
                mount.is_read_only |= is_read_only;
                if draft.spec.volumes.iter().all(|known| known.path != mount.path) {
                    draft.spec.volumes.push(mount);
                }
            }
            let Draft { container, .. } = draft;
            let files = other
                .container
                .files
                .iter()
                .filter(|it| container.files.iter().all(|known| known.path != it.path));
            container.files.extend(Vec::from_iter(files.cloned()));
            for bind in other
                .container
                .binds
                .iter()
                .filter(|it| !container.binds.contains(it))
                .cloned()
                .collect::<Vec<_>>()
            {
                container.binds.push(if is_read_only { bind.read_only() } else { bind });
            }
        }
        let builds_it = |other: &Draft| {
            other.image.is_some() && other.image == drafts[own].image && other.spec.source.build().is_some()
        };
        if let (Source::Image(_), Some(other)) =
            (&drafts[own].spec.source, drafts.iter().find(|it| builds_it(it)))
        {
            let built = (other.spec.source.clone(), other.context.clone(), other.for_build.clone());
            (drafts[own].spec.source, drafts[own].context, drafts[own].for_build) = built;
        }
    }
}

/// With no `restart`, Docker leaves a service down after a reboot, which nobody who deploys one wants.
fn life(draft: &Draft, is_awaited: bool) -> Life {
    let serves = draft.spec.probe.enabled || !draft.spec.ports.is_empty() || draft.stacked.is_on_host_network;
    match draft.restart {
        _ if is_awaited => Life::Job,
        Some(life) => life,
        None if draft.stacked.is_excluded_from_health && !serves => Life::UntilDone,
        None => Life::Lasting,
    }
}

/// If one service has `a` and `b`, and another `b` and `c`, then all three are on one server.
fn group_data(drafts: &mut [Draft]) {
    let mut groups: Vec<BTreeSet<_>> = Vec::new();
    for draft in drafts.iter().filter(|it| !it.stacked.data.is_empty()) {
        let mut own = BTreeSet::from_iter(draft.stacked.data.iter().cloned());
        let joined = Vec::from_iter(groups.extract_if(.., |group| !group.is_disjoint(&own)));
        own.extend(joined.into_iter().flatten());
        groups.push(own);
    }
    for Draft { stacked, .. } in drafts {
        if let Some(group) =
            stacked.data.first().and_then(|name| groups.iter().find(|group| group.contains(name)))
        {
            stacked.data = group.iter().cloned().collect();
        }
    }
}
