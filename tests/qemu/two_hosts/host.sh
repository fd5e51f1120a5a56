#!/bin/sh
# host.sh FUNCTION [ARGUMENT]...: one step of the scenario, in either host.
set -e

# get_device srp|nvme LUN: prints the block device of that LUN.
get_device() {
    case $1 in
    srp) set -- /sys/class/scsi_device/*:0:0:"$2"/device/block/* ;;
    nvme) set -- "$(dirname "$(grep -lx $(($2 + 1)) /sys/block/nvme?n*/nsid)")" ;;
    esac
    test -b "/dev/${1##*/}"
    echo "/dev/${1##*/}"
}

connect_target() {
    ibsrpdm -c | sort | head -n 1 >/sys/class/infiniband_srp/srp-mlx4_0-1/add_target
    nvme connect -t rdma -a 192.0.2.1 -s 4420 -n "$TARGET_NQN"
    for lun in 0 1; do
        wait-for "$0" get_device srp $lun
        wait-for "$0" get_device nvme $lun
    done
}

# generate_data SEED: writes 64 KiB for each CPU to /tmp/expected. No two lines are equal.
generate_data() {
    seq 100000 | sed "s/^/$1 /" | head -c $(($(nproc) * 65536)) >/tmp/expected
}

# run_dd_on_every_cpu OPERAND...: each CPU copies its own 64 KiB, all at once.
run_dd_on_every_cpu() {
    pids=
    for cpu in $(seq 0 $(($(nproc) - 1))); do
        taskset -c "$cpu" dd bs=65536 skip="$cpu" seek="$cpu" count=1 conv=notrunc status=none "$@" &
        pids="$pids $!"
    done
    for pid in $pids; do wait "$pid"; done
}

# write_lun PROTOCOL LUN SEED
write_lun() {
    device=$(get_device "$1" "$2")
    generate_data "$3"
    run_dd_on_every_cpu if=/tmp/expected of="$device" oflag=direct
}

# verify_lun PROTOCOL LUN SEED
verify_lun() {
    device=$(get_device "$1" "$2")
    generate_data "$3"
    rm -f /tmp/actual
    run_dd_on_every_cpu if="$device" of=/tmp/actual iflag=direct
    cmp /tmp/expected /tmp/actual
    echo "$(hostname): LUN matches: $*"
}

"$@"
