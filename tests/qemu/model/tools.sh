target_lid=$(target lid)
switch_lid=$(ibswitches | sed 's/.* lid \([0-9]*\) .*/\1/')

shows "^$ports$" sh -c 'ibv_devinfo | grep -c PORT_ACTIVE'
shows "fw_ver:[[:space:]]*$firmware$" ibv_devinfo
shows "max_qp_wr:[[:space:]]*$requests$" ibv_devinfo -v
shows "^$((2 * ports))$" sh -c 'ibnetdiscover 2>&1 | grep -c "^\[[1-4]\].\"H-.* 4x$0$"' "$speed"
shows "NumPorts:\.*$ports$" smpquery nodeinfo "$target_lid"
shows "^Lid:\.*$target_lid$" smpquery portinfo "$target_lid" 1
shows '0: 0xffff 0x0000' smpquery pkeys "$target_lid" 1
shows "LinearFdbTop:\.*$((2 * ports + 1))$" smpquery switchinfo "$switch_lid"
shows "^$((2 * ports + 1)) valid lids" ibroute "$switch_lid"
target sh -c 'printf renamed | tee /sys/class/infiniband/*/node_desc >/dev/null'
shows '\.renamed$' smpquery nodedesc "$target_lid"

pair '^20 iters' ibv_rc_pingpong -c -n 20
pair '^20 iters' ibv_rc_pingpong -c -n 20 --events --size 20000 --gid-idx 0
pair '^20 iters' ibv_uc_pingpong -c -n 20
pair '^20 iters' ibv_ud_pingpong -c -n 20
pair '^20 iters' ibv_srq_pingpong -c -n 20

# The counters are cleared, and 20 writes of 16,384 words each follow, with their headers.
# The MTU fixes how many headers, and perftest's default differs from card to card.
perfquery -R "$target_lid" 1
pair '^ 65536 +20 ' ib_write_bw -F -n 20 --mtu 2048
shows '^PortRcvData:\.*33[0-9]{4}$' perfquery "$target_lid" 1
shows '^PortXmitData:\.*[1-9][0-9]{5,}$' perfquery -x "$switch_lid" 1
pair '^ 65536 +20 ' ib_read_bw -F -n 20
pair '^ 8 +20 ' ib_atomic_bw -F -n 20
pair '^ 2048 +20 ' ib_send_bw -F -n 20 --connection UD --mcg --mtu 2048

for program in ucmatose udaddy; do
    serve $program -f gid -b "$TARGET_GID"
    # A client is turned away until the server listens.
    wait-for $program -f gid -b "$PEER_GID" -s "$TARGET_GID"
    served 'data transfers complete'
done
