//! MODE SELECT (6) and (10), which accept only the current values.

use super::{GOOD, with_lun};

const CACHING: &str = "08 12 04 00*17";
const CONTROL: &str = "0a 0a 00 10 00 40 0000 ffff 0000";

#[test]
fn mode_select_accepts_the_current_values() {
    with_lun(async |lun, _| {
        lun.ends(&[
            ("15 10 0000 00 00", GOOD),
            ("55 10 0000000000 0000 00", GOOD),
            (&format!("15 10 0000 18 00 < 00*4 {CACHING}"), GOOD),
            (&format!("55 10 0000000000 0028 00 < 00*8 {CONTROL} {CACHING}"), GOOD),
            ("15 10 0000 0c 00 < 000000 08 00000000 00000200", GOOD),
        ])
        .await;
        // An initiator returns what MODE SENSE gave it, with a mode data length of 0.
        for (sense, select, length_width) in [
            ("1a 00 3f 00 ff 00", "15 10 0000 2c 00", 1),
            ("5a 00 3f 00 000000 0100 00", "55 10 0000000000 0030 00", 2),
            ("5a 10 3f 00 000000 0100 00", "55 10 0000000000 0038 00", 2),
        ] {
            let mut list = lun.data(sense).await;
            list[..length_width].fill(0);
            assert_eq!(lun.store(select, &list).await, GOOD, "{sense}");
        }
    });
}

#[test]
fn mode_select_refuses_a_changed_value_with_a_field_pointer() {
    with_lun(async |lun, _| {
        lun.ends(&[
            // WCE, and then D_SENSE in a second page.
            ("15 10 0000 18 00 < 00*4 08 12 00*18", "05/26/00 list 6.7"),
            (&format!("55 10 0000000000 0028 00 < 00*8 {CACHING} 0a0a 04100040 0000ffff0000"), "05/26/00 list 30.7"),
            // The block size, the block count, the descriptor length, the page code and the page length.
            ("15 10 0000 0c 00 < 000000 08 00000000 00001000", "05/26/00 list 9.7"),
            ("15 10 0000 0c 00 < 000000 08 00000001 00000200", "05/26/00 list 4.7"),
            ("15 10 0000 08 00 < 000000 04 00*4", "05/26/00 list 3.7"),
            ("15 10 0000 10 00 < 00*4 1c 0a 00*10", "05/26/00 list 4.7"),
            ("15 10 0000 10 00 < 00*4 08 0a 04 00*9", "05/26/00 list 5.7"),
        ])
        .await;
        lun.gives(&[("1a 08 3f 00 ff 00", &format!("23 00 10 00 {CACHING} {CONTROL}"))]).await;
    });
}

#[test]
fn mode_select_refuses_a_truncated_list() {
    with_lun(async |lun, _| {
        lun.ends(&[
            ("15 10 0000 03 00 < 00*3", "05/1a/00"),
            ("55 10 0000000000 0007 00 < 00*7", "05/1a/00"),
            ("15 10 0000 0b 00 < 000000 08 00000000 000002", "05/1a/00"),
            ("15 10 0000 05 00 < 00*4 08", "05/1a/00"),
            ("15 10 0000 17 00 < 00*4 08 12 04 00*16", "05/1a/00"),
        ])
        .await;
    });
}

#[test]
fn mode_select_refuses_to_save_pages_and_requires_the_page_format() {
    with_lun(async |lun, _| {
        lun.ends(&[
            (&format!("15 11 0000 18 00 < 00*4 {CACHING}"), "05/24/00 cdb 1.0"),
            (&format!("55 11 0000000000 001c 00 < 00*8 {CACHING}"), "05/24/00 cdb 1.0"),
            (&format!("15 00 0000 18 00 < 00*4 {CACHING}"), "05/24/00 cdb 1.4"),
        ])
        .await;
    });
}
