//! What a unit says of itself, byte for byte.

use super::*;
use crate::storage::appliance::RAM;

fn in_hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn inquiry_gives_names_and_limits() {
    with_lun(async |lun, appliance| {
        let (names, serial) = (in_hex("BAREIB  Storage target  0.1 "), in_hex(&"02".repeat(16)));
        let port = appliance.node.device.guid().0 % 32_749 * 2 + 1;
        let designators = format!(
            "00 83 0048 01030008 3dadadadadadf134 02010028 {} {serial} 01140004 0000{port:04x} 01150004 00000001",
            in_hex("BAREIB  ")
        );
        lun.gives(&[
            ("12 00 00 ffff 00", &format!("00 00 06 12 5b 10 10 02 {names} 00*22 00a0 0940 0460 04c0 00*30")),
            ("12 00 00 0005 00", "00 00 06 12 5b"),
            ("12 00 00 0000 00", ""),
            ("12 01 00 0100 00", "00 00 0006 00 80 83 b0 b1 b2"),
            ("12 01 80 0100 00", &format!("00 80 0020 {serial}")),
            ("12 01 83 0100 00", &designators),
            ("12 01 b0 0100 00", "00 b0 003c 01 08 0000 00004000 00*8 00100000 000000ff 00*8 0000000000080000 00*20"),
            ("12 01 b1 0100 00", "00 b1 003c 0001 00*58"),
            ("12 01 b2 0100 00", "00 b2 0004 00 e0 02 00"),
            ("a3 0a 00*4 00000100 00 00", &format!("00000010 00 01 0001 000000 02 0000{port:04x} {:08x}", port + 1)),
            ("a3 2a 00*4 0000000c 00 00", "00000014 10 00 0000 00 01 0001"),
        ])
        .await;
        lun.ends(&[("12 00 80 0100 00", "05/24/00 cdb 2.7"), ("12 01 81 0100 00", "05/24/00 cdb 2.7")]).await;

        let mut names = vec![];
        for place in 0..16 {
            let identity = std::array::from_fn(|index| if index == place { 0x80 } else { 0 });
            replace(lun, appliance, false, |unit| Unit { identity, ..unit }).await;
            let name = lun.data("12 01 83 0010 00").await;
            assert!(!names.contains(&name), "byte {place} of an identity does not count");
            names.push(name);
        }
    });
}

#[test]
fn capacities_and_limits_follow_the_unit() {
    with_lun(async |lun, appliance| {
        lun.at(RAM).gives(&[("25", "000027ff 00000200")]).await;
        lun.gives(&[
            ("25", "ffffffff 00000200"),
            ("9e 10 00*8 00000040 00 00", "00000001ffffffff 00000200 0000 80 00*17"),
            ("9e 10 00*8 00000008 00 00", "00000001ffffffff"),
        ])
        .await;
        use_large_blocks(lun, appliance).await;
        lun.gives(&[
            ("25", "000000ff 00001000"),
            ("1a 00 08 00 0c 00", "1f 00 10 08 00000100 00001000"),
            ("12 01 b0 002c 00", "00 b0 003c 01 01 0000 00000800 00*8 00040000 000000ff 00*8 0000000000010000"),
        ])
        .await;
    });
}

#[test]
fn a_disk_that_cannot_discard_has_no_unmap() {
    let options = Options::default();
    options.medium.lock().unwrap().geometry.longest_discard = 0;
    with_lun_of(&options, async |lun, _| {
        lun.gives(&[
            ("9e 10 00*8 0000000f 00 00", "00000001ffffffff 00000200 0000 00"),
            ("12 01 b0 001c 00", "00 b0 003c 01 08 0000 00004000 00*16"),
            ("12 01 b2 0100 00", "00 b2 0004 00*4"),
            ("a3 0c 01 42 0000 00000100 00 00", "00 01 0000"),
        ])
        .await;
        lun.ends(&[("42", "05/20/00 cdb 0.7")]).await;
    });
}

#[test]
fn mode_sense_gives_the_cache_and_the_control_page() {
    const CONTROL: &str = "0a 0a 00 10 00 40 0000 ffff 0000";
    with_lun(async |lun, _| {
        lun.at(RAM).gives(&[("1a 00 08 00 ff 00", "1f 00 10 08 00002800 00000200 08 12 00*18")]).await;
        lun.gives(&[
            ("1a 00 3f ff ff 00", &format!("2b 00 10 08 ffffffff 00000200 08 12 04 00*17 {CONTROL}")),
            ("1a 08 8a 00 ff 00", &format!("0f 00 10 00 {CONTROL}")),
            ("1a 08 7f 00 ff 00", "23 00 10 00 08 12 00*18 0a 0a 00*10"),
            ("1a 00 3f 00 04 00", "2b 00 10 08"),
            ("5a 00 0a 00 000000 0100 00", &format!("001a 00 10 00 00 0008 ffffffff 00000200 {CONTROL}")),
            ("5a 10 0a 00 000000 0018 00", "0022 00 10 01 00 0010 0000000200000000 00000000 00000200"),
        ])
        .await;
        lun.ends(&[
            ("1a 00 1c 00 ff 00", "05/24/00 cdb 2.5"),
            ("1a 00 0a 01 ff 00", "05/24/00 cdb 3.7"),
            ("1a 00 c8 00 ff 00", "05/39/00"),
        ])
        .await;
    });
}

#[test]
fn an_absent_unit_says_so_and_lun_0_still_lists_the_rest() {
    const LIST: &str = "a0 00 00 000000 00001000 00 00";
    with_lun(async |lun, appliance| {
        lun.gives(&[
            (LIST, "00000010 00*4 00*8 0001 00*6"),
            ("a0 00 02 000000 00000004 00 00", "00000010"),
            ("a0 00 01 000000 00001000 00 00", "00*8"),
        ])
        .await;
        lun.ends(&[("a0 00 03 000000 00001000 00 00", "05/24/00 cdb 2.7")]).await;
        appliance.target.edit(|catalog| catalog.unmap(appliance.rule, RAM)).unwrap();
        for absent in [lun.at(RAM), lun.at(255)] {
            absent
                .gives(&[
                    ("12 00 00 0003 00", "7f 00 06"),
                    ("12 01 00 0100 00", "7f 00 0001 00"),
                    ("03 00 0000 ff 00", "70 00 05 00*4 0a 00*4 25 00 00*4"),
                ])
                .await;
            absent.ends(&[(READY, "05/25/00"), ("ff", "05/25/00"), ("12 01 83 0100 00", "05/24/00 cdb 2.7")]).await;
        }
        lun.at(255).ends(&[(LIST, "05/25/00")]).await;
        lun.at(RAM).gives(&[(LIST, "00000008 00*4 0001 00*6")]).await;
        // That list has told it of the change.
        lun.ends(&[(READY, GOOD)]).await;

        for other_form in ["4001", "0101", "0001 0001", "0001 0000 0000 0001"] {
            let mut unit =
                lun.host.build_command(SLOW, cdb("28 00 00000000 00 0001 00"), false, &Buffer::Direct(0, 512));
            unit[20..28].copy_from_slice(&cdb(other_form)[..8]);
            assert_eq!(verdict(&lun.host.execute(lun.wait, &unit).await), "05/25/00", "{other_form}");
        }
    });
}

#[test]
fn one_command_is_described_as_it_is_asked_for() {
    with_lun(async |lun, _| {
        lun.gives(&[
            ("a3 0c 01 28 ffff 00000100 00 00", "00 03 000a 28 1e ffffffff 1f ffff 00"),
            ("a3 0c 83 00 0000 00000100 00 00", "00 83 0006 00*6 000a 00*10"),
            ("a3 0c 02 9e 0010 00000100 00 00", "00 03 0010 9e 10 00*8 ffffffff 00 00"),
            ("a3 0c 02 9e 0012 00000100 00 00", "00 01 0000"),
            ("a3 0c 03 28 0001 00000100 00 00", "00 01 0000"),
            ("a3 0c 01 5e 0000 00000100 00 00", "00 01 0000"),
            ("a3 0c 80 00 0000 00000018 00 00", "000002f8 00 00 0000 00 02 0006 000a 00*10"),
        ])
        .await;
        lun.ends(&[
            ("a3 0c 01 9e 0010 00000100 00 00", "05/24/00 cdb 2.2"),
            ("a3 0c 02 28 0000 00000100 00 00", "05/24/00 cdb 2.2"),
            ("a3 0c 04 28 0000 00000100 00 00", "05/24/00 cdb 2.2"),
            ("9e 12", "05/24/00 cdb 1.4"),
            ("a3 05", "05/24/00 cdb 1.4"),
        ])
        .await;
    });
}

#[test]
fn every_opcode_and_bit_that_is_not_reported_is_refused() {
    const OPCODES: &str = "00 03 08 0a 12 15 16 17 1a 1b 1d 25 28 2a 2e 2f 35 41 42 55 56 57 5a 88 89 8a 8e 8f 91 93 9e a0 a3 a3 a8 aa ae af";
    with_lun(async |lun, _| {
        let list = lun.data("a3 0c 00 00 0000 00001000 00 00").await;
        let listed = list[4..].as_chunks::<8>().0;
        assert_eq!(listed.iter().map(|entry| entry[0]).collect::<Vec<_>>(), hex(OPCODES));
        for opcode in (0..=u8::MAX).filter(|opcode| !hex(OPCODES).contains(opcode)) {
            lun.ends(&[(&format!("{opcode:02x}"), "05/20/00 cdb 0.7")]).await;
        }
        for &[opcode, _, _, action, _, has_action, _, len] in listed {
            let usage = lun.data(&format!("a3 0c 03 {opcode:02x} 00{action:02x} 00000100 00 00")).await.split_off(4);
            assert_eq!((usage.len(), usage.last()), (len.into(), Some(&0)), "{opcode:02x}");
            for (byte, bit) in (1..usage.len()).flat_map(|byte| (0..8).map(move |bit| (byte, bit))) {
                if usage[byte] & 1 << bit == 0 && !(has_action == 1 && byte == 1 && bit < 5) {
                    let mut command = cdb(&format!("{opcode:02x} {action:02x}"));
                    command[byte] |= 1 << bit;
                    let first_of_field = if byte == 1 && bit >= 5 { 7 } else { bit };
                    let expected = format!("05/24/00 cdb {byte}.{first_of_field}");
                    assert_eq!(lun.fetch(command, 512).await.0, expected, "{command:02x?}");
                }
            }
        }
    });
}
