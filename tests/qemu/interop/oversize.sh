# Datagrams that are too long break the target's queue pair. Their sender waits for echoes in vain.
perfquery --Reset_only "$target_lid" 1
udaddy -f gid -b "$PEER_GID" -s "$TARGET_GID" -S 2000 >/dev/null &
until shows . perfquery "$target_lid" 1 && [ "$(field PortRcvData)" -ge 5000 ]; do sleep 1; done
kill $!
shows 'data transfers complete' udaddy -f gid -b "$PEER_GID" -s "$TARGET_GID"
