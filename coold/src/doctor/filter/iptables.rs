//! Reads the `filter` table from the output of `iptables-save`.

use super::{Action, Condition, Entry, Field, Hook, Pattern, Rule, Table, Tool};

/// `program` is the `iptables` of the same back end.
pub fn parse(program: &'static str, saved: &str) -> Table {
    let mut table = Table::new(Tool::Iptables(program));
    let lines = saved.lines().skip_while(|line| *line != "*filter").take_while(|line| *line != "COMMIT");
    for line in lines {
        match words(line).as_slice() {
            ["-A", chain, rest @ ..] => table.chains.entry((*chain).into()).or_default().extend(rule(rest)),
            [chain @ (":INPUT" | ":FORWARD"), policy, ..] => table.entries.push(Entry {
                chain: chain[1..].into(),
                hook: if *chain == ":INPUT" { Hook::Input } else { Hook::Forward },
                drops_by_default: *policy == "DROP",
            }),
            [chain, "-", ..] => {
                table.chains.entry(chain.trim_start_matches(':').into()).or_default();
            }
            _ => {}
        }
    }
    table
}

/// A quoted text is one word, and keeps its quotes.
fn words(line: &str) -> Vec<&str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_gap = |c: char| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == ' ' && !is_quoted
    };
    line.split(is_gap).filter(|word| !word.is_empty()).collect()
}

/// None for a rule that only counts.
fn rule(mut words: &[&str]) -> Option<Rule> {
    let mut conditions = Vec::new();
    loop {
        let is_negated = words.first() == Some(&"!");
        let (option, rest) = words[usize::from(is_negated)..].split_first()?;
        let value = rest.first().copied().unwrap_or_default();
        let field = match *option {
            "-j" | "-g" => return Some(Rule { conditions, action: action(option, value) }),
            "-m" | "--comment" | "--limit" | "--limit-burst" => None,
            "-i" => Some(Field::Input),
            "-o" => Some(Field::Output),
            "-s" => Some(Field::Source),
            "-d" => Some(Field::Destination),
            "-p" => Some(Field::Protocol),
            "--dport" | "--dports" => Some(Field::Port),
            "--ctstate" | "--state" => Some(Field::State),
            "--dst-type" => Some(Field::DestinationType),
            _ => Some(Field::Unknown),
        };
        conditions.extend(field.map(|field| Condition {
            field,
            is_negated,
            any_of: value.split(',').map(pattern).collect(),
        }));
        let values = rest.iter().take_while(|word| !word.starts_with('-') && **word != "!").count();
        words = &rest[values..];
    }
}

fn pattern(text: &str) -> Pattern {
    let single = |text| Pattern::parse(text, '+');
    let range = text.split_once(':').and_then(|(first, last)| Pattern::between(single(first), single(last)));
    range.unwrap_or_else(|| single(text))
}

fn action(option: &str, target: &str) -> Action {
    match target {
        "ACCEPT" => Action::Accept,
        "DROP" | "REJECT" => Action::Drop,
        "RETURN" => Action::Return,
        _ if option == "-g" => Action::Goto(target.into()),
        // A target such as LOG lets the packet go on, as an empty chain does.
        _ => Action::Jump(target.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Dropped, Packet, fixtures::*},
        *,
    };

    fn judged(rules: &str, packet: Packet) -> Option<Dropped> {
        let other = "*nat\n:INPUT ACCEPT [0:0]\n-A INPUT -j ACCEPT\nCOMMIT";
        let saved = format!("{other}\n*filter\n:INPUT DROP [0:0]\n:FORWARD DROP [0:0]\n{rules}\nCOMMIT\n");
        fate(&parse("iptables", &saved), packet)
    }

    #[test]
    fn a_policy_drops_only_what_no_rule_accepts() {
        let docker = "-A FORWARD -j DOCKER-USER\n-A FORWARD -o docker0 -j ACCEPT\n\
            -A FORWARD -i docker0 ! -o docker0 -j ACCEPT\n-A DOCKER-USER -j RETURN";
        assert_eq!(judged(docker, THROUGH), DROPPED);
        assert_eq!(judged(docker, Packet { input: "docker0", ..THROUGH }), None);
        for cure in ["DOCKER-USER -o coolmesh+", "FORWARD -s 10.210.0.0/16", "FORWARD ! -i lo"] {
            assert_eq!(judged(&format!("-A {cure} -j ACCEPT\n{docker}"), THROUGH), None, "{cure}");
        }
    }

    #[test]
    fn ports_states_and_address_types_are_understood() {
        let rules = "-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\n\
            -A INPUT -m limit --limit 3/min -j LOG --log-prefix \"[x] \"\n-A INPUT -j local\n\
            -A INPUT -p udp -m multiport --dports 22,8000:9000 -m comment --comment \"a \\\" -j DROP\" -j ACCEPT\n\
            -A local -m addrtype --dst-type LOCAL -j RETURN\n-A local -j DROP";
        assert_eq!(judged(rules, TO_HOST), None);
        assert_eq!(judged(rules, Packet { protocol: "tcp", ..TO_HOST }), DROPPED);
        assert_eq!(judged(rules, Packet { port: 9001, ..TO_HOST }), DROPPED);
        assert_eq!(judged(rules, Packet { port: 9001, states: &["established"], ..TO_HOST }), None);
    }

    #[test]
    fn a_goto_does_not_come_back_and_a_reject_is_a_drop() {
        assert_eq!(judged("-A INPUT -g zone\n-A INPUT -j ACCEPT", TO_HOST), DROPPED);
        let rejected = "-A INPUT -j zone\n-A INPUT -j ACCEPT\n-A zone -j REJECT --reject-with tcp-reset";
        assert_eq!(judged(rejected, TO_HOST), DROPPED);
    }

    #[test]
    fn what_cannot_be_judged_casts_doubt_on_a_drop_but_never_makes_one() {
        for unknown in ["-s 192.0.2.0/24", "-m set --match-set peers src"] {
            assert_eq!(judged(&format!("-A INPUT {unknown} -j ACCEPT"), TO_HOST), MAYBE_DROPPED);
            assert_eq!(judged(&format!("-A INPUT {unknown} -j DROP\n-A INPUT -j ACCEPT"), TO_HOST), None);
            let other_port = format!("-A INPUT {unknown} -p udp --dport 1 -j ACCEPT");
            assert_eq!(judged(&other_port, TO_HOST), DROPPED);
        }
    }
}
