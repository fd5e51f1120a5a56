# A file system stays mounted through a reboot of the target, after which Linux reconnects by itself.
$thorough && size=64m || size=8m
mkfs.ext4 -q -F "$data" $size
mkdir -p /mnt
mount -t ext4 "$data" /mnt
cp -a /lab/bin /etc /usr/bin/fio /mnt
sums() { (cd /mnt && find . -type f | sort | xargs md5sum); }
sums >/tmp/sums
sync

echo 1 >"/sys/class/nvme/$first/reconnect_delay"
begin_faults
lab reboot target
echo 3 >/proc/sys/vm/drop_caches
sums | cmp - /tmp/sums
state_is "$first" live
same "the count of controllers since the reboot" "$(lab console sessions | grep -c 'admin queue')" 1
umount /mnt
shows 'Pass 5' e2fsck -f -n "$data"

nvme disconnect -n "$TARGET_NQN" >/dev/null
wait-for sh -c "lab console counters | grep -x ' *connections 0'"
