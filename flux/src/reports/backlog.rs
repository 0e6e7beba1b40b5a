//! The reports that wait their turn, in order. When it is full, the one that matters least makes room.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use coolmesh_schema::names::HostId;

use super::report::{Report, Topic};

pub struct Backlog {
    capacity: usize,
    reports: BTreeMap<Turn, (Worth, Report)>,
    by_worth: BTreeSet<(Worth, Turn)>,
    latest: HashMap<(HostId, Topic), Turn>,
    next: Turn,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn(u64);

/// From the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worth {
    /// A later report says how things stand.
    Superseded,
    /// Laravel also polls for containers.
    Container,
    Host,
}

impl Backlog {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            reports: BTreeMap::new(),
            by_worth: BTreeSet::new(),
            latest: HashMap::new(),
            next: Turn(0),
        }
    }

    /// Returns the worth of the report that had to go, if one did.
    pub fn push(&mut self, report: Report) -> Option<Worth> {
        let (turn, topic) = (self.next, report.topic());
        self.next.0 += 1;
        let worth = if matches!(topic, Topic::Container(_)) { Worth::Container } else { Worth::Host };
        if let Some(earlier) = self.latest.insert((report.host.clone(), topic), turn)
            && let Some(superseded) = self.remove(earlier)
        {
            self.insert(earlier, Worth::Superseded, superseded);
        }
        self.insert(turn, worth, report);
        let &(worth, least) = self.by_worth.first().filter(|_| self.reports.len() > self.capacity)?;
        self.remove(least).map(|_| worth)
    }

    pub fn pop(&mut self) -> Option<Report> {
        self.remove(*self.reports.first_key_value()?.0)
    }

    fn insert(&mut self, turn: Turn, worth: Worth, report: Report) {
        self.by_worth.insert((worth, turn));
        self.reports.insert(turn, (worth, report));
    }

    fn remove(&mut self, turn: Turn) -> Option<Report> {
        let (worth, report) = self.reports.remove(&turn)?;
        self.by_worth.remove(&(worth, turn));
        let topic = (report.host.clone(), report.topic());
        if self.latest.get(&topic) == Some(&turn) {
            self.latest.remove(&topic);
        }
        Some(report)
    }
}

#[cfg(test)]
mod tests {
    use coolmesh_schema::agent::ContainerStatus;
    use time::OffsetDateTime;

    use super::*;
    use crate::routing::{End, Event};

    fn report(host: &str, event: Event) -> Report {
        Report::of(&host.parse().unwrap(), event, OffsetDateTime::UNIX_EPOCH, None).remove(0)
    }

    fn container(id: &str, state: &str) -> Report {
        report("a", Event::Container(ContainerStatus { id: id.into(), name: id.into(), state: state.into() }))
    }

    fn server(host: &str) -> Report {
        report(host, Event::Left(End::Closed))
    }

    fn drain(mut backlog: Backlog) -> Vec<Report> {
        let reports = std::iter::from_fn(|| backlog.pop()).collect();
        assert!(backlog.by_worth.is_empty() && backlog.latest.is_empty());
        reports
    }

    #[test]
    fn while_there_is_room_every_report_keeps_its_turn() {
        let reports = [container("1", "created"), server("a"), container("1", "running")];
        let mut backlog = Backlog::new(3);
        assert_eq!(reports.clone().map(|report| backlog.push(report)), [None; 3]);
        assert_eq!(drain(backlog), reports);
    }

    #[test]
    fn what_is_superseded_goes_first_then_containers_and_last_the_oldest_host() {
        let mut backlog = Backlog::new(3);
        for (report, dropped) in [
            (server("a"), None),
            (container("1", "running"), None),
            (server("b"), None),
            (server("b"), Some(Worth::Superseded)),
            (server("c"), Some(Worth::Container)),
            (container("2", "running"), Some(Worth::Container)),
            (server("d"), Some(Worth::Host)),
        ] {
            assert_eq!(backlog.push(report), dropped);
        }
        assert_eq!(drain(backlog), ["b", "c", "d"].map(server));
    }
}
