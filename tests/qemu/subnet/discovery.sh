# Two ports of each machine, and the switch: a table of three segments.
shows "port_guid\.*$TARGET_GUID" saquery NR
counted 5 '^NodeRecord dump'

# srp_daemon logs in at the port that is there. Only a report can tell it of the other.
# Without -n, Linux would take the second login for the same as the first.
sessions_are() { wait-for sh -c "ls /sys/class/srp_remote_ports | wc -l | grep -x $1"; }
lab pull target cable 2
srp_daemon -e -n -R 3600 -f /dev/null >/dev/null 2>&1 &
daemon=$!
sessions_are 1
lab plug target cable 2
sessions_are 2
kill -9 "$daemon"

# With its default key, OpenSM ignores a master that it finds.
opensm_comes_and_goes 1
