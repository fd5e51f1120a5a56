//! Every test that boots QEMU. Each module adds its own to the plan.

mod appliance;
mod card;
mod cpus;
mod demo;
mod interop;
mod kernel;
mod lab;
mod metal;
mod model;
mod nvme;
mod nvmeof;
mod pci;
mod reboot;
mod runner;
mod scsi_conformance;
mod self_test;
mod soak;
mod srp;
mod subnet;
mod two_hosts;

use std::process::ExitCode;

use bareib_tests::Plan;

fn main() -> ExitCode {
    let mut plan = Plan::default();
    appliance::add(&mut plan);
    card::add(&mut plan);
    interop::add(&mut plan);
    cpus::add(&mut plan);
    demo::add(&mut plan);
    kernel::add(&mut plan);
    lab::add(&mut plan);
    metal::add(&mut plan);
    model::add(&mut plan);
    nvme::add(&mut plan);
    nvmeof::add(&mut plan);
    pci::add(&mut plan);
    reboot::add(&mut plan);
    runner::add(&mut plan);
    scsi_conformance::add(&mut plan);
    self_test::add(&mut plan);
    soak::add(&mut plan);
    srp::add(&mut plan);
    subnet::add(&mut plan);
    two_hosts::add(&mut plan);
    plan.main()
}
