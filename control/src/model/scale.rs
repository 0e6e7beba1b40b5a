//! How many replicas, and in which regions.

use std::{collections::BTreeMap, fmt};

use coolmesh_schema::names::Region;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    /// Spread over whichever regions have room.
    Anywhere(u32),
    /// Exactly so many in each of these regions, and none elsewhere.
    ByRegion(BTreeMap<Region, u32>),
}

impl Scale {
    pub fn replicas(&self) -> u32 {
        match self {
            Self::Anywhere(replicas) => *replicas,
            Self::ByRegion(regions) => regions.values().sum(),
        }
    }

    pub fn regions(&self) -> Option<&BTreeMap<Region, u32>> {
        match self {
            Self::Anywhere(_) => None,
            Self::ByRegion(regions) => Some(regions),
        }
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let replicas = self.replicas();
        write!(f, "{replicas} replica{}", if replicas == 1 { "" } else { "s" })?;
        let Some(regions) = self.regions() else { return Ok(()) };
        let regions: Vec<_> = regions.iter().map(|(region, count)| format!("{count} in {region}")).collect();
        write!(f, " ({})", regions.join(", "))
    }
}
