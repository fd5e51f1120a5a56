# Commands of 4 MiB, whose pages are too scattered to be listed in the command. This ends the first session.
host=$main
log_out
rmmod ib_srp
modprobe ib_srp never_register=1
echo never >/sys/kernel/mm/transparent_hugepage/enabled
log_in "$last_port" max_sect=8192,queue_size=128,cmd_sg_entries=128,sg_tablesize=2048,allow_ext_sg=1
# The same LUN has another number for each port of the peer.
attach $((last_port == 2 ? 5 : 0))
echo 4096 >"$queue/max_sectors_kb"
# Two files grow by turns, so that the pages of each are all apart.
head -c 9000000 /dev/zero | tee /tmp/buffer >/tmp/gaps
verify "$disk" --name=scattered --bs=4m --size=8m --iodepth=2 --iomem=mmapshared:/tmp/buffer
if $thorough; then verify_sizes "$disk"; fi
same "the longest transfer" "$(counter longest_transfer)" 4194304
at_least "the count of fetched tables" "$(counter tables_fetched)" 1
log_out
log_in 1
main=$host
