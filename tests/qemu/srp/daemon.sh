# srp_daemon finds both ports by itself, and logs in to the one that its rules allow.
printf 'a dgid=fe80000000000000%016x\nd\n' $((TARGET_GUID + 1)) >/tmp/rules
srp_daemon -e -o -n -i "$card" -p 2 -f /tmp/rules
find_host
[ "$host" != "$main" ]
attach 5
round_trip "$disk" 4096
log_out
