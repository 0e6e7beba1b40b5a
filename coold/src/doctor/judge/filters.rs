//! Whether another firewall drops what coold must carry.

use super::{
    flows::{Flow, Site},
    manager::Manager,
    or_ok,
};
use crate::doctor::{
    filter::{Entry, Hook, Table},
    report::{Finding, Level},
};

pub fn judge(tables: &[Table], site: &Site) -> Vec<Finding> {
    let flows = site.flows();
    let findings = |(hook, check, passed)| {
        let entries = tables.iter().flat_map(|table| table.entries.iter().map(move |entry| (table, entry)));
        let hooked = entries.filter(|(_, entry)| entry.hook == hook);
        or_ok(hooked.filter_map(|(table, entry)| fault(check, table, entry, &flows)).collect(), check, passed)
    };
    checks(site).flat_map(findings).collect()
}

/// For a host whose tables could not be listed.
pub fn unread(site: &Site, cause: &str) -> Vec<Finding> {
    checks(site).map(|(_, check, _)| Finding::skipped(check, cause)).collect()
}

/// Each with its name, and its words for a pass.
fn checks(site: &Site) -> impl Iterator<Item = (Hook, &'static str, &'static str)> {
    let forward = (Hook::Forward, "forward-drop", "no other firewall drops containers' traffic");
    let input = (Hook::Input, "input-drop", "no other firewall closes coold's ports");
    site.overlay.map(|_| forward).into_iter().chain([input])
}

fn fault(check: &'static str, table: &Table, entry: &Entry, flows: &[Flow]) -> Option<Finding> {
    let lost: Vec<_> =
        flows.iter().filter_map(|flow| Some((flow, table.drops(entry, &flow.packet)?))).collect();
    let is_certain = lost.iter().map(|(_, dropped)| dropped.is_certain).max()?;
    let manager = Manager::of(table, entry);
    let mut names: Vec<_> = lost.iter().map(|(flow, _)| flow.name.as_str()).collect();
    names.dedup();
    let (level, verb) = if is_certain { (Level::Broken, "drops") } else { (Level::Warning, "may drop") };
    let finding =
        Finding::new(level, check, format!("{manager} {verb} {}", names.join(", ")), manager.advice());
    Some(lost.iter().flat_map(|(flow, _)| manager.commands(flow.opening)).fold(finding, Finding::run))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::filter::{iptables, nftables};

    fn site() -> Site {
        let overlay = Some(("10.210.0.0/16".parse().unwrap(), "10.210.0.0/24".parse().unwrap()));
        Site { uplink: "eth0".into(), address: None, ports: vec![("the mesh", 8787)], overlay }
    }

    /// The findings on forwarding and on input.
    fn judged(lines: &str) -> [Finding; 2] {
        judge(&[iptables::parse("iptables-legacy", &format!("*filter\n{lines}\nCOMMIT"))], &site())
            .try_into()
            .unwrap()
    }

    #[test]
    fn dockers_policy_drops_what_podmans_rules_do_not_cover_until_its_cure_is_in() {
        let docker = ":FORWARD DROP\n:DOCKER-USER -\n-A FORWARD -j DOCKER-USER\n-A DOCKER-USER -j RETURN\n\
            -A FORWARD -s 10.210.0.0/24 -j ACCEPT\n\
            -A FORWARD -d 10.210.0.0/24 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT";
        let [forward, input] = judged(docker);
        assert_eq!((forward.level, input.level), (Level::Broken, Level::Ok));
        assert_eq!(
            forward.detail,
            "Docker's FORWARD chain in iptables-legacy drops visitors to the ingress, traffic between hosts, \
             traffic relayed for hosts behind NAT"
        );
        let cure = forward.commands.join("\n").replace("iptables-legacy -I", "-A");
        assert_eq!(judged(&format!("{cure}\n{docker}"))[0].level, Level::Ok);
    }

    #[test]
    fn ufw_is_told_in_its_own_words_and_only_of_what_is_closed() {
        let ufw = ":INPUT DROP\n:FORWARD DROP\n-A INPUT -j ufw-before-input\n\
            -A ufw-before-input -p udp --dport 8787 -j ACCEPT";
        let [forward, input] = judged(ufw);
        assert_eq!(forward.commands[1], "ufw route prepend allow out on coolmesh0");
        assert_eq!(input.detail, "ufw drops containers' DNS");
        assert_eq!(input.commands, ["ufw prepend allow in on coolmesh0 to any port 53"]);
    }

    #[test]
    fn a_port_that_is_open_to_some_sources_is_only_a_warning() {
        let [_, input] =
            judged(":INPUT DROP\n-A INPUT -i coolmesh0 -j ACCEPT\n-A INPUT -s 192.0.2.0/24 -j ACCEPT");
        assert_eq!(input.level, Level::Warning);
        assert_eq!(input.detail, "the INPUT chain in iptables-legacy may drop the mesh (8787/udp)");
    }

    #[test]
    fn an_nftables_chain_is_opened_where_it_stands_unless_firewalld_keeps_it() {
        let commands = |table: &str| {
            let chain = json!({"family": "inet", "table": table, "name": "filter_IN_work", "type": "filter",
                "hook": "input", "policy": "drop"});
            let ruleset =
                json!({"nftables": [{"table": {"family": "inet", "name": table}}, {"chain": chain}]});
            let no_runtime = Site { overlay: None, ..site() };
            judge(&nftables::parse(&ruleset.to_string()).unwrap(), &no_runtime).remove(0).commands
        };
        assert_eq!(commands("a;b"), ["nft insert rule inet 'a;b' filter_IN_work udp dport 8787 accept"]);
        assert_eq!(commands("firewalld"), [""; 0]);
    }
}
