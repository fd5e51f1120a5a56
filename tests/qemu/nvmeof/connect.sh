# Both portals are found, a stranger gets nothing, and the first portal connects with Linux's defaults.
# The scripts that follow use that controller, $first, and its namespaces, $data and $ram.
shows ' 0% packet loss' ping -c 1 192.0.2.1
shows ' 0% packet loss' ping -c 1 203.0.113.1
shows 'Number of Records 2' nvme discover -t rdma -a 192.0.2.1 -s 4420
for line in 'traddr: +192.0.2.1' 'traddr: +203.0.113.1' 'trsvcid: 4420' "subnqn: +$TARGET_NQN" 'prtype: +infiniband'; do
    found "$line" /tmp/output
done

connect() { nvme connect -t rdma -s 4420 -n "$TARGET_NQN" -a "$@"; }
state_is() { [ "$(cat "/sys/class/nvme/$1/state")" = "$2" ]; }
# namespace ID: prints its block device, once that is there.
namespace() {
    wait-for sh -c "grep -x $1 /sys/block/nvme?n*/nsid"
    set -- "$(grep -lx "$1" /sys/block/nvme?n*/nsid | cut -d / -f 4)"
    wait-for test -b "/dev/$1"
    echo "/dev/$1"
}

! connect 192.0.2.1 --hostnqn nqn.2026-12.org.bareib:stranger 2>/dev/null || { echo "a stranger got in" && false; }
shows "is not allowed, hostnqn: nqn.2026-12.org.bareib:stranger" dmesg -c
shows 'host "nqn.2026-12.org.bareib:stranger", was refused' lab console refused

connect 192.0.2.1
first=$(ls /sys/class/nvme) data=$(namespace 1) ram=$(namespace 2)
queue=/sys/block/${data##*/}/queue
same "the sizes" "$(blockdev --getsize64 "$data") $(blockdev --getss "$data") $(blockdev --getss "$ram")" "536870912 512 4096"
same "the write cache" "$(cat "$queue/write_cache" "$queue/fua" | xargs)" "write back 1"
# Without a shared receive queue, the target's queues are shorter than Linux would like.
same "what Linux warns of" "$(dmesg -r | grep '^<[0-4]>.*nvme' | grep -v 'ctrl sqsize 64, clamping')" ""
