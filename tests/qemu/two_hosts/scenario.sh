# assert_equal NAME ACTUAL EXPECTED
assert_equal() { [ "$2" = "$3" ] || { echo "$1 is '$2', expected '$3'" && false; }; }

# run_on_both_hosts STEP PEER2_STEP: runs a step of host.sh in each host, concurrently.
run_on_both_hosts() {
    peer2 host.sh $2 &
    host.sh $1
    wait $!
}

assert_equal "the CPU counts" "$(nproc) $(peer2 nproc)" "$cpu_count $cpu_count"
assert_equal "peer2's host NQN" "$(peer2 cat /etc/nvme/hostnqn)" "$PEER2_NQN"
peer2 ibaddr | grep -F "GID $PEER2_GID "
peer2 ip address show ib0 | grep -F 'inet 192.0.2.253/24'
assert_equal "the status of a command in peer2" "$(peer2 sh -c 'exit 7' || echo $?)" 7

run_on_both_hosts connect_target connect_target
lab console sessions >/tmp/sessions
for initiator in "$PEER_GUID" "$PEER2_GUID" "$PEER_NQN" "$PEER2_NQN"; do
    count=$(grep -cF "\"$initiator\"" /tmp/sessions || true)
    echo "$initiator has $count connections"
    # More than one SRP channel, or than an admin queue and one I/O queue.
    [ "$count" -gt 2 ] || { cat /tmp/sessions && false; }
done

# LUN 0 is private to each host, and LUN 1 is shared.
run_on_both_hosts "write_lun srp 0 first" "write_lun nvme 0 second"
host.sh write_lun srp 1 from-peer
run_on_both_hosts "verify_lun nvme 1 from-peer" "verify_lun nvme 1 from-peer"
peer2 host.sh write_lun nvme 1 from-peer2
run_on_both_hosts "verify_lun srp 1 from-peer2" "verify_lun srp 1 from-peer2"
run_on_both_hosts "verify_lun nvme 0 first" "verify_lun srp 0 second"
