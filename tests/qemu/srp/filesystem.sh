# A file system outlasts a reboot of the target, and so do the session and the LUN's name.
host=$main
recover_quickly
attach 0
$thorough && size=64m || size=8m
mkfs.ext4 -q -F "$disk" $size
mkdir -p /mnt
mount -t ext4 "$disk" /mnt
cp -a /lab/bin /etc /mnt
refill() { ! cat /usr/bin/fio /usr/sbin/nvme /bin/busybox 2>/dev/null >"/mnt/filler$1" || refill $(($1 + 1)); }
refill 0
sums() { (cd /mnt && find . -type f | sort | xargs md5sum); }
sums >/tmp/sums
umount /mnt

begin_faults
lab reboot target
await_recovery "$disk"
same "the count of logins since the reboot" "$(counter logins)" 1
# Linux kept this page from the first login.
sg_vpd --page=di --raw "$generic" | cmp - "$device/vpd_pg83"
blockdev --flushbufs "$disk"
shows 'Pass 5' e2fsck -f -n "$disk"
mount -t ext4 -o ro "$disk" /mnt
sums | cmp - /tmp/sums
umount /mnt
