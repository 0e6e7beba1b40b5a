//! Tells a Flux the state of each of this host's containers, and then each change.

use std::collections::BTreeMap;

use coolmesh_mesh::Mesh;
use coolmesh_schema::{
    agent::{ContainerStatus, agent_message::Kind as Up},
    facts::ContainerState,
    names::ContainerName,
};

use super::session::Outbox;

/// By container id.
type States = BTreeMap<String, (ContainerName, ContainerState)>;

/// Returns when the stream has gone.
pub async fn report(mesh: Mesh, outbox: Outbox) {
    let (mut changed, mut told) = (mesh.view().changed(), States::new());
    loop {
        let now = read(&mesh);
        for status in differences(&told, &now) {
            if outbox.send(Up::ContainerStatus(status)).await.is_err() {
                return;
            }
        }
        told = now;
        if changed.changed().await.is_err() {
            return;
        }
    }
}

fn read(mesh: &Mesh) -> States {
    let view = mesh.view().read();
    view.containers_of(mesh.id()).map(|it| (it.id.clone(), (it.name.clone(), it.state))).collect()
}

/// Removals come first, because a new container may have an old one's name.
fn differences(before: &States, now: &States) -> Vec<ContainerStatus> {
    let status = |id: &String, name: &str, state: &str| ContainerStatus {
        id: id.clone(),
        name: name.into(),
        state: state.into(),
    };
    let removed = before.keys().filter(|id| !now.contains_key(*id)).map(|id| status(id, "", "removed"));
    let changed = now.iter().filter(|(id, it)| before.get(*id) != Some(it));
    removed
        .chain(changed.map(|(id, (name, state))| status(id, name.as_str(), &crate::table::word(state))))
        .collect()
}

#[cfg(test)]
mod tests {
    use ContainerState::{Exited, Running};

    use super::*;

    fn states(all: &[(&str, &str, ContainerState)]) -> States {
        all.iter().map(|(id, name, state)| (id.to_string(), (name.parse().unwrap(), *state))).collect()
    }

    #[test]
    fn only_changes_are_told_and_a_replaced_container_goes_before_its_successor_comes() {
        let before = states(&[("3", "web", Running), ("4", "db", Running), ("5", "cache", Running)]);
        let now = states(&[("1", "web", Running), ("4", "db", Exited), ("5", "cache", Running)]);

        let told =
            differences(&before, &now).into_iter().map(|it| format!("{} {} {}", it.id, it.name, it.state));

        assert_eq!(told.collect::<Vec<_>>(), ["3  removed", "1 web running", "4 db exited"]);
    }
}
