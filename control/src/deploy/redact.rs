//! Takes variables' values out of text that a host or a container wrote.

use coolmesh_schema::primitives::EnvVar;

/// Shorter values, such as `1` or `on`, are in any text by chance, and hiding them would show what they are.
const SHORTEST: usize = 4;

/// Finds each value whole, line by line (a log's tail may begin inside one), and as JSON quotes it.
pub fn redact(text: &str, env: &[EnvVar]) -> String {
    let mut hidden = vec![false; text.len()];
    for value in env.iter().map(EnvVar::value) {
        let quoted = serde_json::Value::from(value).to_string();
        let forms = value.lines().map(str::trim).chain([value, &quoted[1..quoted.len() - 1]]);
        for form in forms.filter(|form| form.len() >= SHORTEST) {
            text.match_indices(form).for_each(|(start, _)| hidden[start..start + form.len()].fill(true));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_hidden_when_they_overlap_are_cut_or_are_quoted() {
        let env = ["abcdef", "defghi", "BEGIN\n日本語の鍵\nFINISH", "say \"hi\"", "1"]
            .map(|v| EnvVar::new("K", v).unwrap());
        assert_eq!(redact("x abcdefghi y", &env), "x <hidden> y");
        assert_eq!(redact("日本語の鍵\nFINISH\nexit 1", &env), "<hidden>\n<hidden>\nexit 1");
        assert_eq!(redact(r#"{"env":"K=say \"hi\""}"#, &env), r#"{"env":"K=<hidden>"}"#);
    }
}
