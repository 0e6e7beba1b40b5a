//! Times, sizes and names, as people say them.

use maud::{Markup, html};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

pub fn parse_time(text: &str) -> Option<OffsetDateTime> {
    OffsetDateTime::parse(text, &Rfc3339).ok()
}

/// `main.js` gives it the reader's own time as its title.
pub fn when(time: &str) -> Markup {
    let seconds = parse_time(time).map_or(0, |time| (OffsetDateTime::now_utc() - time).whole_seconds());
    html! { time datetime=(time) { (relative(seconds)) } }
}

fn relative(seconds_ago: i64) -> String {
    let span = match seconds_ago.unsigned_abs() {
        ..60 => return if seconds_ago < -1 { "within a minute" } else { "just now" }.into(),
        seconds @ 60..3570 => format!("{} min", (seconds + 30) / 60),
        seconds @ 3570..172_800 => format!("{} h", (seconds + 1800) / 3600),
        seconds => format!("{} days", (seconds + 43_200) / 86_400),
    };
    if seconds_ago < 0 { format!("in {span}") } else { format!("{span} ago") }
}

pub fn duration(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms} ms"),
        1000..60_000 => format!("{:.1} s", ms as f64 / 1000.0),
        60_000..3_600_000 => format!("{} min {} s", ms / 60_000, ms / 1000 % 60),
        _ => format!("{} h {} min", ms / 3_600_000, ms / 60_000 % 60),
    }
}

pub fn round_trip(micros: u64) -> String {
    if micros < 1000 { "<1 ms".into() } else { format!("{} ms", (micros + 500) / 1000) }
}

pub fn bytes(count: u64) -> String {
    let power = (count.max(1).ilog2() / 10).min(4);
    let (value, unit) =
        (count as f64 / 1024_f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]);
    format!("{} {unit}", format!("{value:.*}", usize::from(value < 100.0)).trim_end_matches(".0"))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn capital(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}

pub fn sentence(text: &str) -> String {
    format!("{}.", capital(text).trim_end_matches('.'))
}

/// From a name such as `health_waiting` or `server.update`.
pub fn words(name: &str) -> String {
    capital(&name.replace(['_', '.'], " "))
}

/// As many as a sentence can take.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
    match names.len() {
        ..=6 => names.join(", "),
        all => format!("{} and {} more", names[..5].join(", "), all - 5),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_takes_the_unit_that_fits() {
        let times = ["just now", "2 min ago", "1 h ago", "in 7 days"];
        assert_eq!([5, 100, 3590, -604_799].map(relative), times);
        assert_eq!([999, 1500, 61_000].map(duration), ["999 ms", "1.5 s", "1 min 1 s"]);
        assert_eq!([0, 1536, 100 << 20, 4 << 30].map(bytes), ["0 B", "1.5 KiB", "100 MiB", "4 GiB"]);
    }
}
