//! The NVMe disk driver against QEMU's own controller.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use bareib::Machine;
use bareib_tests::{Plan, Rig};

const MIB: usize = 1 << 20;
/// What the files hold at first.
const OLD: u8 = 0xee;
const CASES: [&str; 8] = [
    "data::namespaces_are_described_or_refused",
    "data::a_batch_costs_one_doorbell_by_every_delivery",
    "faults::disk_errors_fail_their_request_alone",
    "faults::a_slow_write_times_out_after_one_retry",
    "faults::a_reset_retries_every_request_once",
    "faults::a_false_completion_causes_a_reset",
    "faults::a_crash_counts_as_a_loss_where_writes_were_unflushed",
    "faults::a_controller_that_will_not_stop_is_kept_from_memory",
];

/// Controller 0 has the files `1` and `2` and three odd namespaces; 1 takes short transfers and writes slowly; 2 has a
/// bad sector for reads and one for writes, and cannot flush.
fn with_disks(machine: Machine, folder: &Path) -> Machine {
    let file = |name| {
        let path = folder.join(name).display().to_string().replace(',', ",,");
        format!("format=raw,discard=unmap,file.filename={path}")
    };
    let empty = |size| format!("driver=null-co,read-zeroes=on,size={size}");
    let blocks = |size| format!(",logical_block_size={size},physical_block_size={size}");
    let faults = [("read_aio,sector=8", "read"), ("write_aio,sector=16", "write"), ("flush_to_os", "flush")];
    let faults = faults.iter().enumerate().flat_map(|(n, (event, kind))| {
        let settings = format!("event={event},iotype={kind}");
        settings.split(',').map(|setting| format!(",file.inject-error.{n}.{setting}")).collect::<Vec<_>>()
    });
    let faulty = format!("driver=raw,file.driver=blkdebug,file.image.driver=null-co{}", faults.collect::<String>());
    let namespaces = [
        (0, 1, file("1"), String::new()),
        (0, 2, file("2"), blocks(4096)),
        (0, 3, empty("1M"), ",ms=8".into()),
        (0, 4, empty("1M"), blocks(1024)),
        (0, 9, empty("3T"), String::new()),
        (1, 1, empty("1M") + ",throttling.bps-write=64", String::new()),
        (2, 1, faulty, String::new()),
    ];
    let controllers = [7, 2, 7].into_iter().enumerate();
    let controllers =
        controllers.flat_map(|(n, limit)| ["-device".into(), format!("nvme,id=c{n},serial=disk {n},mdts={limit}")]);
    machine.qemu_args(controllers).qemu_args(namespaces.into_iter().flat_map(|(bus, id, drive, format)| {
        let device = format!("nvme-ns,bus=c{bus},nsid={id},drive=d{bus}-{id}{format}");
        ["-drive".into(), format!("if=none,id=d{bus}-{id},{drive}"), "-device".into(), device]
    }))
}

/// Runs a case, and gives what the two files hold afterwards.
fn run(rig: &Rig, case: &str) -> Result<Vec<Vec<u8>>> {
    run_on(rig, case, |machine| machine)
}

/// The same on a machine that `equip` completes.
fn run_on(rig: &Rig, case: &str, equip: impl FnOnce(Machine) -> Machine) -> Result<Vec<Vec<u8>>> {
    let folder = tempfile::tempdir()?;
    let files = ["1", "2"].map(|name| folder.path().join(name));
    files.iter().try_for_each(|file| fs::write(file, vec![OLD; 4 * MIB]))?;
    rig.pass("nvme", case, |lab, machine| lab.boot(with_disks(equip(machine), folder.path())))?;
    files.iter().map(|file| Ok(fs::read(file)?)).collect()
}

fn every_request_reaches_its_blocks(rig: &Rig) -> Result<()> {
    for (found, block) in run(rig, "data::every_request_reaches_its_blocks")?.into_iter().zip([512, 4096]) {
        let written = 4 * (block + (152 << 10));
        let mut expected: Vec<u8> = (0..written).step_by(4).flat_map(u32::to_le_bytes).collect();
        expected.resize(4 * MIB, OLD);
        for (start, len) in [(MIB, 512 << 10), (2 * MIB, 4096), (3 * MIB, 64 << 10)] {
            expected[start..][..len].fill(0);
        }
        let wrong = found.iter().zip(&expected).position(|(found, expected)| found != expected);
        ensure!(wrong.is_none(), "with blocks of {block} bytes, the file is wrong at {wrong:?}");
    }
    Ok(())
}

pub fn add(plan: &mut Plan) {
    plan.scenario("nvme::data::every_request_reaches_its_blocks", every_request_reaches_its_blocks);
    for (name, limit, pairs) in [
        ("its_own", "max_ioqpairs=8", 4),
        ("one_of_three", "max_ioqpairs=3", 3),
        ("one_of_two_with_a_vector", "msix_qsize=2", 2),
    ] {
        plan.scenario(format!("nvme::cpus::each_drives_a_queue_that_is_{name}"), move |rig| {
            let limited = ["-global".into(), format!("nvme.{limit}")];
            let equip = |machine: Machine| machine.cpus(4).append(format!("pairs={pairs}")).qemu_args(limited);
            run_on(rig, "cpus::each_cpu_drives_its_own_queue", equip).map(drop)
        });
    }
    plan.scenario("nvme::cpus::a_reset_settles_every_queue", |rig| {
        run_on(rig, "cpus::a_reset_settles_every_queue", |machine| machine.cpus(4)).map(drop)
    });
    for case in CASES {
        plan.scenario(format!("nvme::{case}"), move |rig| run(rig, case).map(drop));
    }
}
