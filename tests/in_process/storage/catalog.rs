//! What the catalogue and the target refuse.

use bareib_emu::CardKind;
use bareib_storage::{CatalogError, Error, Grant, Initiator, Limits, MAX_RULES, ServiceConfig, TargetStorage, Unit};
use bareib_test_support::disk::{Medium, SlowDisk};

use super::appliance::{RAM, SLOW};
use super::{Options, on_card};
use crate::fixture::{Hca, leak};

#[test]
fn units_stay_inside_their_disks_and_apart() {
    on_card(CardKind::default(), &Options::default(), async |_, pair, appliance| {
        let medium = Medium::new(1);
        medium.lock().unwrap().geometry.block_size = 4096;
        let disk = appliance.target.add_disk(SlowDisk::start(pair.b, medium)).unwrap();
        let name = |name: &str| name.try_into().unwrap();
        let first = Unit { offset: 8192, block_size: 4096, ..Unit::new(name("first"), disk, 2, [9; 16]) };
        let next = Unit { name: name("next"), offset: 16_384, identity: [10; 16], ..first.clone() };
        let add = |unit: Unit| appliance.target.edit(|catalog| catalog.add_unit(unit));
        let id = add(first.clone()).unwrap();
        for (unit, refusal) in [
            (Unit { block_size: 512, ..next.clone() }, CatalogError::BlockSize(4096)),
            (Unit { block_size: 8192, ..next.clone() }, CatalogError::BlockSize(4096)),
            (Unit { offset: 16_896, ..next.clone() }, CatalogError::Misaligned(4096)),
            (Unit { blocks: 0, ..next.clone() }, CatalogError::OutsideDisk(4 << 40)),
            (Unit { blocks: 1 << 30, ..next.clone() }, CatalogError::OutsideDisk(4 << 40)),
            (Unit { blocks: 1 << 52, ..next.clone() }, CatalogError::OutsideDisk(4 << 40)),
            (Unit { offset: 12_288, ..next.clone() }, CatalogError::Overlaps(name("first"))),
            (Unit { offset: 4096, ..next.clone() }, CatalogError::Overlaps(name("first"))),
            (Unit { name: name("first"), ..next.clone() }, CatalogError::Duplicate(name("first"))),
            (Unit { identity: [9; 16], ..next.clone() }, CatalogError::Duplicate(name("first"))),
        ] {
            assert_eq!(add(unit), Err(refusal));
        }
        add(next).unwrap();
        appliance.target.remove_unit(id).unwrap();
        assert_eq!(appliance.target.remove_unit(id), Err(CatalogError::Unknown("unit")));
        add(first).unwrap();
    });
}

#[test]
fn a_rule_maps_each_number_and_each_unit_once() {
    on_card(CardKind::default(), &Options::default(), async |_, _, appliance| {
        let rule = appliance.rule;
        let grant = appliance.target.inspect(|catalog| catalog.find(rule, SLOW).unwrap().0);
        appliance.target.edit(|catalog| {
            assert_eq!(catalog.map(rule, RAM, grant), Err(CatalogError::LunTaken(RAM)));
            assert_eq!(catalog.map(rule, 7, grant), Err(CatalogError::MappedTwice(SLOW)));
            assert_eq!(catalog.unmap(rule, 7), Err(CatalogError::Unknown("LUN")));
            assert_eq!(catalog.admit(rule, Initiator::Anyone), Err(CatalogError::NamedTwice));
            let other = catalog.add_rule().unwrap();
            catalog.map(other, 255, Grant { read_only: true, ..grant }).unwrap();
            assert_eq!(core::iter::from_fn(|| catalog.add_rule().ok()).count(), MAX_RULES - 2);
        });
        appliance.target.remove_unit(grant.unit).unwrap();
        assert_eq!(
            appliance.target.inspect(|catalog| catalog.grants(rule).map(|(lun, ..)| lun).collect::<Vec<_>>()),
            [RAM]
        );
    });
}

#[test]
fn limits_out_of_range_are_named() {
    on_card(CardKind::default(), &Options::default(), async |wait, pair, appliance| {
        let limits = Limits { chunks: 0, ..Limits::MIN };
        let refusal = leak(TargetStorage::<Hca>::new()).start(wait, &pair.a.function, limits).err().unwrap();
        assert_eq!(refusal.to_string(), "the limit on chunks is 0, but must be from 1 to 16384");
        appliance.serve_on(wait, pair.b, &ServiceConfig { shared_receives: 200, ..ServiceConfig::default() }).await;
        assert_eq!(appliance.endings.take(), [Err(Error::TooFewCommands { requested: 200, free: 160 })]);
    });
}
