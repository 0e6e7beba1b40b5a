//! The syntax of interpolation: `$V`, `${V}`, `${V:-default}`, `${V:?message}`, `${V:+other}` and `$$`.

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Variable(&'a str, Option<Modifier<'a>>),
}

#[derive(Debug, PartialEq)]
pub struct Modifier<'a> {
    /// `-`, `?` or `+`.
    pub sign: char,
    /// With a colon, an empty value counts as none.
    pub needs_content: bool,
    /// Itself a template.
    pub argument: &'a str,
}

pub fn pieces(mut rest: &str) -> Result<Vec<Piece<'_>>, &'static str> {
    let mut pieces = Vec::new();
    while let Some((text, after)) = rest.split_once('$') {
        pieces.push(Piece::Text(text));
        let (piece, after) = match (after.chars().next(), name(after)) {
            (Some('$'), _) => (Piece::Text("$"), &after[1..]),
            (Some('{'), _) => braced(&after[1..])?,
            // As in `$(date)` and `$1`.
            (_, ("", _)) => (Piece::Text("$"), after),
            (_, (name, after)) => (Piece::Variable(name, None), after),
        };
        pieces.push(piece);
        rest = after;
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

/// Visits every variable, also those in defaults. What is malformed is reported when it is expanded.
pub fn visit<'a>(template: &'a str, depth: usize, each: &mut impl FnMut(&'a str, Option<&Modifier<'a>>)) {
    for piece in pieces(template).unwrap_or_default() {
        if let Piece::Variable(name, modifier) = piece {
            each(name, modifier.as_ref());
            if let Some(modifier) = modifier.filter(|_| depth > 0) {
                visit(modifier.argument, depth - 1, each);
            }
        }
    }
}

fn name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.split_at(if text.starts_with(|c: char| c.is_ascii_digit()) { 0 } else { end })
}

fn braced(text: &str) -> Result<(Piece<'_>, &str), &'static str> {
    const MALFORMED: &str =
        "after `${` comes a name, and then `}`, `:-`, `:?` or `:+`; write `$$` for a `$` of the container's";
    let (name, rest) = Some(name(text)).filter(|(name, _)| !name.is_empty()).ok_or(MALFORMED)?;
    if let Some(after) = rest.strip_prefix('}') {
        return Ok((Piece::Variable(name, None), after));
    }
    let (needs_content, rest) = rest.strip_prefix(':').map_or((false, rest), |rest| (true, rest));
    let sign = rest.chars().next().filter(|sign| "-?+".contains(*sign)).ok_or(MALFORMED)?;
    let mut open = 1;
    let closes = |c| {
        open += i32::from(c == '{') - i32::from(c == '}');
        open == 0
    };
    let (argument, after) = rest[1..].split_once(closes).ok_or("a `${` is never closed")?;
    Ok((Piece::Variable(name, Some(Modifier { sign, needs_content, argument })), after))
}
