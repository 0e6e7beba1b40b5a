//! Takes secrets out of text that a host or a container wrote.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_schema::primitives::RegistryCredentials;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Shorter values, such as `1` or `on`, are in any text by chance, and hiding them would show what they are.
const SHORTEST: usize = 4;
const ESCAPED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Finds each value whole, line by line (a log's tail may begin inside one), and as JSON, a URL or
/// base64 spells it.
#[derive(Default)]
pub struct Redactor {
    forms: BTreeSet<String>,
}

impl Redactor {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut redactor = Self::default();
        values.into_iter().for_each(|value| redactor.add(value));
        redactor
    }

    /// Each password, and what Basic authentication makes of it.
    pub fn of_logins<'a>(logins: impl IntoIterator<Item = &'a RegistryCredentials>) -> Self {
        let mut redactor = Self::default();
        for RegistryCredentials { username, password } in logins {
            redactor.add(password.expose());
            redactor.add(&format!("{username}:{}", password.expose()));
        }
        redactor
    }

    fn add(&mut self, value: &str) {
        if value.len() < SHORTEST {
            return;
        }
        let quoted = serde_json::Value::from(value).to_string();
        let escaped = utf8_percent_encode(value, ESCAPED_IN_URLS).to_string();
        // Only whole groups of three bytes are spelled the same whatever follows, such as `echo`'s line end.
        let encoded = [value.len(), value.len() / 3 * 3].map(|end| STANDARD.encode(&value.as_bytes()[..end]));
        let spellings = [value, &quoted[1..quoted.len() - 1], &escaped, &encoded[0], &encoded[1]];
        let forms = value.lines().map(str::trim).chain(spellings);
        self.forms.extend(forms.filter(|form| form.len() >= SHORTEST).map(str::to_owned));
    }

    pub fn merge(&mut self, other: Self) {
        self.forms.extend(other.forms);
    }

    pub fn redact(&self, text: &str) -> String {
        let mut hidden = vec![false; text.len()];
        for form in self.forms.iter().filter(|form| form.len() <= text.len()) {
            text.match_indices(form).for_each(|(start, _)| hidden[start..start + form.len()].fill(true));
        }
        let mut redacted = String::new();
        for (index, c) in text.char_indices() {
            if !hidden[index] {
                redacted.push(c);
            } else if index == 0 || !hidden[index - 1] {
                redacted.push_str("<hidden>");
            }
        }
        redacted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_hidden_when_they_overlap_are_cut_or_are_encoded() {
        let redactor = Redactor::new(["abcdef", "defghi", "BEGIN\n日本語の鍵\nFINISH", "say \"hi\"", "1"]);
        for (text, redacted) in [
            ("x abcdefghi y", "x <hidden> y"),
            ("日本語の鍵\nFINISH\nexit 1", "<hidden>\n<hidden>\nexit 1"),
            (r#"{"env":"K=say \"hi\""}"#, r#"{"env":"K=<hidden>"}"#),
            ("https://u:say%20%22hi%22@git.test", "https://u:<hidden>@git.test"),
            ("key c2F5ICJoaSI= MQ==", "key <hidden> MQ=="),
        ] {
            assert_eq!(redactor.redact(text), redacted);
        }
    }
}
