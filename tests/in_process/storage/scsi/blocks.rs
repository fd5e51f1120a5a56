//! Commands on blocks, and what the disk is asked for.

use bareib_storage::block::{DiskError, Request};

use super::*;

/// What the disk has done since the last call.
fn requests(appliance: Appliance) -> Vec<String> {
    let describe = |request| match request {
        Request::Read { offset, into } => format!("read {offset:#x} {}", into.size()),
        Request::Write { offset, from, durable: false } => format!("write {offset:#x} {}", from.size()),
        Request::Write { offset, from, durable: true } => format!("force {offset:#x} {}", from.size()),
        Request::Zero { offset, len, deallocate: false } => format!("zero {offset:#x} {len}"),
        Request::Zero { offset, len, deallocate: true } => format!("free {offset:#x} {len}"),
        Request::Discard { offset, len } => format!("discard {offset:#x} {len}"),
        Request::Flush => "flush".into(),
    };
    appliance.slow.medium().log.drain(..).map(describe).collect()
}

/// Checks that each command succeeds with these requests.
async fn cause(lun: Lun<'_>, appliance: Appliance, cases: &[(&str, &str)]) {
    for (command, expected) in cases {
        lun.ends(&[(command, GOOD)]).await;
        assert_eq!(requests(appliance).join(", "), *expected, "{command}");
    }
}

#[test]
fn each_length_of_cdb_names_its_blocks_and_forces_them_when_told() {
    with_lun(async |lun, appliance| {
        let cases = [
            ("0a 1f0203 01 00 < 06*512", "write 0x3e040600 512"),
            ("2a 00 f1020304 00 0002 00 < 0a*1024", "write 0x1e204060800 1024"),
            ("aa 00 f1020308 00000002 00 00 < 0c*1024", "write 0x1e204061000 1024"),
            ("8a 00 00000001f1020304 00000002 00 00 < 10*1024", "write 0x3e204060800 1024"),
            ("2a 08 00000001 00 0001 00 < 01*512", "force 0x200 512"),
            ("aa 08 00000001 00000001 00 00 < 01*512", "force 0x200 512"),
            ("8a 18 0000000000000001 00000001 1f 00 < 01*512", "force 0x200 512"),
            ("28 08 00000001 00 0001 00", "flush, read 0x200 512"),
            ("a8 08 00000001 00000001 00 00", "flush, read 0x200 512"),
            ("08 080000 01 00", "read 0x10000000 512"),
            ("28 00 00000001 00 0000 00", ""),
            ("aa 00 00000001 00000000 00 00", ""),
            ("35 00 00000000 00 0000 00", "flush"),
            ("91 02 0000000100000000 00000001 00 00", "flush"),
            ("2f 00 00000004 00 0002 00", "flush, read 0x800 1024"),
        ];
        cause(lun, appliance, &cases).await;
        lun.gives(&[
            ("08 1f0203 01 00", "06*512"),
            ("28 00 f1020304 00 0003 00", "0a*1024 00*512"),
            ("a8 00 f1020308 00000002 00 00", "0c*1024"),
            ("88 00 00000001f1020304 00000002 00 00", "10*1024"),
            // What follows a CDB means nothing.
            ("28 00 f1020304 00 0001 00 ff*6", "0a*512"),
        ])
        .await;
        assert_eq!(lun.fetch(cdb("08 000000 00 00"), 1 << 18).await.1.len(), 256 * 512);
    });
}

#[test]
fn a_range_past_the_end_or_a_limit_is_refused_and_reaches_no_disk() {
    with_lun(async |lun, appliance| {
        lun.ends(&[
            ("88 00 00000001ffffffff 00000002 00 00", "05/21/00"),
            ("88 00 0000000200000001 00000000 00 00", "05/21/00"),
            ("8a 00 ffffffffffffffff 00000002 00 00 < 01*1024", "05/21/00"),
            ("8f 00 0000000200000000 00000001 00 00", "05/21/00"),
            ("91 00 0000000200000000 00000001 00 00", "05/21/00"),
            ("93 01 0000000200000000 00000001 00 00", "05/21/00"),
            ("89 00 0000000200000000 000000 01 00 00 < 00*1024", "05/21/00"),
            ("28 00 00000000 00 4001 00", "05/24/00 cdb 7.7"),
            ("aa 00 00000000 00004001 00 00", "05/24/00 cdb 6.7"),
            ("8f 00 0000000000000000 00004001 00 00", "05/24/00 cdb 10.7"),
            ("93 01 0000000000000000 00080001 00 00", "05/24/00 cdb 10.7"),
            ("41 00 00000000 00 0000 00 < 01*512", "05/24/00 cdb 7.7"),
            ("89 00 0000000000000000 000000 09 00 00 < 00*9216", "05/24/00 cdb 13.7"),
            ("2f 06 00000000 00 0001 00 < 00*512", "05/24/00 cdb 1.2"),
            // The limit itself is allowed, but these buffers are too short.
            ("28 00 00000000 00 4000 00", "05/0e/03"),
            ("2a 00 00000000 00 0002 00 < 01*512", "05/0e/03"),
            ("2a 00 00000000 00 0001 00", "05/0e/03"),
        ])
        .await;
        cause(lun, appliance, &[("88 00 00000001ffffffff 00000001 00 00", "read 0x3fffffffe00 512")]).await;
    });
}

#[test]
fn large_blocks_count_from_the_start_of_their_unit() {
    with_lun(async |lun, appliance| {
        use_large_blocks(lun, appliance).await;
        lun.ends(&[
            ("28 00 000000ff 00 0002 00", "05/21/00"),
            ("89 00 0000000000000000 000000 02 00 00 < 00*16384", "05/24/00 cdb 13.7"),
        ])
        .await;
        let cases = [
            ("2a 00 000000ff 00 0001 00 < 01*4096", "write 0x1ff000 4096"),
            ("41 00 00000002 00 0002 00 < 00*4095 01", "write 0x102000 8192"),
            ("89 00 00000000000000ff 000000 01 00 00 < 01*4096 02*4096", "read 0x1ff000 4096, write 0x1ff000 4096"),
            ("42 00 00000000 00 0018 00 < 0016 0010 00*4 0000000000000001 00000002 00*4", "discard 0x101000 8192"),
        ];
        cause(lun, appliance, &cases).await;
    });
}

#[test]
fn comparisons_name_the_first_byte_that_differs() {
    with_lun(async |lun, _| {
        lun.ends(&[
            ("2a 00 00000008 00 0002 00 < 5a*1024", GOOD),
            ("2f 02 00000008 00 0002 00 < 5a*1024", GOOD),
            ("af 02 00000008 00000002 00 00 < 5a*700 00 5a*323", "0e/1d/00 at 700"),
            ("8f 02 0000000000000008 00000003 00 00 < 5a*1536", "0e/1d/00 at 1024"),
            ("89 00 0000000000000008 000000 02 00 00 < 5a*1023 00 11*1024", "0e/1d/00 at 1023"),
            ("89 00 0000000000000008 000000 00 00 00", GOOD),
            ("89 08 0000000000000009 000000 01 00 00 < 5a*512 22*512", GOOD),
        ])
        .await;
        lun.gives(&[("28 00 00000008 00 0002 00", "5a*512 22*512")]).await;
    });
}

#[test]
fn write_same_unmaps_only_zeros() {
    with_lun(async |lun, appliance| {
        let cases = [
            ("41 00 00000001 00 0003 00 < 0102*256", "write 0x200 1536"),
            ("41 08 00000002 00 0001 00 < 03*512", "write 0x400 512"),
            ("41 00 00000010 00 0002 00 < 00*512", "zero 0x2000 1024"),
            ("93 08 0000000000000010 00000801 00 00 < 00*512", "free 0x2000 1048576, free 0x102000 512"),
            ("93 01 0000000000000010 00000001 00 00", "zero 0x2000 512"),
            ("93 09 0000000000000010 00000001 00 00", "free 0x2000 512"),
        ];
        cause(lun, appliance, &cases).await;
        lun.gives(&[("28 00 00000000 00 0005 00", "00*512 0102*256 03*512 0102*256 00*512")]).await;
    });
}

#[test]
fn unmap_checks_its_whole_list_before_it_discards() {
    const FIRST: &str = "0000000000000001 00000002 00*4";
    const LAST: &str = "00000001ffffffff 00000001 00*4";
    let unmap = |ranges_length: u16, ranges: &str| {
        format!("42 00 00000000 00 {:04x} 00 < 0000 {ranges_length:04x} 00*4 {ranges}", hex(ranges).len() + 8)
    };
    with_lun(async |lun, appliance| {
        lun.ends(&[
            ("42 00 00000000 00 0007 00 < 00*7", "05/1a/00"),
            ("42 00 00000000 00 0018 00 < 00*8", "05/0e/03"),
            (&unmap(32, FIRST), "05/1a/00"),
            (&unmap(32, &format!("{FIRST} 00000001ffffffff 00000002 00*4")), "05/21/00"),
            (&unmap(32, &format!("{FIRST} 0000000000000000 001fffff 00*4")), "05/26/00 list 2.7"),
            (&unmap(4096, "00*4096"), "05/26/00 list 2.7"),
        ])
        .await;
        let cases = [
            ("42 00 00000000 00 0000 00", ""),
            (&unmap(0, ""), ""),
            (&unmap(48, &format!("{FIRST} 00*16 {LAST}")), "discard 0x200 1024, discard 0x3fffffffe00 512"),
            (&unmap(31, &format!("{FIRST} {LAST}")), "discard 0x200 1024"),
            (&unmap(4080, &format!("00*4064 {FIRST}")), "discard 0x200 1024"),
        ];
        cause(lun, appliance, &cases).await;

        let list = hex(&format!("0016 0010 00*4 {FIRST}"));
        let unit = lun.host.build_command(SLOW, cdb("42 00 00000000 00 0018 00"), true, &Buffer::Immediate(&list));
        assert_eq!(verdict(&lun.host.execute(lun.wait, &unit).await), GOOD);
        assert_eq!(requests(appliance), ["discard 0x200 1024"]);

        // The unit goes while the first range is at the disk.
        appliance.slow.set_paused(true);
        let remove = async {
            appliance.until(lun.wait, || appliance.slow.outstanding_count() == 1).await;
            appliance.target.edit(|catalog| catalog.unmap(appliance.rule, SLOW)).unwrap();
            appliance.slow.set_paused(false);
        };
        embassy_futures::join::join(lun.ends(&[(&unmap(32, &format!("{FIRST} {LAST}")), "05/25/00")]), remove).await;
        assert_eq!(requests(appliance), ["discard 0x200 1024"]);
    });
}

#[test]
fn each_error_of_a_disk_has_its_sense() {
    with_lun(async |lun, appliance| {
        for (error, command, expected) in [
            (DiskError::Unreadable, "28 00 00000007 00 0001 00", "03/11/00 at 7"),
            (DiskError::Unreadable, "08 000009 01 00", "03/11/00 at 9"),
            (DiskError::Unreadable, "88 00 0000000100000000 00000001 00 00", "03/11/00"),
            (DiskError::Unwritable, "2a 00 ffffffff 00 0001 00 < 01*512", "03/0c/00 at 4294967295"),
            (DiskError::Unwritable, "35 00 00000007 00 0001 00", "03/0c/00"),
            (DiskError::ReadOnly, "93 01 0000000000000000 00000001 00 00", "07/27/00"),
            (DiskError::NoSpace, "0a 000000 01 00 < 01*512", "07/27/07"),
            (DiskError::TimedOut, "2f 00 00000000 00 0001 00", "0b/3e/02"),
            (DiskError::Failed(6), "42 00 00000000 00 0018 00 < 0016 0010 00*12 00000001 00*4", "04/44/00"),
        ] {
            appliance.slow.medium().failures.push(error);
            lun.ends(&[(command, expected)]).await;
        }
    });
}
