//! The memory and processor time that one replica may use.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A limit is also a reservation: placement counts it as taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Memory,
    pub cpus: Cpus,
}

impl From<Limits> for coolmesh_schema::primitives::Limits {
    fn from(Limits { memory, cpus }: Limits) -> Self {
        let [memory_bytes, cpu_millis] = [memory.0, cpus.0.into()].map(|limit| (limit > 0).then_some(limit));
        Self { memory_bytes, cpu_millis, pids: None }
    }
}

/// Bytes. As in Coolify, 0 is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory(pub u64);

/// Thousandths of a core. As in Coolify, 0 is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpus(pub u32);

const UNITS: [(&str, u64); 4] = [("t", 1 << 40), ("g", 1 << 30), ("m", 1 << 20), ("k", 1 << 10)];
/// A container's runtime needs about this much to start it.
const LEAST_MEMORY: u64 = 6 << 20;
const MOST_MEMORY: u64 = 64 << 40;

impl FromStr for Memory {
    type Err = &'static str;

    /// As Docker reads it: `512m`, `512MB`, `512Mi` and `512 MiB` are the same.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let text = text.to_ascii_lowercase();
            let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
            let unit = match &text[number.len()..] {
                "" | "b" => 1,
                unit => {
                    let is_it = |name| matches!(unit.strip_prefix(name), Some("" | "b" | "i" | "ib"));
                    UNITS.into_iter().find(|(name, _)| is_it(*name))?.1
                }
            };
            let number = decimal(number.trim_end())?;
            let bytes = (number * unit as f64) as u64;
            (number == 0.0 || (LEAST_MEMORY..=MOST_MEMORY).contains(&bytes)).then_some(Self(bytes))
        };
        read().ok_or("give a size of at least 6m, such as 512m or 1.5g, or 0 for no limit")
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.into_iter().find(|(_, unit)| self.0 > 0 && self.0.is_multiple_of(*unit)) {
            Some((name, unit)) => write!(f, "{}{name}", self.0 / unit),
            None => write!(f, "{}", self.0),
        }
    }
}

impl FromStr for Cpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cores = decimal(text).filter(|cores| *cores == 0.0 || (0.01..=4096.0).contains(cores));
        let cpus = cores.map(|cores| Self((cores * 1000.0).round() as u32));
        cpus.ok_or("give a number of cores from 0.01 to 4096, such as 0.5, or 0 for no limit")
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", f64::from(self.0) / 1000.0)
    }
}

/// With no sign, exponent or name for a value.
fn decimal(text: &str) -> Option<f64> {
    text.bytes().all(|b| b.is_ascii_digit() || b == b'.').then(|| text.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_in_any_of_its_spellings_and_written_in_one() {
        for text in ["1536m", "1536 MB", "1536Mi", "1.5g", "1.5GiB", "1610612736", "1610612736b"] {
            assert_eq!(text.parse::<Memory>().unwrap().to_string(), "1536m", "{text}");
        }
        assert_eq!("0".parse(), Ok(Memory(0)));
        for bad in ["512", "5m", "1,5g", "-1g", "1e9", "g", "1gg", "inf", "0.0001k", "99999t"] {
            assert!(bad.parse::<Memory>().is_err(), "{bad}");
        }
    }

    #[test]
    fn cores_are_a_plain_decimal() {
        assert_eq!([".5".parse(), "2".parse(), "0".parse()], [Ok(Cpus(500)), Ok(Cpus(2000)), Ok(Cpus(0))]);
        assert_eq!(Cpus(1250).to_string(), "1.25");
        for bad in ["500m", "0,5", "-1", "NaN", "0.001"] {
            assert!(bad.parse::<Cpus>().is_err(), "{bad}");
        }
    }
}
