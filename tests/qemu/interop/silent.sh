# This client waits for more messages than come, so to the target it is one that has vanished.
held() { lab console counters | grep -E '^(queue_pairs|cm_identifiers) ' | xargs; }
wait-for sh -c "lab console events | grep -q 'serving on card'"
idle=$(held)
ucmatose -f gid -b "$PEER_GID" -s "$TARGET_GID" -C 20 >/dev/null 2>&1 &
while [ "$(held)" = "$idle" ]; do kill -0 $!; done

# forgotten: waits until the target holds nothing for it, nor for any other client.
forgotten() { until [ "$(held)" = "$idle" ]; do sleep 1; done; }

