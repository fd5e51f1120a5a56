# What every script uses. Those that follow expect the session of discovery.sh, and leave it as it was.

card=$(ls /sys/class/infiniband)
last_port=$(ls "/sys/class/infiniband/$card/ports" | tail -n 1)

# same WHAT FOUND EXPECTED
same() {
    [ "$2" = "$3" ] && return
    echo "$1 is '$2', not '$3'"
    return 1
}

# at_least WHAT FOUND LEAST
at_least() {
    [ "$2" -ge "$3" ] && return
    echo "$1 is $2, less than $3"
    return 1
}

counter() { lab console counters | sed -n "s/^ *$1 //p"; }

# login_line PORT: what ibsrpdm would print for that port of the target.
login_line() {
    guid=$(printf %016x $((TARGET_GUID - 1)))
    printf 'id_ext=%s,ioc_guid=%s,dgid=fe80000000000000%016x,pkey=ffff,service_id=%s' $guid $guid $((0x$guid + $1)) $guid
}

# log_in PORT [OPTIONS]: joins that port of the peer to the same one of the target, and sets $host.
log_in() {
    # Linux forgets an earlier session a little after sysfs does.
    line=$(login_line "$1")${2:+,$2}
    for _ in $(seq 300); do
        echo "$line" 2>/tmp/output >"/sys/class/infiniband_srp/srp-$card-$1/add_target" && find_host && return
        found 'File exists' /tmp/output
        sleep 0.1
    done
    return 1
}

# The newest host need not have the highest number: Linux reuses them.
find_host() { host=$(dmesg | sed -n 's/.*scsi host\([0-9]*\): SRP\.T10.*/\1/p' | tail -n 1); }

log_out() {
    echo 1 >"/sys/class/srp_remote_ports/port-$host:1/delete"
    wait-for test ! -e "/sys/class/scsi_host/host$host"
}

# attach LUN: waits for a LUN of $host, and sets $device (in sysfs), $queue, $disk and $generic.
attach() {
    device=/sys/class/scsi_device/$host:0:0:$1/device
    wait-for sh -c "test -b /dev/\$(ls $device/block) -a -e $device/block/*/queue/scheduler"
    set -- "$device"/block/* "$device"/scsi_generic/*
    queue=$1/queue disk=/dev/${1##*/} generic=/dev/${2##*/}
}

# recover_quickly: has $host fail its commands as soon as it finds its path dead, and try again each second.
recover_quickly() {
    echo 0 >"/sys/class/srp_remote_ports/port-$host:1/fast_io_fail_tmo"
    echo 1 >"/sys/class/srp_remote_ports/port-$host:1/reconnect_delay"
}

# await_recovery DEVICE: waits until it can be read. sg_turs would take a dead path for a ready disk.
await_recovery() { wait-for dd if="$1" of=/dev/null count=1 iflag=direct; }

# From here on ib_srp may complain.
begin_faults() { echo "faults begin" >/dev/kmsg; }

# verify DEVICE OPTION...: fio writes at random and at depth 64, and reads it all back.
verify() {
    filename=$1
    shift
    shows 'err= 0' fio --thread --filename="$filename" --direct=1 --ioengine=libaio --iodepth=64 --rw=randwrite \
        --verify=crc32c --verify_fatal=1 --verify_state_save=0 --randrepeat=0 --stonewall "$@"
    found '^ *READ: ' /tmp/output
}

# verify_sizes DEVICE: from 512 bytes to 4 MiB. A thorough run fills the queue with each size.
verify_sizes() {
    set -- "$1" --name=mixed --bsrange=512-64k --size=2m --name=small --bs=512 --size=64k
    if $thorough; then
        verify "$@" --name=page --bs=4k --size=4m --name=wide --bsrange=512-4m --size=64m --name=large --bs=4m --size=256m
    else
        verify "$@" --name=large --bs=4m --size=8m --iodepth=2
    fi
}

# round_trip DEVICE BYTES [BLOCK]: one direct write of random bytes, and one read, at that multiple of BYTES.
round_trip() {
    head -c "$2" /dev/urandom >/tmp/written
    dd if=/tmp/written of="$1" bs="$2" seek="${3:-0}" oflag=direct conv=notrunc status=none
    dd if="$1" bs="$2" skip="${3:-0}" count=1 iflag=direct status=none | cmp - /tmp/written
}
