//! WRITE AND VERIFY, and SEND DIAGNOSTIC.

use bareib_storage::block::{DiskError, Request};

use super::{GOOD, READY, SLOW, cdb, replace, with_lun};
use crate::fixture::pattern;

const SELF_TEST: &str = "1d 04 00 0000 00";

#[test]
fn write_and_verify_stores_its_data_with_fua_and_reads_it_back() {
    // It takes several segments.
    const LEN: usize = 200 * 512;
    with_lun(async |lun, appliance| {
        for (command, lba) in [
            ("2e 00 00001000 00 00c8 00", 0x1000),
            ("2e 02 00002000 00 00c8 00", 0x2000),
            ("ae 02 00003000 000000c8 00 00", 0x3000),
            ("8e 02 0000000100004000 000000c8 00 00", 0x1_0000_4000),
        ] {
            assert_eq!(lun.store(command, &pattern(LEN)).await, GOOD, "{command}");
            let (mut written_len, mut read_len) = (0, 0);
            let log = std::mem::take(&mut appliance.slow.medium().log);
            for request in log {
                match request {
                    Request::Write { from, durable: true, .. } => written_len += from.size(),
                    Request::Read { into, .. } => read_len += into.size(),
                    _ => panic!("expected a read or a FUA write, found {request:?}"),
                }
                assert!(read_len <= written_len);
            }
            assert_eq!((written_len, read_len), (LEN, LEN));
            appliance.slow.medium().cut_power();
            assert!(appliance.contents(SLOW, lba * 512, LEN) == pattern(LEN), "{command}");
        }
    });
}

#[test]
fn write_and_verify_reports_disk_errors_and_invalid_commands() {
    with_lun(async |lun, appliance| {
        for command in ["2e 02 00000007 00 0001 00", "ae 02 00000007 00000001", "8e 02 0000000000000007 00000001"] {
            appliance.slow.medium().failures.push(DiskError::Unwritable);
            assert_eq!(lun.store(command, &[1; 512]).await, "03/0c/00 at 7", "{command}");
        }
        lun.ends(&[
            ("2e 04 00000007 00 0001 00 < 01*512", "05/24/00 cdb 1.2"),
            ("8e 02 0000000200000000 00000001 < 01*512", "05/21/00"),
            ("2e 02 00000007 00 0000 00", GOOD),
        ])
        .await;
        replace(lun, appliance, true, |unit| unit).await;
        lun.ends(&[("2e 02 00000007 00 0001 00 < 01*512", "07/27/00")]).await;
        assert_eq!(appliance.contents(SLOW, 7 * 512, 512), [0; 512]);
    });
}

#[test]
fn send_diagnostic_runs_only_the_default_self_test() {
    with_lun(async |lun, appliance| {
        lun.ends(&[
            ("1d 00 00 0000 00", GOOD),
            ("1d 20 00 0000 00", "05/24/00 cdb 1.7"),
            ("1d 10 00 0100 00 < 00*256", "05/24/00 cdb 3.0"),
        ])
        .await;
        assert_eq!(appliance.slow.medium().log.len(), 0);
        lun.ends(&[(SELF_TEST, GOOD)]).await;
        assert!(matches!(appliance.slow.medium().log[..], [Request::Read { offset: 0, .. }]));
    });
}

#[test]
fn send_diagnostic_reports_a_failed_self_test_as_a_hardware_error() {
    with_lun(async |lun, appliance| {
        appliance.slow.medium().failures.push(DiskError::Unreadable);
        // HARDWARE ERROR, LOGICAL UNIT FAILED SELF-TEST.
        assert_eq!(lun.fetch(cdb(SELF_TEST), 512).await.0, "04/3e/03");
        lun.ends(&[(READY, GOOD), (SELF_TEST, GOOD)]).await;
    });
}
