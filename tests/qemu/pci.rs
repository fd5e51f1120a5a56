//! PCI with QEMU's own devices, on boards whose firmware sets up everything or nothing.

use bareib::{Board, Machine};
use bareib_tests::Plan;

use crate::kernel::PLATFORMS;

/// An NVMe controller behind a root port on `bus` and a switch, and 4 GiB of memory behind a bridge on `main`.
fn with_devices(machine: Machine, main: &str, bus: &str) -> Machine {
    let devices = [
        &format!("pcie-root-port,id=root,chassis=1,bus={bus}"),
        "x3130-upstream,id=up,bus=root",
        "xio3130-downstream,id=down,chassis=2,bus=up",
        "nvme,serial=behind-three-bridges,bus=down",
        &format!("pci-bridge,id=bridge,chassis_nr=3,bus={main}"),
        "ivshmem-plain,memdev=shared,bus=bridge,addr=1",
    ];
    machine
        .qemu_args(["-object", "memory-backend-ram,id=shared,size=4G,reserve=off"])
        .qemu_args(devices.into_iter().flat_map(|device| ["-device", device]))
}

pub fn add(plan: &mut Plan) {
    for (name, qemu, board) in PLATFORMS {
        plan.suite(format!("pci::{name}"), "pci", move |lab, machine| {
            lab.boot(with_devices(machine.board(board), "pcie.0", "pcie.0"))
        })
        .qemu(qemu);
    }
    plan.suite("pci::by_ports", "pci", |lab, machine| {
        lab.boot(with_devices(machine.append("pci=ports"), "pcie.0", "pcie.0"))
    });
    plan.suite("pci::without_ecam", "pci", |lab, machine| {
        lab.boot(with_devices(machine.board(Board::I440fx).append("no_ecam"), "pci.0", "pci.0"))
    });
    plan.suite("pci::second_host_bridge", "pci", |lab, machine| {
        let machine = machine.qemu_args(["-device", "pxb-pcie,id=second,bus_nr=128"]);
        lab.boot(with_devices(machine, "pcie.0", "second"))
    });
}
