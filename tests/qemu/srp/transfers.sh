# Every size at the default login, and every kind of LUN.
host=$main
attach 0
verify_sizes "$disk"

attach 1
same "the RAM disk's write cache" "$(cat "$queue/write_cache")" "write through"
round_trip "$disk" 1048576 3

attach 2
same "the size of a block" "$(cat "$queue/logical_block_size")" 4096
round_trip "$disk" 65536 1023

attach 3
same "the count of blocks" "$(cat "$queue/../size")" $((3 << 31))
round_trip "$disk" 4096 $(((3 << 28) - 1))
# Nothing went to the same place modulo 2 TiB.
dd if="$disk" bs=4096 skip=$(((1 << 28) - 1)) count=1 iflag=direct status=none | cmp -n 4096 - /dev/zero
