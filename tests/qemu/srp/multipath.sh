# One LUN through both ports, of which one loses its cable under load.
modprobe -a scsi_dh_alua dm_multipath dm_round_robin
log_in 2
second=$host
recover_quickly
attach 5
set -- "$disk" "$device"
host=$main
attach 0
same "the second path's name" "$(cat "$2/wwid")" "$(cat "$device/wwid")"
dmsetup create both --noudevsync --table "0 1048576 multipath 0 1 alua 1 1 round-robin 0 2 1 $disk 1 $1 1"
wait-for grep -q active/optimized "$device/access_state"
wait-for grep -q active/optimized "$2/access_state"

writes() { awk '{ print $5 }' "/sys/block/${1##*/}/stat"; }
failed() { dmsetup status both | grep -q ' F '; }
first_mark=$(($(writes "$disk") + 16)) second_mark=$(($(writes "$1") + 16))
(until [ -e /tmp/enough ]; do verify /dev/dm-0 --name=paths --bsrange=512-16k --size=4m; done) &
load=$!
until [ "$(writes "$disk")" -gt $first_mark ] && [ "$(writes "$1")" -gt $second_mark ]; do kill -0 $load; done
begin_faults
lab pull target cable 2
until failed; do kill -0 $load && sleep 0.2; done
touch /tmp/enough
wait $load

# Linux logs in again by itself.
lab plug target cable 2
await_recovery "$1"
round_trip "$1" 4096
dmsetup remove both --noudevsync
host=$second
log_out
