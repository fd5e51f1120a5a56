# fio, in passes. Each writes a region through each protocol, and reads the last pass's through the other.

# job read|write DEVICE PASS 0|1: its blocks are filled with the pass and their offset, so a stale one is wrong too.
job() {
    block=$((4096 * (1 + $3 % 4 * ($3 % 4) * ($3 % 4))))
    echo "--name=$1$4 --rw=rand$1 --filename=$2 --bs=$block --size=$((blocks * block))" \
        "--offset=$(($3 % 2 * 64 + $4 * 32))m --verify_pattern=$(printf 0xa5%04x "$3")%o"
    [ "$1" = read ] || echo --do_verify=0
}
writers() { job write $srp "$1" 0 && job write $nvme "$1" 1; }
readers() { job read $nvme "$1" 0 && job read $srp "$1" 1; }

run_fio() {
    fio --thread --minimal --direct=1 --ioengine=libaio --iodepth=8 --randrepeat=0 --verify=pattern --verify_fatal=1 \
        --verify_state_save=0 "$@"
}

# Bursts keep the queues busy for a part of the time, at little cost.
keep_loading() {
    pass=0
    run_fio $(writers 0) >>/tmp/results || return
    until [ -e /tmp/enough ]; do
        run_fio --thinktime=400ms --thinktime_blocks=8 $(readers $pass) $(writers $((pass + 1))) >>/tmp/results || return
        pass=$((pass + 1))
    done
    echo $pass >/tmp/passes
    run_fio $(readers $pass) >>/tmp/results
}

# The requests that have finished through SRP, and through NVMe.
count_requests() {
    read -r reads _ _ _ writes _ </sys/block/dm-0/stat
    by_srp=$((reads + writes)) by_nvme=0
    for path in /sys/block/nvme0c*/stat; do
        read -r reads _ _ _ writes _ <"$path"
        by_nvme=$((by_nvme + reads + writes))
    done
}
has_progressed() { count_requests && [ $by_srp -gt "$1" ] && [ $by_nvme -gt "$2" ]; }
await_progress() {
    count_requests
    await "I/O" has_progressed $by_srp $by_nvme
}

# finish: ends the load, and shows that its check can fail.
finish() {
    touch /tmp/enough
    await "fio's end" test -e /tmp/finished
    check_resources
    pass=$(cat /tmp/passes)
    awk -F ';' '{ read += $6; written += $47 } END { printf "wrote %d MiB, verified %d MiB\n", written / 1024, read / 1024 }' /tmp/results
    echo "in $pass passes; $checks times, these counts were as at the start:" $(cat /tmp/resources)

    is_caught "a stale block" $(job read $srp $((pass + 4)) 1)
    sector=$((pass % 2 * 131072 + 77))
    dd if=$srp of=/tmp/sector skip=$sector count=1 iflag=direct status=none
    { head -c 300 /tmp/sector && head -c 301 /tmp/sector | tail -c 1 | tr '\0-\377' '\1-\377\0' && tail -c 211 /tmp/sector; } >/tmp/wrong
    dd if=/tmp/wrong of=$srp seek=$sector oflag=direct conv=notrunc status=none
    is_caught "one wrong byte" $(job read $nvme "$pass" 0)
}

is_caught() {
    what=$1
    shift
    if run_fio "$@" >/tmp/output 2>&1; then echo "fio did not notice $what" && exit 1; fi
    found 'verify: bad pattern|bad pattern block offset' /tmp/output
}

(keep_loading 2>/tmp/errors && touch /tmp/finished || { echo "fio failed" >>/tmp/errors && mv /tmp/errors /tmp/failed; }) &
await_progress

