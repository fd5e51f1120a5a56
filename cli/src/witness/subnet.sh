# Two LIDs and two partitions for each port, so that no part of an address has to be 0.
printf 'Default=0x7fff,ipoib:ALL=full;\nSecond=0x1:ALL=full;\n' >/tmp/partitions
syslogd
OSM_CACHE_DIR=/run OSM_TMP_DIR=/run opensm --guid "$PEER_GUID" --lmc 1 --Pconfig /tmp/partitions \
    --log_file /var/log/opensm1.log >/dev/null 2>&1 &
wait-for -t 120 active $(seq "$ports")
wait-for -t 120 target active $(seq "$ports")
printf witness | tee /sys/class/infiniband/*/node_desc >/dev/null
