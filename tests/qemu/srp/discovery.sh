# Every port is found, and the line for the first logs in as it is.
shows . ibsrpdm -c
same "what ibsrpdm found" "$(sort /tmp/output | tr A-F a-f)" "$(for port in $(seq "$last_port"); do login_line "$port"; echo; done)"
sort /tmp/output | head -n 1 >"/sys/class/infiniband_srp/srp-$card-1/add_target"
find_host
main=$host
attach 0
same "the model" "$(cat "$device/vendor" "$device/model" | tr -d '\n')" "BAREIB  Storage target  "
same "the write cache" "$(cat "$queue/write_cache" "$queue/fua" | xargs)" "write back 1"
same "the way to discard" "$(cat "$device"/scsi_disk/*/provisioning_mode)" unmap
# With a shared queue, the target has set aside receives for more than this one channel.
[ "$(counter claimed_commands)" -gt 128 ] && sharing=true || sharing=false
same "whether receives are shared" $sharing $shared
