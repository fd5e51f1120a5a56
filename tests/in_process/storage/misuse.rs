//! What a target refuses of the firmware around it.

use bareib_emu::CardKind;
use bareib_storage::block::{Bytes, Disk, Geometry, Request, Submitted, Tag};
use bareib_storage::{CatalogError, Initiator, Limits, RuleId, TargetStorage};

use super::appliance::RAM;
use super::{Options, on_card};
use crate::fixture::{Hca, leak};

struct Claimed(Geometry, Option<Bytes>);

impl Disk for Claimed {
    fn geometry(&self) -> Geometry {
        self.0
    }

    fn memory(&self) -> Option<Bytes> {
        self.1
    }

    fn submit(&self, _: usize, _: Tag, request: Request) -> Submitted {
        panic!("{request:?} has come to a disk with no unit")
    }
}

#[test]
fn a_disk_whose_geometry_cannot_be_served_is_refused() {
    on_card(CardKind::default(), &Options::default(), async |_, _, appliance| {
        let add = |geometry| appliance.target.add_disk(leak(Claimed(geometry, appliance.ram.memory())));
        let (good, uneven) = (appliance.ram.geometry(), "its longest requests are not multiples of 4096 bytes");
        for (geometry, why) in [
            (Geometry { block_size: 1024, ..good }, "its blocks are not of 512 or 4096 bytes"),
            (Geometry { longest_transfer: 0, ..good }, "its longest transfer is 0"),
            (Geometry { longest_transfer: 512, ..good }, uneven),
            (Geometry { longest_zero: u32::MAX, ..good }, uneven),
            (Geometry { longest_discard: u32::MAX, ..good }, uneven),
            (Geometry { size: good.size + 512, ..good }, "its memory is shorter than its size"),
        ] {
            assert_eq!(add(geometry), Err(CatalogError::Geometry(why)));
        }
        add(Geometry { longest_zero: 0, longest_discard: 0, ..good }).unwrap();
        assert_eq!(appliance.target.inspect(|catalog| catalog.disks().count()), 3);
    });
}

#[test]
fn a_rule_that_was_never_added_admits_and_maps_nothing() {
    on_card(CardKind::default(), &Options::default(), async |wait, pair, appliance| {
        let grant = appliance.target.inspect(|catalog| catalog.find(appliance.rule, RAM).unwrap().0);
        let empty = leak(TargetStorage::<Hca>::new()).start(wait, &pair.a.function, Limits::MIN).unwrap();
        empty.edit(|catalog| {
            assert_eq!(catalog.admit(RuleId::default(), Initiator::Anyone), Err(CatalogError::Unknown("rule")));
            assert_eq!(catalog.map(appliance.rule, 0, grant), Err(CatalogError::Unknown("rule")));
        });
    });
}
