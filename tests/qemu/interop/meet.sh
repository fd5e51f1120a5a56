
shows 'data transfers complete' ucmatose -f gid -b "$PEER_GID" -s "$TARGET_GID" -c 200

# From here on the unikernel calls. It tries each service until that listens.
shows 'data transfers complete' udaddy -f gid -b "$PEER_GID"
shows 'data transfers complete' ucmatose -f gid -b "$PEER_GID"
shows 'data transfers complete' ucmatose -f gid -b "$PEER_GID" -p 7200 -c 200

# Rejection, RC, SRQ and UC, each in both directions.
exercise-verbs "$PEER_GID" "$TARGET_GID"
