//! An IOMMU that firmware has left on. Neither SeaBIOS nor OVMF does that, so the test does it in their place.

use anyhow::Result;
use bareib::{CardKind, Exit};
use bareib_tests::{Plan, Rig};

use super::scenario;

/// It needs the card's DMA and its interrupts.
const CASE: &str = "card::handlers_run_on_their_cpus_and_none_outlasts_destroy";

pub fn add(plan: &mut Plan) {
    scenario(plan, "an_intel_iommu_is_switched_off", |rig| {
        let was_on = ["translation", "interrupt remapping"];
        switched_off(rig, "intel-iommu,intremap=on,caching-mode=on", "writel 0xfed90018 0x82000000\n", &was_on)
    })
    .long();
    scenario(plan, "an_amd_iommu_is_switched_off", |rig| {
        switched_off(rig, "amd-iommu", "writel 0xfed80018 1\n", &["translation"])
    })
    .long();
}

/// QEMU carries out `writes` as it starts. A firmware could then read no drive, so the image comes by PVH.
fn switched_off(rig: &Rig, iommu: &str, writes: &str, was_on: &[&str]) -> Result<()> {
    let transcript = rig.pass("cpus", CASE, |lab, machine| {
        let (input, output) = (lab.store("writes", writes.as_bytes())?, lab.scratch("answers"));
        let script = format!("file,id=script,input-path={},path={}", input.display(), output.display());
        let arguments = ["-device", iommu, "-chardev", &script, "-qtest", "chardev:script", "-qtest-log", "none"];
        lab.boot(machine.cpus(4).append("expected=4").qemu_args(arguments).card(CardKind::default()))
    })?;
    was_on.iter().try_for_each(|what| transcript.expect(&Exit::Passed, &format!("had {what} on, which is now off")))
}
