# Unloading takes every object and all memory back; loading resets the card, and the switch tells OpenSM.
# This time the card interrupts by its pin, and a ConnectX has entries of 32 bytes.
target sh -ec "rmmod $modules; modprobe ${modules##* } msi_x=0 $options; modprobe -a $modules"
wait-for -t 120 target active $(seq "$ports")
pair '^20 iters' ibv_rc_pingpong -c -n 20 --events
shows 'IO-APIC.*(mlx4|mthca)' target cat /proc/interrupts
