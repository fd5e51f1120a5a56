# sg3-utils builds each command and decodes its answer.

# refused PATTERN COMMAND...: the command must fail, and its output must match.
refused() {
    pattern=$1
    shift
    if "$@" >/tmp/output 2>&1; then echo "succeeded: $*" && return 1; fi
    found "$pattern" /tmp/output
}

# also PATTERN...: the last output must match these too.
also() { for pattern; do found "$pattern" /tmp/output; done; }

# holds BLOCK COUNT FILE: the blocks must be the start of that file.
holds() { dd if="$disk" bs=512 skip="$1" count="$2" iflag=direct status=none | cmp -n $(($2 * 512)) - "$3"; }

log_in 2
attach 5
other=$generic
second=$host
host=$main
attach 0
head -c 4096 /dev/urandom >/tmp/blocks

shows 'version=0x06 +\[SPC-4\]' sg_inq -d "$generic"
also 'TPGS=1' 'MultiP=1' 'CmdQue=1' 'SAM-5' 'SRP' 'SBC-3'
shows "Unit serial number: $(lab console luns | sed -n 's/.*LUN data:.* identity //p')$" sg_vpd --all "$generic"
also 'designator type: NAA' 'Relative target port: 0x' 'Target port group: 0x1$' 'Non-rotating' 'LBPU\): 1' \
    'Maximum transfer length: 16384 ' 'Maximum compare and write length: 8 ' 'Maximum unmap block descriptor count: 255' \
    'Maximum write same length: 0x80000 ' 'thin provisioned'
shows 'Lun list length = 32' sg_luns "$generic"
also '0003000000000000'
sg_turs "$generic"
shows 'No Sense' sg_requests "$generic"
shows 'Last LBA=1048575 ' sg_readcap "$generic"
shows 'lbpme=1, lbprz=0' sg_readcap --16 "$generic"
also 'Last LBA=1048575 ' 'Logical block length=512 '
shows 'WP=0, DpoFua=1' sg_modes --six --all "$generic"
also '08 12 04 00' '>> Control'
shows 'longlba=1' sg_modes --llbaa --page=8 "$generic"
shows 'Compare and write' sg_opcodes --rctd --mask "$generic"
also 'Report target port groups' 'Unmap' 'Write same\(16\)' 'Read capacity\(16\)'
shows 'Usage data: 2a 1a ff ff ff ff 1f ff ff 00' sg_opcodes --opcode=0x2a "$generic"
shows 'active/optimized' sg_rtpg --decode --extended "$generic"
also 'target port count : 02'

for size in 6 10 12 16; do
    [ $size = 6 ] && forced=null || forced=fua
    shows '8\+0 records out' sg_dd if=/tmp/blocks of="$generic" bs=512 seek=${size}0 cdbsz=$size oflag=$forced
    shows '8\+0 records in' sg_dd if="$generic" of=/tmp/read$size bs=512 skip=${size}0 count=8 cdbsz=$size iflag=$forced
    cmp /tmp/blocks /tmp/read$size
done
holds 60 8 /tmp/blocks
sg_verify --lba=60 --count=8 "$generic"
sg_verify --16 --lba=60 --count=8 --ndo=4096 --in=/tmp/blocks "$generic"
refused '[Mm]iscompare' sg_verify --lba=61 --count=8 --ndo=4096 --in=/tmp/blocks "$generic"
before=$(counter flushes)
sg_sync "$generic"
sg_sync --16 "$generic"
same "the count of flushes" "$(counter flushes)" $((before + 2))

sg_compare_and_write --in=/tmp/blocks --lba=60 --num=1 --xferlen=1024 "$generic"
dd if=/tmp/blocks of=/tmp/second bs=512 skip=1 count=1 status=none
holds 60 1 /tmp/second
refused 'Miscompare at byte offset' sg_compare_and_write --in=/tmp/blocks --lba=60 --num=1 --xferlen=1024 "$generic"
sg_write_same --10 --in=/tmp/second --lba=200 --num=100 "$generic"
holds 299 1 /tmp/second
sg_write_same --16 --unmap --lba=200 --num=50 "$generic"
sg_write_same --16 --ndob --lba=250 --num=49 "$generic"
holds 200 99 /dev/zero
# The lab's disk makes a hole in its file.
sg_unmap --force --lba=120,160 --num=8,8 "$generic"
holds 120 8 /dev/zero
holds 160 8 /dev/zero

shows 'Good' sg_raw "$generic" 16 0 0 0 0 0
refused 'Reservation Conflict' sg_raw "$other" 0 0 0 0 0 0
shows 'Good' sg_raw "$generic" 57 0 0 0 0 0 0 0 0 0
sg_turs "$other"
sg_start --stop "$generic"
refused 'initializing command required' sg_turs -v "$other"
sg_start --start "$other"
sg_turs "$generic"
sg_reset --device --no-esc "$generic"
refused 'Bus device reset function occurred' sg_raw "$other" 0 0 0 0 0 0
sg_requests "$generic" >/dev/null 2>&1

refused 'Invalid command operation code' sg_raw "$generic" 4 0 0 0 0 0
refused 'Logical block address out of range' sg_raw -r 512 "$generic" 28 0 0 10 0 0 0 0 1 0
refused 'Error in Command: byte 5 bit 2' sg_raw "$generic" 0 0 0 0 0 4

# A LUN that is added on the console is announced once, and is as it was mapped.
lab console add extra nvme offset=2GiB size=1MiB temporary
lab console map second 9 extra read_only temporary
refused 'Reported luns data has changed' sg_raw "$other" 0 0 0 0 0 0
sg_turs "$other"
host=$second
echo '- - -' >"/sys/class/scsi_host/host$host/scan"
attach 9
same "its size and protection" "$(cat "$queue/../size" "$queue/../ro" | xargs)" "2048 1"
refused 'Write protected' sg_raw -s 512 -i /tmp/blocks "$generic" 2a 0 0 0 0 0 0 0 1 0
lab console remove extra
refused 'Logical unit not supported' sg_raw "$generic" 0 0 0 0 0 0
log_out
