# Data in the capsule and by RDMA, before and after a reset.
verify_sizes "$data"
at_least "the count of writes in a capsule" "$(counter immediate)" 1
old=$(cat "/sys/class/nvme/$first/cntlid")
nvme reset "/dev/$first"
state_is "$first" live
[ "$(cat "/sys/class/nvme/$first/cntlid")" != "$old" ]
round_trip "$ram" 1048576
shows "I/O queue 1 of controller $(cat "/sys/class/nvme/$first/cntlid") for host \"$PEER_NQN\"" lab console sessions

# What one protocol writes, the other reads.
log_in 1
attach 0
for pair in "$disk $data" "$data $disk"; do
    head -c 262144 /dev/urandom >/tmp/written
    dd if=/tmp/written of="${pair% *}" bs=256k seek=3 oflag=direct conv=notrunc status=none
    dd if="${pair#* }" bs=256k skip=3 count=1 iflag=direct status=none | cmp - /tmp/written
done
log_out
