# Each fault takes a side, and returns once it has been seen to strike.

# A card's reset or a reboot would hide a leak, so this comes before each of them.
check_resources() {
    await "the counts of the start" is_as_at_start
    checks=$((checks + 1))
}

exceeds() { [ "$(counter "$1")" -gt "$2" ]; }
has_lost() { [ "$(lab count lost packets)" -ge "$1" ]; }
answers() { lab console "$1" | grep "$2" >/dev/null; }

# break_card SIDE FAULT [COMMAND...]: the command runs once the card is broken.
break_card() {
    failures=$(counter card_failures)
    lab break target card "$1" with "$2"
    shift 2
    "$@"
    await "the card's failure" exceeds card_failures "$failures"
}
error_buffer() { check_resources; break_card "$1" error; }
event_overflow() { check_resources; break_card "$1" overflow; }
all_ones() { check_resources; break_card "$1" dropout; }

# The switch has the target's first card at outlet 1, and the second at 4. Firmware answers this query.
ask_firmware() { ! smpquery --Direct nodeinfo 0,1,$((3 * $1 - 2)) >/dev/null 2>&1; }
hung_command() { check_resources; break_card "$1" hang ask_firmware "$1"; }

disk_time_out() {
    resets=$(lab console disks | sed 's/.*, \([0-9]*\) resets.*/\1/')
    lab stall target disk disk
    await "the disk's reset" answers disks ", $((resets + 1)) resets"
    lab release target disk disk
}

# The card fails while the disk holds commands that came through it, even if fio is between two passes.
release_later() {
    await "an ending session" answers sessions "on port $1 .*, ending\$"
    lab release target disk disk
}
error_behind_a_slow_disk() {
    check_resources
    lab stall target disk disk
    dd if="$(echo $srp_paths | cut -d ' ' -f "$1")" of=/dev/null bs=64k count=16 iflag=direct 2>/dev/null &
    await "a held command" answers sessions "SRP .* on port $1 .*, [1-9][0-9]* of"
    break_card "$1" error release_later "$1"
}

has_noticed() { ! is_live "$1" && dmsetup status both | grep -q ' F '; }
# cut_path SIDE OWNER CABLE
cut_path() {
    lab pull "$2" cable "$3"
    await "Linux to lose the path" has_noticed "$1"
    lab plug "$2" cable "$3"
}
target_cable() { cut_path "$1" target $((3 * $1 - 2)); }
peer_cable() { cut_path "$1" my "$1"; }
brief_flap() {
    lab pull target cable $((3 * $1 - 2))
    lab plug target cable $((3 * $1 - 2))
    await "the ports" all_active
}

packet_loss() {
    lost=$(lab count lost packets)
    lab lose $((4 * $1))% of packets
    await "lost packets" has_lost $((lost + 16))
    lab lose 0% of packets
}

# A third SRP session ends while it reads, and the target is never told.
silent_initiator() {
    check_resources
    dmesg -c >/dev/null
    await "a login" log_in_on "$1" initiator_ext=1
    attach 0
    dd if="$disk" of=/dev/null bs=64k iflag=direct 2>/dev/null &
    lost=$(lab count lost packets)
    lab drop the next DREQ
    log_out
    await "the lost DREQ" has_lost $((lost + 1))
}

is_managed_from() { [ "$(lab console cards | grep -c "subnet manager at LID $(lid "$1")\$")" = 4 ]; }
manager_failover() {
    if is_managed_from 1; then master=1; else master=2; fi
    kill_manager $master
    await "the other manager" is_managed_from $((3 - master))
    start_manager $master
}

has_manager() { sminfo -t 200 2>/dev/null | grep -q SMINFO_MASTER; }
manager_loss() {
    check_resources
    kill_manager 1
    kill_manager 2
    if has_manager; then echo "a dead manager answered" && exit 1; fi
    await_progress
    start_manager "$1"
    await "a manager" has_manager
    start_manager $((3 - $1))
}

panic() { check_resources; shows 'was added|has connected|port . of card' lab console panic; }

# strike NUMBER FAULT SIDE
strike() {
    echo "fault $*" >/dev/kmsg
    "$2" "$3"
    await "every path" has_every_path
    await_progress
}

