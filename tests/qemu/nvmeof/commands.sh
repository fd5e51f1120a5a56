# nvme-cli agrees with each command.
controller=/dev/$first
shows '^mn +: bareib' nvme id-ctrl "$controller"
for line in "^subnqn +: $TARGET_NQN" '^ver +: 0x10400' '^ioccsz +: 516' '^mdts +: 11' '^sgls +: 0x100006' '^oncs +: 0xc'; do
    found "$line" /tmp/output
done
shows 'lbads:12.*in use' nvme id-ns "$ram"
shows 'afi +: 0x1' nvme fw-log "$controller"
shows 'Current value:(0x)?0*1$' nvme get-feature "$controller" -f 6

round_trip "$data" 65536
before=$(counter flushes)
shows success nvme flush "$data"
same "the count of flushes" "$(counter flushes)" $((before + 1))
shows Success nvme write-zeroes "$data" -s 0 -c 7
shows success nvme dsm "$data" --ad -s 8,24 -b 8,8
{ head -c 8192 /dev/zero && dd if=/tmp/written bs=4k skip=2 count=1 status=none && head -c 4096 /dev/zero; } >/tmp/expected
dd if="$data" bs=16k count=1 iflag=direct status=none | cmp - /tmp/expected
blkdiscard -o 8192 -l 4096 "$data"
same "what is left" "$(dd if="$data" bs=16k count=1 iflag=direct status=none | tr -d '\0' | wc -c)" 0
shows Success nvme write "$data" -s 0 -c 15 -z 8192 -d /tmp/written --force-unit-access
dd if="$data" bs=8k count=1 iflag=direct status=none >/tmp/found
head -c 8192 /tmp/written | cmp - /tmp/found
shows "host_write_commands\s+: $(counter writes)$" nvme smart-log "$controller"

! nvme read "$data" -s 1048576 -c 0 -z 512 >/tmp/output 2>&1 || false
found 'LBA Out of Range' /tmp/output
# tshark 4.0 reads past the end of an error log that is one entry long, which is what `nvme error-log` asks for.
nvme get-log "$controller" -i 1 -l 128 -b >/tmp/errors
same "the last error's block" "$(od -A n -t u4 -j 16 -N 4 /tmp/errors | xargs)" 1048576

# A namespace comes and goes with no rescan.
lab console map peer 6 spare read_only temporary
spare=$(namespace 7)
wait-for grep -x 1 "/sys/block/${spare##*/}/ro"
lab console unmap peer 6
wait-for test ! -e "$spare"
