# What every scenario starts with: the target's own manager has brought the subnet up.
own_lid=$(lid)
target_lid=$(($(cat /sys/class/infiniband/*/ports/1/sm_lid)))

# counted NUMBER PATTERN: so many lines of the last output must match.
counted() { [ "$(grep -Ec "$2" /tmp/output)" = "$1" ] || found "$1 times $2" /tmp/output; }

# reachable: both of the target's addresses answer, found afresh by ARP through the broadcast group.
reachable() {
    for address in 192.0.2.1 203.0.113.1; do
        wait-for sh -c "ip neigh flush to $address; ping -c 1 -W 1 $address"
    done
}

# master_is LID [SECONDS]: both ports come to have that manager.
master_is() {
    wait-for -t "${2:-60}" sh -c "[ \"\$(cat /sys/class/infiniband/*/ports/*/sm_lid | sort -u)\" = $(printf %#x "$1") ]"
}

# opensm_comes_and_goes KEY: it must get the subnet and keep it, and the target take it back. No LID changes.
opensm_comes_and_goes() {
    OSM_CACHE_DIR=/tmp OSM_TMP_DIR=/tmp opensm --guid "$PEER_GUID" --smkey "$1" --log_file /tmp/opensm.log -d2 >/dev/null &
    opensm=$!
    wait-for grep -q 'SUBNET UP' /tmp/opensm.log
    wait-for sh -c "lab console status | grep -q 'stands by for the subnet manager at port $PEER_GUID'"
    master_is "$own_lid"
    reachable
    master_is "$own_lid" 0
    kill -9 "$opensm"
    master_is "$target_lid"
    reachable
    [ "$(lid)" = "$own_lid" ]
}

# Linux's driver would have missed a port that became active before it had added the card.
dmesg | grep -E 'mlx4_ib_add|lab: .* plug my' | tail -n 2 >/tmp/output
counted 2 'lab: .* plug my'
reachable
shows ' 0% packet loss' ping -c 2 -A -W 30 -s 30000 192.0.2.1
# RDMA CM resolves the address and the route.
shows 'data transfers complete' ucmatose -s 192.0.2.1
