//! The NVMe disk driver, against QEMU's controller. The runner describes the disks.
#![no_std]
#![no_main]

mod cpus;
mod data;
mod faults;
mod spy;
mod user;

bareib_boot::cases![
    cpus::each_cpu_drives_its_own_queue,
    cpus::a_reset_settles_every_queue,
    data::namespaces_are_described_or_refused,
    data::every_request_reaches_its_blocks,
    data::a_batch_costs_one_doorbell_by_every_delivery,
    faults::disk_errors_fail_their_request_alone,
    faults::a_slow_write_times_out_after_one_retry,
    faults::a_reset_retries_every_request_once,
    faults::a_false_completion_causes_a_reset,
    faults::a_crash_counts_as_a_loss_where_writes_were_unflushed,
    faults::a_controller_that_will_not_stop_is_kept_from_memory,
];
