//! When a schedule is due.

use std::str::FromStr;

use croner::{Cron, parser::CronParser};
use jiff::tz::TimeZone;

use crate::clock::Timestamp;

/// Coolify's words.
const WORDS: [(&str, &str); 6] = [
    ("every_minute", "* * * * *"),
    ("hourly", "0 * * * *"),
    ("daily", "0 0 * * *"),
    ("weekly", "0 0 * * 0"),
    ("monthly", "0 0 1 * *"),
    ("yearly", "0 0 1 1 *"),
];

pub struct Frequency(Cron);

impl FromStr for Frequency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = WORDS.into_iter().find(|(word, _)| text.eq_ignore_ascii_case(word));
        let pattern = word.map_or(text, |(_, pattern)| pattern);
        if pattern.len() > 256 {
            return Err("give at most 256 bytes".into());
        }
        let cron = CronParser::new().parse(pattern);
        cron.map(Self).map_err(|error| format!("give a cron expression such as \"30 2 * * 1-5\" ({error})"))
    }
}

pub struct Zone(TimeZone);

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        TimeZone::get(text)
            .map(Self)
            .map_err(|_| "give a name from the tz database, such as UTC or Europe/Berlin")
    }
}

impl Frequency {
    /// Absent for a day that no year has.
    pub fn next_after(&self, time: Timestamp, zone: &Zone) -> Option<Timestamp> {
        let time =
            jiff::Timestamp::from_second(time.0.div_euclid(1000)).ok()?.to_zoned_datetime(zone.0.clone());
        Some(Timestamp(self.0.find_next_occurrence(&time, false).ok()?.timestamp().as_millisecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(frequency: &str, after: &str) -> [String; 2] {
        let (frequency, zone) = (frequency.parse::<Frequency>().unwrap(), "Europe/Berlin".parse().unwrap());
        let mut time = Timestamp(after.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        [(); 2].map(|()| {
            time = frequency.next_after(time, &zone).unwrap();
            time.rfc3339()
        })
    }

    #[test]
    fn a_time_of_day_comes_once_whether_the_clocks_skip_it_or_repeat_it() {
        assert_eq!(
            next("30 2 * * *", "2027-03-27T12:00:00Z"),
            ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        assert_eq!(
            next("30 2 * * *", "2027-10-30T12:00:00Z"),
            ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
        assert_eq!(next("daily", "2027-01-01T23:00:00.5Z"), ["2027-01-02T23:00:00Z", "2027-01-03T23:00:00Z"]);
    }

    #[test]
    fn what_can_never_come_is_found_out() {
        assert!(format!("0 0 * * {}2", "1,".repeat(130)).parse::<Frequency>().is_err());
        assert!("61 * * * *".parse::<Frequency>().is_err() && "../etc/passwd".parse::<Zone>().is_err());
        let never: Frequency = "0 0 30 2 *".parse().unwrap();
        assert_eq!(never.next_after(Timestamp::now(), &"UTC".parse().unwrap()), None);
    }
}
