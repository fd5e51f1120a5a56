set -x
wait-for ping -c 1 -W 1 203.0.113.1
for port in 1 2; do
    ibsrpdm -c -d "/dev/infiniband/umad$((port - 1))" | grep -m 1 "dgid=.*0002c90300aa001$port,pkey=ffff" \
        >"/sys/class/infiniband_srp/srp-mlx4_0-$port/add_target"
done
wait-for test -b /dev/sda -a -b /dev/sdb
cmp /sys/block/sda/device/wwid /sys/block/sdb/device/wwid
