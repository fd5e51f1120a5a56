# The forms of login that Linux has.
log_in 2 ch_count=4
same "the count of channels" "$(cat "/sys/class/scsi_host/host$host/ch_count") $(counter connections)" "4 5"
attach 5
before=$(counter immediate)
round_trip "$disk" 4096
same "the count of immediate writes" "$(counter immediate)" $((before + 1))
log_out

# With no immediate data, these make its longest command 260, 580, 2,116 and 4,148 bytes.
echo 0 >/sys/module/ib_srp/parameters/use_imm_data
for entries in 12 32 128 255; do
    log_in 2 cmd_sg_entries=$entries
    attach 5
    round_trip "$disk" 4096
    round_trip "$disk" 262144
    log_out
done
same "the count of immediate writes" "$(counter immediate)" $((before + 1))
echo 1 >/sys/module/ib_srp/parameters/use_imm_data
