# The target is killed while one writer forces its blocks and another flushes them.
host=$main
recover_quickly
attach 0
begin_faults

# noise: bytes that no earlier round wrote, and more of them than a round has time for.
noise() { while cat /tmp/round; do :; done 2>/dev/null; }

flushing_writer() {
    done=0
    while dd if=/tmp/round of="$disk" bs=61440 seek=$((5000 + done)) oflag=direct conv=notrunc,fsync 2>/dev/null; do
        done=$((done + 1))
        echo $done >>/tmp/flushed
    done
}

for round in $(seq "$kills"); do
    head -c 61440 /dev/urandom >/tmp/round
    rm -f /tmp/flushed
    noise | sg_dd if=- of="$generic" bs=512 bpt=8 count=500000 oflag=fua 2>/tmp/forced &
    flushing_writer &
    wait-for grep -qx $((1 + round % 3)) /tmp/flushed
    lab kill target
    # Linux notices only when it sends.
    if dd if="$disk" of=/dev/null count=1 iflag=direct 2>/dev/null; then echo "a dead target answered" && exit 1; fi
    wait
    lab reboot target
    await_recovery "$disk"

    forced=$(sed -n 's/+.* records out//p' /tmp/forced) flushed=$(tail -n 1 /tmp/flushed)
    for range in "0 $forced" "600000 $((flushed * 120))"; do
        set -- $range
        sg_dd if="$generic" of=/tmp/read$1 bs=512 skip="$1" count="$2" 2>/dev/null
        noise | cmp -n $(($2 * 512)) - /tmp/read$1
        rm /tmp/read$1
    done
    all_forced=$((all_forced + forced))
    echo "kill $round: $forced forced and $((flushed * 120)) flushed blocks are there"
done
at_least "the count of forced blocks" "$all_forced" "$kills"
