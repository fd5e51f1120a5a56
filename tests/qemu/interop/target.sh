# What stock tools must find in any bareib node that serves link checks.

# field NAME: the value in the last output, which names its fields as the diagnostic tools do.
field() { sed -n "s/^$1:\.*//p" /tmp/output; }

shows '^GID ' ibaddr -G "$TARGET_GUID"
target_lid=$(($(sed 's/.* end //' /tmp/output)))
ports=$(ls /sys/class/infiniband/*/ports | wc -l)

shows '^NodeType:\.*Channel Adapter$' smpquery nodeinfo "$target_lid"
found "^PortGuid:\.*$TARGET_GUID$" /tmp/output
found "^NumPorts:\.*$ports$" /tmp/output
found "^DevId:\.*$(cat /sys/class/infiniband/*/device/device)$" /tmp/output
shows '\.bareib target$' smpquery nodedesc "$target_lid"
# Out of port 1, and out of the switch's port 1.
shows "^PortGuid:\.*$TARGET_GUID$" smpquery --Direct nodeinfo 0,1,1
shows "^Lid:\.*$target_lid$" smpquery portinfo "$target_lid" 1
found '^LinkState:\.*Active$' /tmp/output
found "^SMLid:\.*$(($(cat /sys/class/infiniband/*/ports/1/sm_lid)))$" /tmp/output
found 'IsCommunicat.*ManagementSupported' /tmp/output
shows '0: 0xffff 0x0000' smpquery pkeys "$target_lid" 1
shows "^\[1\].*\(${TARGET_GUID#0x000}\).*\"bareib target\" lid $target_lid " ibnetdiscover
[ "$(grep -c '^\[[0-9]*\].*"bareib target" lid' /tmp/output)" = "$ports" ]

# The counters are cleared, and at least 1,000 bytes, or 250 words, then go each way.
shows '^PortSelect:\.*1$' perfquery "$target_lid" 1
perfquery --Reset_only "$target_lid" 1
shows 'data transfers complete' ucmatose -f gid -b "$PEER_GID" -s "$TARGET_GID"
shows '^PortRcvErrors:\.*0$' perfquery "$target_lid" 1
[ "$(field PortRcvData)" -ge 250 ]
[ "$(field PortXmitData)" -ge 250 ]

# The target must notice what ucmatose does not, and go on serving. This client's receives are too short for it.
ucmatose -f gid -b "$PEER_GID" -s "$TARGET_GID" -S 99 >/dev/null
shows 'data transfers complete' ucmatose -f gid -b "$PEER_GID" -s "$TARGET_GID" -c 2
shows 'data transfers complete' udaddy -f gid -b "$PEER_GID" -s "$TARGET_GID"
shows 'data transfers complete' udaddy -f gid -b "$PEER_GID" -s "$TARGET_GID" -c 3
