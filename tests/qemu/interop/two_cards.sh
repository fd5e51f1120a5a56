exercise-verbs "$PEER_GID" "$TARGET_GID"
wait-for sh -c "smpquery --Guid portinfo $second_guid 1 | grep '^LinkState:.*Active'"
exercise-verbs "$PEER_GID" "$second_gid"
