//! A controller that reports no volatile write cache acknowledges only durable writes.

use bareib_emu::CardKind;
use bareib_nvme_layout::{ControllerData, IoOpcode, Subject};
use bareib_storage::{Grant, Unit};
use bareib_test_support::disk::{Medium, SlowDisk};
use bareib_test_support::nvmeof::{build_identify, build_io};

use super::{Options, SLOW, options, with_session_on};

#[test]
fn f29_by_default_every_acknowledged_write_survives_a_power_cut_with_no_flush() {
    const LATE_LUN: u8 = 2;
    const SIZE: usize = 200 * 512;
    let options = Options { write_back: false, ..options(true) };
    with_session_on(CardKind::default(), &options, async |wait, _, appliance, session| {
        let page = session.admin.execute_data_in(wait, build_identify(Subject::CONTROLLER, 0), 4096).await.unwrap();
        assert!(!ControllerData::read(&page).unwrap().volatile_cache());
        // The host will not flush this disk either, since it has been told of no cache.
        let late_disk = SlowDisk::start(appliance.node, Medium::new(2));
        let unit = Unit::new(
            "late".try_into().unwrap(),
            appliance.target.add_write_back_disk(late_disk).unwrap(),
            999,
            [9; 16],
        );
        let unit = appliance.target.edit(|catalog| catalog.add_unit(unit)).unwrap();
        appliance.target.edit(|catalog| catalog.map(appliance.rule, LATE_LUN, Grant::new(unit))).unwrap();

        for (lun, disk) in [(SLOW, appliance.slow), (LATE_LUN, late_disk)] {
            session.io.execute_data_out(wait, build_io(IoOpcode::WRITE, lun, 0, SIZE), &[7; SIZE]).await.unwrap();
            disk.medium().cut_power();
            assert_eq!(disk.medium().contents(0, SIZE), [7; SIZE]);
            session.io.execute(wait, build_io(IoOpcode::WRITE_ZEROES, lun, 0, SIZE)).await.unwrap();
            disk.medium().cut_power();
            assert_eq!(disk.medium().contents(0, SIZE), [0; SIZE]);
        }
    });
}
