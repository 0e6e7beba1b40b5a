//! A person's address, which is also the name that they sign in by.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// In lower case, so that one mailbox is one account. Only ASCII, so that no address can pass for another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Email(String);

impl FromStr for Email {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain =
            text.len() <= 254 && text.bytes().all(|b| b.is_ascii_graphic() && !b"\"[<".contains(&b));
        let is_fine = is_plain && text.parse::<lettre::Address>().is_ok();
        is_fine
            .then(|| Self(text.to_ascii_lowercase()))
            .ok_or("give an address such as name@example.com, in ASCII")
    }
}

impl fmt::Display for Email {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_is_dropped_and_what_could_reach_a_header_is_refused() {
        assert_eq!("Ops+Tag@Example.com".parse::<Email>().unwrap().to_string(), "ops+tag@example.com");
        for bad in
            ["ops", "a@b.test\r\nBcc: c@d.test", "Ops <a@b.test>", "a@b.test,c@d.test", "\u{43e}ps@b.test"]
        {
            assert!(bad.parse::<Email>().is_err(), "{bad}");
        }
    }
}
