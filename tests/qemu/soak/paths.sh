# Two subnet managers, and two paths for each protocol. Side N is the peer's port N and the target's card N.

seconds() { IFS=. read -r now _ </proc/uptime; }

give_up() {
    set +e
    echo "still waiting for $1"
    lab console status
    resources | diff /tmp/resources.start -
    tail -n 20 /var/log/opensm?.log
    exit 1
}

# await WHAT COMMAND...: repeats a command, which may be a function, for three minutes at most.
await() {
    awaited=$1
    echo "awaiting $awaited" >/dev/kmsg
    shift
    seconds
    limit=$((now + 180))
    until "$@"; do
        seconds
        [ ! -e /tmp/failed ] || { cat /tmp/failed && exit 1; }
        [ $now -lt $limit ] || give_up "$awaited"
        sleep 0.3
    done
}

# Packets live for 34 ms, so that Linux finds a dead path in a second or two. ib_srp warns that logins may then fail.
begin_faults
printf '%s\n' 'subnet_timeout 13' 'sweep_interval 4' 'sminfo_polling_timeout 1000' 'polling_retry_number 3' >/tmp/opensm.conf
start_manager() {
    mkdir -p /run/opensm$1
    OSM_CACHE_DIR=/run/opensm$1 OSM_TMP_DIR=/run/opensm$1 opensm --config /tmp/opensm.conf --erase_log_file \
        --guid "$(printf %#x $((PEER_GUID + $1 - 1)))" --log_file /var/log/opensm$1.log >/dev/null &
    echo $! >/run/opensm$1/pid
}
kill_manager() {
    kill -9 "$(cat /run/opensm$1/pid)"
    wait "$(cat /run/opensm$1/pid)" 2>/dev/null || true
}

all_active() { active 1 2 && [ "$(lab console cards | grep -c ' Active: ')" = 4 ]; }
start_manager 1
await "the subnet" all_active
start_manager 2

log_in_on() { TARGET_GUID=$((TARGET_GUID + ($1 - 1) * 16)) log_in "$@" >/dev/null; }

modprobe -a dm_multipath dm_round_robin
for side in 1 2; do
    address=$(echo 192.0.2.1 203.0.113.1 | cut -d ' ' -f $side)
    wait-for ping -c 1 -W 1 "$address"
    nvme connect -t rdma -s 4420 -n "$TARGET_NQN" -a "$address" --reconnect-delay 1 --ctrl-loss-tmo -1 \
        --keep-alive-tmo 10
    await "a login" log_in_on $side tl_retry_count=2
    recover_quickly
    attach 0
    srp_paths="$srp_paths $disk"
done
dmsetup create both --noudevsync --table \
    "0 $(blockdev --getsz "$disk") multipath 1 queue_if_no_path 0 1 1 round-robin 0 2 1 $(printf '%s 1 ' $srp_paths)"
echo round-robin >/sys/class/nvme-subsystem/nvme-subsys0/iopolicy
srp=/dev/dm-0 nvme=/dev/nvme0n1
wait-for test -b $srp -a -b $nvme -a -e /sys/block/nvme0c1n1

is_live() { read -r state </sys/class/nvme/nvme$(($1 - 1))/state && [ "$state" = live ]; }

# Does the work of multipathd, and tells whether both ends have all paths: two SRP channels and four NVMe queues.
has_every_path() {
    is_whole=true
    for path in $srp_paths; do
        dd if="$path" of=/dev/null count=1 iflag=direct 2>/dev/null && dmsetup message both 0 reinstate_path "$path" ||
            is_whole=false
    done
    $is_whole && is_live 1 && is_live 2 && [ "$(lab console sessions | grep -c ' commands$')" -ge 6 ]
}

resources() { lab console counters | sed -n '/^connections /,$p'; }
is_as_at_start() { resources >/tmp/resources && cmp -s /tmp/resources /tmp/resources.start; }
is_steady() { resources >/tmp/resources.start && sleep 0.5 && is_as_at_start; }
await "steady counts" is_steady

