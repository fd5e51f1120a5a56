# Only kernel clients use fast registration and invalidation. NVMe over Fabrics does: its host has
# the target invalidate, and the target, whose `ib_core` is told to register too, invalidates by itself.
target sh -ec '
    modprobe -a nvmet_rdma brd
    mount -t configfs configfs /sys/kernel/config
    cd /sys/kernel/config/nvmet
    mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
    echo 1 >subsystems/disk/attr_allow_any_host
    printf /dev/ram0 >subsystems/disk/namespaces/1/device_path
    echo 1 >subsystems/disk/namespaces/1/enable
    for setting in trtype=rdma adrfam=ipv4 traddr=192.0.2.1 trsvcid=4420; do
        echo "${setting#*=}" >"ports/1/addr_${setting%=*}"
    done
    ln -s "$PWD/subsystems/disk" ports/1/subsystems/disk'
modprobe nvme_rdma
echo transport=rdma,traddr=192.0.2.1,trsvcid=4420,nqn=disk >/dev/nvme-fabrics
wait-for test -b /dev/nvme0n1
head -c 2097152 /dev/urandom >/tmp/data
sum=$(md5sum </tmp/data)
dd if=/tmp/data of=/dev/nvme0n1 bs=256k oflag=direct 2>/dev/null
shows "$sum" target sh -c 'head -c 2097152 /dev/ram0 | md5sum'
shows "$sum" sh -c 'dd if=/dev/nvme0n1 bs=256k count=8 iflag=direct 2>/dev/null | md5sum'
echo 1 >/sys/class/nvme/nvme0/delete_controller
target rm /sys/kernel/config/nvmet/ports/1/subsystems/disk

# Linux gives a ConnectX a region of physical addresses only for SRP without registration, of which it warns.
dmesg -n 1
modprobe ib_srp register_always=0
dmesg -n 7
