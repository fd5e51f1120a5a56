//! Gives each LUN of each rule its number, and tracks what each number means to each initiator.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bareib_storage_config::{Initiator, Mapping};

use super::{Assignment, Change, ChangeKind, History, LunId, NumberMap, Update};
use crate::Configuration;
use crate::configuration::{Rule, RuleItem};

/// An initiator that a rule admits, and its numbers before the edit.
type Member<'a> = (&'a Initiator<String>, &'a NumberMap);

/// Sets the mappings of each rule, and updates the maps of `next`, which is a copy of `previous`.
pub(super) fn update_numbers(
    previous: &History,
    next: &mut History,
    lun_ids: &BTreeMap<String, LunId>,
    update: &mut Update,
) -> Result<()> {
    let configuration = &update.configuration;
    for initiator in configuration.rules.iter().flat_map(|rule| &rule.initiators) {
        next.maps.entry(initiator.clone()).or_insert_with(|| previous.get_map(initiator).clone());
    }
    next.maps.values_mut().flat_map(NumberMap::values_mut).for_each(|assignment| assignment.is_retired = true);

    let mut rules = configuration.rules.clone();
    for rule in &mut rules {
        let initiators = previous.list_members(configuration, rule);
        let members: Vec<Member> = initiators.iter().map(|member| (*member, previous.get_map(member))).collect();
        let numbers = choose_numbers(rule, &members, lun_ids)?;
        let mut mappings = Vec::new();
        for (item, number) in rule.items.iter().zip(numbers) {
            let lun = lun_ids[&item.lun];
            update.changes.extend(previous.find_number_changes(item, lun, number, &rule.name, &members));
            for (initiator, _) in &members {
                next.maps
                    .entry((*initiator).clone())
                    .or_default()
                    .insert(number, Assignment { lun, is_retired: false });
            }
            mappings.push(Mapping {
                rule: rule.name.clone(),
                number,
                lun: item.lun.clone(),
                read_only: item.read_only,
            });
        }
        mappings.sort_by_key(|mapping| mapping.number);
        rule.mappings = mappings;
    }
    update.configuration.rules = rules;
    Ok(())
}

/// Returns the number of each item of `rule`: the stated one, else the one that it has had, else an unused one.
fn choose_numbers(rule: &Rule, members: &[Member], lun_ids: &BTreeMap<String, LunId>) -> Result<Vec<u8>> {
    let mut numbers: Vec<_> = rule.items.iter().map(|item| item.number).collect();
    for (index, item) in rule.items.iter().enumerate().filter(|(_, item)| item.number.is_none()) {
        let lun = lun_ids[&item.lun];
        let assignments = members.iter().flat_map(|(_, map)| *map);
        let own =
            assignments.filter(|(number, assignment)| assignment.lun == lun && !numbers.contains(&Some(**number)));
        let candidates = own.map(|(number, assignment)| {
            let has_conflict = members.iter().any(|(_, map)| map.get(number).is_some_and(|other| other.lun != lun));
            (assignment.is_retired, has_conflict, *number)
        });
        // A number in use stays even if it conflicts, which is then refused. A retired one returns only if it does not.
        numbers[index] = candidates
            .filter(|(is_retired, has_conflict, _)| !(*is_retired && *has_conflict))
            .min_by_key(|(is_retired, has_conflict, _)| (*is_retired, *has_conflict))
            .map(|(.., number)| number);
    }

    let mut used: BTreeSet<u8> = members.iter().flat_map(|(_, map)| map.keys().copied()).collect();
    used.extend(numbers.iter().flatten());
    let mut chosen: Vec<u8> = Vec::new();
    for (item, number) in rule.items.iter().zip(numbers) {
        let first = chosen.last().map_or(0, |previous| previous.wrapping_add(1));
        let find_unused = || (first..=u8::MAX).chain(0..first).find(|number| !used.contains(number));
        let number = number.or_else(find_unused).with_context(|| {
            format!(
                "the initiators of rule {} have had all 256 numbers: state one for LUN {1}, and add --accept reuse-number:{1}",
                rule.name, item.lun
            )
        })?;
        used.insert(number);
        chosen.push(number);
    }
    Ok(chosen)
}

impl History {
    /// An initiator that no rule has named has had the numbers of `anyone`.
    pub(super) fn get_map(&self, initiator: &Initiator<String>) -> &NumberMap {
        static EMPTY: NumberMap = NumberMap::new();
        self.maps.get(initiator).or_else(|| self.maps.get(&Initiator::Anyone)).unwrap_or(&EMPTY)
    }

    /// The initiators that `rule` admits, those with numbers of their own first. For `anyone` they include each
    /// initiator that a rule has named and none names now.
    pub(super) fn list_members<'a>(
        &'a self,
        configuration: &Configuration,
        rule: &'a Rule,
    ) -> Vec<&'a Initiator<String>> {
        let mut members: Vec<_> = rule.initiators.iter().collect();
        members.sort_by_key(|member| !self.maps.contains_key(member));
        if rule.initiators.contains(&Initiator::Anyone) {
            let is_named = |initiator| configuration.rules.iter().any(|rule| rule.initiators.contains(initiator));
            members.extend(self.maps.keys().filter(|initiator| !is_named(initiator)));
        }
        members
    }

    /// Whether `configuration` shows the LUN `name` to an initiator that does not have `lun` now.
    pub(super) fn has_new_initiator(&self, lun: LunId, name: &str, configuration: &Configuration) -> bool {
        let rules = configuration.rules.iter().filter(|rule| rule.items.iter().any(|item| item.lun == name));
        let mut members = rules.flat_map(|rule| self.list_members(configuration, rule));
        members.any(|member| find_current_number(self.get_map(member), lun).is_none())
    }

    /// At most one change of each kind, which names the first initiator that it affects.
    fn find_number_changes(
        &self,
        item: &RuleItem,
        lun: LunId,
        number: u8,
        rule: &str,
        members: &[Member],
    ) -> Vec<Change> {
        let mut reuses = Vec::new();
        let mut shifts = Vec::new();
        for (initiator, map) in members {
            if let Some(old) = map.get(&number).filter(|old| old.lun != lun) {
                let old_name = &self.luns[old.lun].name;
                reuses.push((initiator, format!("number {number} of rule {rule} has meant LUN {old_name}")));
            }
            if let Some(old_number) =
                find_current_number(map, lun).filter(|old| *old != number && item.number.is_none())
            {
                shifts.push((initiator, format!("number {old_number} -> {number} of rule {rule}")));
            }
        }
        let mut changes = Vec::new();
        for (kind, affected) in [(ChangeKind::ReuseNumber, reuses), (ChangeKind::Renumber, shifts)] {
            let Some((initiator, difference)) = affected.first() else { continue };
            let mut difference = format!("{difference} for {initiator}");
            if !self.maps.contains_key(initiator) {
                difference += ", which the rule for anyone has admitted";
            }
            if affected.len() > 1 {
                difference += &format!("; {} initiators are affected", affected.len());
            }
            changes.push(Change::new(kind, &item.lun, difference));
        }
        changes
    }
}

fn find_current_number(map: &NumberMap, lun: LunId) -> Option<u8> {
    map.iter().find(|(_, assignment)| assignment.lun == lun && !assignment.is_retired).map(|(number, _)| *number)
}
