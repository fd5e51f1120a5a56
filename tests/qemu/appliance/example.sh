# refused TEXT REQUEST...: the lab must turn the request down, and say why.
refused() {
    reason=$1
    shift
    if lab "$@" 2>/tmp/errors; then return 1; fi
    grep "$reason" /tmp/errors
}
log_in() {
    ibsrpdm -c | grep -m 1 "dgid=.*${TARGET_GUID#0x}" >/sys/class/infiniband_srp/srp-mlx4_0-1/add_target
    wait-for test -b /dev/sda
}
set -x

ping -c 1 -W 10 192.0.2.1
ping -c 1 -W 10 203.0.113.1
# The file does not ask for the link check.
ucmatose -f gid -b "$PEER_GID" -s "$TARGET_GID" 2>&1 | grep RDMA_CM_EVENT_REJECTED
log_in
lab console sessions | grep "initiator \"$PEER_GUID\""
head -c 65536 /dev/urandom >/tmp/data
dd if=/tmp/data of=/dev/sda bs=65536 seek=16000 oflag=direct conv=fsync

# An answer that nobody reads is not left over for the next request.
lab console counters | true
test "$(lab count lost packets)" = 0

refused 'no LUN has that name' console remove nothing
refused 'numbered 1 to 2' pull target cable 3
lab pull target cable 2
wait-for sh -c 'lab console cards | grep -A 1 "port 2, 0x" | grep Down'
lab plug target cable 2

# Linux rightly complains of a target that goes away.
dmesg -n 1
echo 1 >"$(echo /sys/class/srp_remote_ports/*)/delete"
wait-for test ! -e /dev/sda
lab kill target
refused 'the target is off' console status
lab reboot target
wait-for ping -c 1 -W 1 192.0.2.1
log_in
dd if=/dev/sda bs=65536 skip=16000 count=1 iflag=direct | cmp - /tmp/data
lab console shutdown
