# Native multipath joins both ports, of which one loses its cable under load.
nvme connect-all -t rdma -a 203.0.113.1 -s 4420 --reconnect-delay 1 2>/tmp/output || found 'already connected' /tmp/output
second=$(ls /sys/class/nvme | grep -vx "$first")
wait-for test -e /sys/block/nvme?c"${second#nvme}"n1
same "the namespaces" "$(echo /dev/nvme?n*)" "$(echo "$data" "$ram" | xargs -n 1 | sort | xargs)"
echo round-robin >/sys/class/nvme-subsystem/nvme-subsys0/iopolicy

writes() { cat "/sys/class/nvme/$1"/nvme*/stat | awk '{ sum += $5 } END { print sum }'; }
mark=$(($(writes "$first") + 16))
(until [ -e /tmp/enough ]; do verify "$data" --name=paths --bsrange=512-16k --size=2m; done) &
load=$!
until [ "$(writes "$first")" -gt $mark ] && [ "$(writes "$second")" -gt 16 ]; do kill -0 $load; done
begin_faults
lab pull target cable 2
while state_is "$second" live; do kill -0 $load && sleep 0.2; done
touch /tmp/enough
wait $load

# The target gives the lost controller up, and Linux makes another by itself.
lab plug target cable 2
wait-for -t 120 grep -x live "/sys/class/nvme/$second/state"
nvme disconnect -d "$second" >/dev/null
wait-for sh -c "! lab console sessions | grep 'on port 2'"
