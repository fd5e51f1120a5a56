# IPoIB has the kernel's own queues use multicast and UD, and in connected mode an SRQ.
# Linux warns of that mode on any card, so the console is quiet while it is chosen.
ipoib='
    modprobe ib_ipoib
    dmesg -n 1
    echo connected >/sys/class/net/ib0/mode
    dmesg -n 7
    ip address add "$0/24" dev ib0
    ip link set ib0 up'
target sh -ec "$ipoib" 192.0.2.1
sh -ec "$ipoib" 192.0.2.2
wait-for ping -c 1 -W 1 192.0.2.1
shows ' 0% packet loss' ping -c 20 -A -s 1900 -W 30 192.0.2.1
