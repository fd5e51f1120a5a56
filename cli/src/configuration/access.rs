//! `[[access]]`: who sees which LUN.

use bareib_storage_config::limits::{MAX_INITIATORS, MAX_RULES};
use bareib_storage_config::{Initiator, Lun};

use super::problem::Fault;
use super::table::Table;
use super::value::Value;
use super::{Rule, RuleItem};

pub(super) fn read(file: &Table, luns: &[Lun<String>]) -> Result<Vec<Rule>, Fault> {
    let luns: Vec<_> = luns.iter().map(|lun| lun.name.as_str()).collect();
    let mut rules: Vec<Rule> = Vec::new();
    for table in
        file.tables("access", "this [[access]]", &["name", "anyone", "initiators", "hosts", "luns"], MAX_RULES)?
    {
        let name = table.require("name", r#""database""#)?.new_name(rules.iter().map(|other| &other.name))?;
        let initiators = read_initiators(&table, &rules)?;
        let items = read_items(table.require("luns", r#"["data"]"#)?, &luns)?;
        rules.push(Rule { name, initiators, items, mappings: Vec::new() });
    }
    Ok(rules)
}

fn read_initiators(table: &Table, earlier: &[Rule]) -> Result<Vec<Initiator<String>>, Fault> {
    let named = list_initiators(table)?;
    if let [_, .., (anyone, Initiator::Anyone)] = named[..] {
        return Err(anyone.fault("a rule for anyone names nobody", "make it two rules; the specific one wins"));
    }
    let room = MAX_INITIATORS - earlier.iter().map(|rule| rule.initiators.len()).sum::<usize>();
    let mut initiators = Vec::new();
    for (value, initiator) in named {
        if let Some(rule) = earlier.iter().find(|rule| rule.initiators.contains(&initiator)) {
            let cause = format!("the rule {} already admits {initiator}", rule.name);
            return Err(value.fault(cause, "put all of its LUNs into one rule"));
        } else if initiators.contains(&initiator) {
            return Err(value.fault(format!("this rule names {initiator} twice"), "remove one"));
        } else if initiators.len() == room {
            return Err(value.fault("this initiator is one too many", format!("keep to {MAX_INITIATORS} in all rules")));
        }
        initiators.push(initiator);
    }
    if initiators.is_empty() {
        let remedy = r#"add initiators = ["PORT GUID"] for SRP, hosts = ["NQN"] for NVMe, or anyone = true"#;
        return Err(table.fault("this [[access]] admits nobody", remedy));
    }
    Ok(initiators)
}

/// The `initiators`, `hosts` and `anyone` of a table, each with its value in the file.
pub(super) fn list_initiators<'a>(table: &Table<'a>) -> Result<Vec<(Value<'a>, Initiator<String>)>, Fault> {
    let ports = table.list("initiators").into_iter().map(|value| Ok((value, Initiator::Port(value.guid()?))));
    let hosts = table.list("hosts").into_iter().map(|value| Ok((value, Initiator::Host(value.nqn()?))));
    let mut initiators = ports.chain(hosts).collect::<Result<Vec<_>, Fault>>()?;
    if let Some(anyone) = table.get("anyone")
        && anyone.flag()?
    {
        initiators.push((anyone, Initiator::Anyone));
    }
    Ok(initiators)
}

fn read_items(list: Value, luns: &[&str]) -> Result<Vec<RuleItem>, Fault> {
    let mut items: Vec<RuleItem> = Vec::new();
    for item in list.items() {
        let (lun, number, read_only) = if item.is_table() {
            let table = item.table("this item of luns", &["number", "lun", "read_only"])?;
            let number = table.read("number", |number| number.number(0..=u8::MAX))?;
            (table.require("lun", r#""data""#)?, number, table.read("read_only", Value::flag)?.unwrap_or(false))
        } else {
            (item, None, false)
        };
        let lun = luns[lun.reference("[[lun]]", luns)?];
        if let Some(other) = items.iter().find(|other| other.lun == lun || number.is_some() && other.number == number) {
            let number = other.number.map(|number| format!(" as number {number}")).unwrap_or_default();
            let cause = format!("this rule already shows the LUN {}{number}", other.lun);
            return Err(item.fault(cause, "use each number and each LUN once in a rule"));
        }
        items.push(RuleItem { lun: lun.into(), number, read_only });
    }
    Ok(items)
}
