//! What is backed up, when, and for how long it is kept.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Engine, Frequency, MountName};
use crate::clock::{DAY, Timestamp};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// With no `database`, the one that the container's variables name.
    Dump {
        engine: Engine,
        database: Option<String>,
    },
    Volume(MountName),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Policy {
    pub subject: Subject,
    pub frequency: String,
    pub timezone: String,
    pub is_enabled: bool,
    pub timeout_secs: u32,
    /// A backup goes once it is past any of these three. Each is 0 for no limit.
    pub keep_count: u32,
    pub keep_days: u32,
    pub keep_bytes: u64,
}

/// A copy that has been read back.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    /// Compressed and encrypted.
    pub size: u64,
    /// These two are of what it holds.
    pub bytes: u64,
    pub sha256: String,
}

impl Subject {
    pub fn extension(&self) -> &'static str {
        if let Self::Dump { engine, .. } = self { engine.extension() } else { "tar" }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dump { engine, .. } => write!(f, "the {} database", engine.name()),
            Self::Volume(name) => write!(f, "the volume {name}"),
        }
    }
}

impl Policy {
    pub fn new(subject: Subject) -> Self {
        let (frequency, timezone) = ("daily".into(), "UTC".into());
        Self {
            subject,
            frequency,
            timezone,
            is_enabled: true,
            timeout_secs: 3600,
            keep_count: 7,
            keep_days: 0,
            keep_bytes: 0,
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_secs.into())
    }

    /// Absent while it is disabled.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let frequency = self.frequency.parse::<Frequency>().ok().filter(|_| self.is_enabled)?;
        frequency.next_after(time, &self.timezone.parse().ok()?)
    }

    /// How many are kept of the good backups, given newest first by time and size. The newest always is.
    pub fn keeps(&self, now: Timestamp, backups: impl Iterator<Item = (Timestamp, u64)>) -> usize {
        let mut total = 0;
        let is_kept = |(index, (time, size)): &(usize, (Timestamp, u64))| {
            total += size;
            let is_too_many = self.keep_count > 0 && *index >= self.keep_count as usize;
            let is_too_old = self.keep_days > 0 && *time + DAY * self.keep_days < now;
            *index == 0 || !(is_too_many || is_too_old || self.keep_bytes > 0 && total > self.keep_bytes)
        };
        backups.enumerate().take_while(is_kept).count()
    }
}

#[test]
fn a_backup_goes_at_the_first_limit_that_it_passes_but_the_newest_stays() {
    let now = Timestamp(100 * DAY.as_millis() as i64);
    let keeps = |keep_count, keep_days, keep_bytes| {
        let policy = Policy {
            keep_count,
            keep_days,
            keep_bytes,
            ..Policy::new(Subject::Volume("v".parse().unwrap()))
        };
        policy.keeps(now, (2..12).map(|days| (now - DAY * days, 10)))
    };
    assert_eq!(
        [keeps(0, 0, 0), keeps(7, 0, 0), keeps(7, 4, 0), keeps(7, 4, 25), keeps(0, 1, 1)],
        [10, 7, 3, 2, 1]
    );
}
