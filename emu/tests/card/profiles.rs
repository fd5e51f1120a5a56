//! Each card's answers, against what the logs of real ones show.

use bareib_emu::CardKind::{self, *};
use bareib_mlx4_layout::*;

use crate::bench::{Bench, MLX4};
use crate::infinihost;

fn answers(kind: CardKind) -> (Bench, FirmwareInfo, DeviceCapabilities) {
    let mut bench = if MLX4.contains(&kind) { Bench::running(kind) } else { infinihost::running(kind) };
    let (firmware, device) = (bench.query(Opcode::QUERY_FW, 0), bench.query(Opcode::QUERY_DEV_CAP, 0));
    (bench, firmware, device)
}

fn powers<const N: usize>(logs: [u8; N]) -> [u32; N] {
    logs.map(|log| 1 << log)
}

#[test]
fn configuration_space_is_laid_out_as_on_the_real_cards() {
    let [power, vpd, msi, pci_x, express, msix] = [0x01, 0x03, 0x05, 0x07, 0x10, 0x11];
    for &kind in CardKind::ALL {
        let (capabilities, vectors, table) = match kind {
            Tavor => (vec![(0x40, msix), (0x50, vpd), (0x60, msi), (0x70, pci_x)], 32, [0x8_2000, 0x8_2200]),
            ArbelCompat | Arbel | Sinai => {
                (vec![(0x40, power), (0x48, vpd), (0x90, msi), (0x84, msix), (0x60, express)], 32, [0x8_2000, 0x8_2200])
            }
            _ => {
                let vectors = if matches!(kind, ConnectX | ConnectX2) { 256 } else { 128 };
                (vec![(0x40, power), (0x48, vpd), (0x9c, msix), (0x60, express)], vectors, [0x7_c000, 0x7_d000])
            }
        };
        let Bench { mut fabric, card, .. } = Bench::of(kind);
        let (mut found, mut pointer) = (Vec::new(), 0x34);
        while let at @ 1.. = fabric.read_config(card, pointer, 1) as u16 {
            found.push((at, fabric.read_config(card, at, 1)));
            pointer = at + 1;
        }
        assert_eq!(found, capabilities);
        let at = found.iter().find(|(_, id)| *id == msix).unwrap().0;
        assert_eq!(fabric.read_config(card, at + 2, 2) % 0x800 + 1, vectors);
        assert_eq!([4, 8].map(|word| fabric.read_config(card, at + word, 4)), table);

        // 1 MiB, 8 MiB and 128 MiB; each is 64-bit, and the last two are prefetchable.
        let bars = [0x10, 0x18, 0x20].map(|register| {
            fabric.write_config(card, register, 4, u32::MAX);
            fabric.read_config(card, register, 4)
        });
        assert_eq!(bars, [0xfff0_0004, 0xff80_000c, if kind == ArbelCompat { 0xf800_000c } else { 0 }]);
    }
}

#[test]
fn the_firmware_keeps_what_a_real_one_does() {
    for &kind in CardKind::ALL {
        // QPs, CQs, EQs, MPTs and MTTs; then PDs and UAR pages.
        let expected = match kind {
            Tavor | ArbelCompat => ([1024, 128, 1, 16, 16], [0, 1]),
            Arbel | Sinai => ([1024, 128, 1, 16, 16], [4, 1]),
            ConnectX | ConnectX2 => ([64, 128, 4, 16, 16], [4, 1]),
            ConnectX3 => ([64, 128, 4, 256, 64], [4, 7]),
            ConnectX3Pro => ([64, 128, 8, 256, 64], [4, 2]),
            other => panic!("this test has no figures for {other}"),
        };
        let (mut bench, _, d) = answers(kind);
        let logs = [
            d.log_reserved_qps(),
            d.log_reserved_cqs(),
            d.log_reserved_eqs(),
            d.log_reserved_mpts(),
            d.log_reserved_mtts(),
        ];
        assert_eq!((powers(logs), [d.reserved_pds(), d.reserved_uars()]), expected);
        assert!(matches!(kind, Tavor | ArbelCompat) || d.log_reserved_srqs() == 6);

        let newer = matches!(kind, ConnectX3 | ConnectX3Pro);
        assert_eq!([d.system_eqs() != 0, d.wide_cqes(), d.wide_eqes(), d.port_management_events()], [newer; 4]);
        if newer {
            let function: FunctionInfo = bench.query(Opcode::QUERY_FUNC, 0);
            assert_eq!((function.reserved_eqs(), function.max_eqs()), (28, 156));
        }
    }
}

#[test]
fn the_limits_are_those_of_the_real_cards() {
    for &kind in CardKind::ALL {
        // Commands, work requests, CQ entries and EQs; scatter entries; contexts; the firmware's area in KiB.
        let expected = match kind {
            Tavor | ArbelCompat => ([64, 1 << 16, 1 << 17, 64], 59, [256, 64, 64, 32], 0),
            Arbel | Sinai => ([16, 1 << 14, 1 << 17, 64], 27, [256, 64, 64, 32], 5136),
            _ => ([16, 1 << 14, 1 << 22, 512], 32, [256, 128, 128, 128], 6168),
        };
        let (_, firmware, d) = answers(kind);
        let counts = powers([firmware.log_commands(), d.log_qp_entries(), d.log_cq_entries(), d.log_eqs()]);
        let contexts = [d.qpc_size(), d.cqc_size(), d.eqc_size(), d.srqc_size()];
        assert_eq!((counts, d.receive_segments(), contexts, firmware.pages() * 4), expected);
    }
}

#[test]
fn an_infinihost_has_the_real_flags_ports_and_registers() {
    for &kind in CardKind::MTHCA {
        let (_, firmware, d) = answers(kind);
        assert_eq!((d.flags(), d.memory_extensions()), (0x0037_0347, 0));
        assert_eq!((d.mtu().bytes(), powers([d.log_pkeys(), d.log_gids()])), (Some(2048), [64, 32]));
        if matches!(kind, Arbel | Sinai) {
            let f = firmware;
            let places =
                [f.error_buffer_offset(), f.clear_interrupt_offset(), f.eq_arm_offset(), f.eq_consumer_offset()];
            assert_eq!(places.map(|place| place % (1 << 20)), [0x8_2a50, 0xf_00d8, 0x6_1748, 0x7_2000]);
        }
    }
}

#[test]
fn a_connectx_has_the_real_version_extensions_and_sizes() {
    let cards = [
        (ConnectX, (2, 6, 818), 0x500, 0xcc0, 256),
        (ConnectX2, (2, 9, 1000), 0x500, 0xcc0, 8),
        (ConnectX3, (2, 30, 8000), 0x8000, 0x10_4cc0, 8),
        (ConnectX3Pro, (2, 42, 5000), 0x8000, 0x3d5b_8ec2, 8),
    ];
    for (kind, version, key, extensions, blueflames) in cards {
        let (mut bench, f, d) = answers(kind);
        assert_eq!(((f.major(), f.minor(), f.patch()), f.interface_revision()), (version, 3));
        assert_eq!((d.reserved_lkey().0, d.memory_extensions(), d.ack_delay()), (key, extensions, 15));
        assert_eq!(
            (f.error_buffer_offset(), f.error_buffer_words(), f.clear_interrupt_offset()),
            (0x1_f020, 16, 0xf_0058)
        );
        assert_eq!((d.send_wqe_size(), d.receive_wqe_size()), (1008, 512));
        let entries = [d.mtt_size(), d.mpt_size(), d.cmpt_size(), d.rdmarc_size(), d.altc_size(), d.auxc_size()];
        assert_eq!(entries, [8, 64, 64, 32, 64, 1]);
        let doorbells = [d.log_uar_megabytes(), d.log_blueflame_size(), d.log_blueflame_registers()];
        assert_eq!(powers(doorbells), [4, 512, blueflames]);
        let port: PortCapabilities = bench.query(Opcode::QUERY_PORT, 1);
        assert_eq!((port.mtu().bytes(), powers([port.log_pkeys(), port.log_gids()])), (Some(4096), [128; 2]));
    }
}
