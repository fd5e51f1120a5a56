# LUNs 0 and 1 are on NVMe, and 2 and 3 in RAM.
write_text() { printf %s "$2" | dd of="$1" bs=4096 conv=sync,notrunc,fsync oflag=direct status=none; }
read_text() { dd if="$1" bs=4096 count=1 iflag=direct status=none | tr -d '\0'; }
# find_namespace ID: prints its block device, once that is there.
find_namespace() {
    wait-for sh -c "grep -x $1 /sys/block/nvme?n*/nsid"
    set -- "$(grep -lx "$1" /sys/block/nvme?n*/nsid | cut -d / -f 4)"
    wait-for test -b "/dev/$1"
    echo "/dev/$1"
}
# expect_failure DESCRIPTION COMMAND...
expect_failure() {
    description=$1
    shift
    "$@" >/dev/null 2>&1 || return 0
    echo "$description has succeeded"
    return 1
}
# read_descriptor NUMBER: succeeds if it gets a byte of a block that is not in the page cache.
read_descriptor() { [ "$(dd bs=4096 skip=200 count=1 status=none <&"$1" | wc -c)" != 0 ]; }

# Concurrent requests get their own answers, also after one whose process was killed.
timeout -s KILL 0.01 lab console counters >/dev/null || true
for request in rules luns help disks; do lab console $request >/tmp/expected.$request; done
for index in 1 2; do
    for request in rules luns help disks; do lab console $request >/tmp/actual.$request.$index & done
    lab count lost packets >/tmp/actual.count.$index &
done
wait
for index in 1 2; do
    for request in rules luns help disks; do cmp /tmp/expected.$request /tmp/actual.$request.$index; done
    same "the count of lost packets" "$(cat /tmp/actual.count.$index)" 0
done

log_in 1
old_host=$host
echo 1 >"/sys/class/srp_remote_ports/port-$host:1/reconnect_delay"
nvme connect -t rdma -a 192.0.2.1 -n "$TARGET_NQN" --reconnect-delay 1
attach 0
srp_persistent=$disk
same "the SCSI cache mode" "$(cat "$queue/write_cache")" "write through"
nvme_persistent=$(find_namespace 1)
same "the NVMe cache mode" "$(cat "/sys/block/${nvme_persistent##*/}/queue/write_cache")" "write through"
write_text "$srp_persistent" persistent

# A RAM LUN over a removed one's blocks reads as zeros, and has another identity.
removed=$(find_namespace 4)
write_text "$removed" secret
removed_nguid=$(cat "/sys/block/${removed##*/}/nguid")
lab console remove s
wait-for lab console add t ram offset=4MiB
lab console map all 7 t
added=$(find_namespace 8)
same "the new LUN's data" "$(read_text "$added")" ""
[ "$(cat "/sys/block/${added##*/}/nguid")" != "$removed_nguid" ]
echo '- - -' >"/sys/class/scsi_host/host$host/scan"
attach 7
srp_added=$disk
write_text "$srp_added" added

# A reconnection during one boot keeps a RAM disk.
attach 2
srp_ram=$disk nvme_ram=$(find_namespace 3)
write_text "$srp_ram" volatile
exec 3<"$srp_ram" 4<"$nvme_ram"
begin_faults
lab break target card with error
wait-for sh -c "lab console events | grep 'no longer serving'"
await_recovery "$srp_ram"
await_recovery "$nvme_ram"
same "the data after a reconnection" "$(read_text "$srp_ram") $(read_text "$nvme_ram")" "volatile volatile"
read_descriptor 3
read_descriptor 4

# Writes are pending while the target reboots.
lab kill target
expect_failure "a pending SRP write" write_text "$srp_ram" stale &
srp_writer=$!
expect_failure "a pending NVMe write" write_text "$nvme_ram" stale &
nvme_writer=$!
lab reboot target
wait $srp_writer
wait $nvme_writer
await_recovery "$srp_persistent"
await_recovery "$nvme_persistent"
same "the NVMe LUN" "$(read_text "$srp_persistent") $(read_text "$nvme_persistent")" "persistent persistent"

# A new login is served, and so is the namespace that replaces the stale one. The stale devices stay dead.
log_in 2
attach 2
same "the RAM disk after a reboot" "$(read_text "$disk")" ""
write_text "$disk" new
same "the new namespace" "$(read_text "$(find_namespace 3)")" new
lab console unmap all 1 temporary
lab console map all 7 b temporary
echo '- - -' >"/sys/class/scsi_host/host$old_host/scan"
for stale in "$srp_ram" "$srp_added"; do
    sg_inq "$stale" >/dev/null
    echo 1 >"/sys/block/${stale##*/}/device/rescan"
    expect_failure "a write to $stale" write_text "$stale" stale
done
expect_failure "a read of the stale SRP device" read_descriptor 3
expect_failure "a read of the stale NVMe device" read_descriptor 4
shows 'may have a stale device for LUN' lab console events
